"""Plays recorded turns through the memory and guard nodes: in a dry run, and then into a project."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.context import Diagnostics
from tembory_nodes.contract.errors import (
    BudgetExceeded,
    Conflict,
    InvalidInput,
    LimitExceeded,
    NodeError,
    TemboryError,
)
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import DEPTH_CEILING, as_text, at_path, check_depth, compact, json_or
from tembory_nodes.guard.failures import reports_error
from tembory_nodes.n8n.executions.turns import FLAGS, AgentTurn, RecordedCall, RecordedTurn
from tembory_nodes.n8n.shapes import Object, leaves, object_at
from tembory_nodes.n8n.sources.readers import File, N8n
from tembory_nodes.nodes.base import CREDENTIAL
from tembory_nodes.nodes.guard import CALLS, CLAIM, ActionGuard
from tembory_nodes.nodes.memory import AgentMemory
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.replay.policies import Policies
from tembory_nodes.replay.report import Repeat, ReplayedCall, ReplayedTurn, ReplayReport, Stored
from tembory_nodes.replay.timeline import Timeline
from tembory_nodes.store.postgres import PostgresStore

_IMPORTED = "replayed"
_CENTURY_SECONDS = 100 * 365 * 86_400

Track = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Takes values, a label and their number. It passes the values through, and shows how far they have got."""


@contextmanager
def collect(sources: Sequence[File | N8n], settings: Settings, track: Track) -> Iterator[Timeline]:
    with closing(Timeline(settings)) as timeline:
        several = len(sources) > 1
        for source in track(sources, "Reading files", len(sources)) if several else sources:
            entries = source.read(settings)
            for found in entries if several else track(entries, "Reading executions", None):
                timeline.add(source.name, found)
        timeline.finish()
        yield timeline


@contextmanager
def replay(
    timeline: Timeline,
    tembory: Tembory,
    policies: Policies,
    track: Track,
    *,
    store: bool = False,
    budget_chars: int | None = None,
    summary_model: str | None = None,
) -> Iterator[ReplayReport]:
    """The report always comes from a scratch project, so what the real one holds can't change it."""
    with closing(ReplayReport(timeline.skipped())) as report:
        if len(timeline):
            with _scratch(tembory) as scratch:
                player = Player(Driver(scratch, policies, budget_chars, summary_model))
                for turn in track(timeline, "Replaying turns", len(timeline)):
                    report.add(player.play(turn))
        if len(timeline) and store:
            importer = _Importer(tembory, Driver(tembory, policies), player.repeats)
            for turn in track(timeline, "Storing turns", len(timeline)):
                importer.add(turn)
            report.stored = importer.stored
        yield report


def _scratch(tembory: Tembory) -> AbstractContextManager[Tembory]:
    """A gateway's key opens one project only, so then the dry run takes the embedded database."""
    if isinstance(tembory.store, PostgresStore):
        return tembory.scratch()
    return Tembory("embedded", policies=tembory.settings.policies).scratch()


class Driver:
    def __init__(
        self,
        tembory: Tembory,
        policies: Policies,
        budget_chars: int | None = None,
        summary_model: str | None = None,
    ) -> None:
        self._credentials = {CREDENTIAL: tembory}
        self._policies = policies
        self._nodes: dict[tuple[str, ...], ConfiguredNode] = {}
        self._read_options = {
            "advanced": {"format": "text", "budgetChars": budget_chars},
            "summaryModel": summary_model,
        }

    def read(self, turn: RecordedTurn) -> tuple[str, Diagnostics]:
        values = {"conversationId": conversation_of(turn), "query": turn.input or "", **self._read_options}
        memory = self._run(AgentMemory, "read", values)["memory"]
        return memory["context"], memory["diagnostics"]

    def write(self, turn: RecordedTurn) -> bool:
        """Returns whether the turn is new."""
        source = {"execution": turn.execution, "agent": turn.agent, "run": turn.run, "item": turn.item}
        values = {
            "conversationId": conversation_of(turn),
            "key": f"n8n:{turn.key}",
            "at": turn.at.isoformat(),
            "input": turn.input,
            "output": turn.output,
            "tools": Turn(tools=[each.call for each in turn.calls]).to_json()["tools"],
            "status": "completed" if turn.error is None else "failed",
            "metadata": {"n8n": source, **({} if turn.error is None else {"error": turn.error})},
        }
        return not self._run(AgentMemory, "write", values)["memory"]["duplicate"]

    def policy_of(self, recorded: RecordedCall) -> ToolPolicy:
        return self._policies.of(recorded.call.name, recorded.kind)

    def guard(self, recorded: RecordedCall, conversation: str) -> tuple[str | None, Object | None]:
        """Ask the guard about the call. It enters the ledger either way, because it did run.

        Returns its action's id, which a read lacks, and the guard's answer if the call is a repeat.
        """
        claimed = self._claim(recorded, {"conversationId": conversation})
        repeat = claimed["guard"] if claimed["guard"]["status"] == "repeat" else None
        if repeat:
            claimed = self._claim(recorded, {"conversationId": conversation, "force": True})
        return self._report(recorded, claimed), repeat

    def record(
        self, recorded: RecordedCall, conversation: str, key: str, *, repeat: bool, carried: Object
    ) -> None:
        """Enter the call in the ledger, unless an interrupted import has. `carried` lasts for one turn."""
        values = {"conversationId": conversation, "key": f"n8n:{key}", "force": repeat}
        claimed = self._claim(recorded, values, carried)
        carried[CALLS] = claimed[CALLS]
        self._report(recorded, claimed)

    def _claim(self, recorded: RecordedCall, values: Object, carried: Object | None = None) -> Object:
        call = recorded.call
        policy = self.policy_of(recorded).model_dump(by_alias=True, exclude_unset=True)
        described = {"tool": call.name, "arguments": call.arguments, "callId": call.id, "policy": policy}
        return self._run(
            ActionGuard, "claim", {**values, **described, "at": recorded.at.isoformat()}, carried
        )

    def _report(self, recorded: RecordedCall, claimed: Object) -> str | None:
        action: str | None = at_path(claimed, CLAIM, "action")
        if action:
            error = _failure(recorded.call, self.policy_of(recorded))
            values = {"result": recorded.call.result, "error": error, "at": recorded.at.isoformat()}
            self._run(ActionGuard, "report", values, {CLAIM: claimed[CLAIM]})
        return action

    def _run(
        self, node: NodeLike, operation: str, values: Mapping[str, Any], fields: Object | None = None
    ) -> Object:
        """The values travel in the item, since a user's text that starts with `=` must not be evaluated."""
        shape = (operation, *values)
        if shape not in self._nodes:
            parameters = {name: f"={{{{ $json.recorded.{name} }}}}" for name in values}
            self._nodes[shape] = ConfiguredNode(
                node, {**parameters, "operation": operation, "onError": "stop"}
            )
        item = {"json": {"recorded": values, **(fields or {})}}
        try:
            outlets = NodeRun(self._nodes[shape], self._credentials, Execution()).over([item], {})
        except NodeError as error:
            # The user has named no node, so the cause says it better.
            raise error.__cause__ if isinstance(error.__cause__, TemboryError) else error from None
        left: Object = next(items[0]["json"] for items in outlets.values() if items)
        return left


@dataclass(frozen=True, slots=True)
class _Place:
    """A top-level turn. Its sub-agents act for it, so their calls are guarded in its conversation."""

    conversation: str
    number: int
    key: str
    execution: str | None


class Player:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._turn_counts: Counter[str] = Counter()
        self._places: dict[str, _Place] = {}
        """Of each action that ran, by its id."""
        self.repeats: set[tuple[str, int]] = set()
        """Each repeat as its turn's key and its position among the calls."""

    def play(self, turn: RecordedTurn) -> list[ReplayedTurn]:
        """The turn, then its sub-agents' turns."""
        conversation = conversation_of(turn)
        self._turn_counts[conversation] += 1
        return self._play(
            turn, _Place(conversation, self._turn_counts[conversation], turn.key, turn.execution), None
        )

    def _play(self, turn: RecordedTurn, place: _Place, parent: RecordedTurn | None) -> list[ReplayedTurn]:
        flags = {code: FLAGS[code] for code in turn.flags}
        context, diagnostics = None, None
        try:
            context, diagnostics = self._driver.read(turn)
        except (BudgetExceeded, InvalidInput) as error:
            flags["context_unavailable"] = str(error)
        if diagnostics and diagnostics["consolidation"]["status"] == "failed":
            flags["summary_failed"] = f"The summary model failed: {diagnostics['consolidation'].get('error')}"

        calls, delegated = [], []
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                delegated += self._play(recorded.delegated, place, turn)
            try:
                repeat = self._guard(recorded, turn, place, context) if recorded.ran else None
            except InvalidInput as error:
                repeat, flags["not_guarded"] = None, str(error)
            if repeat:
                self.repeats.add((turn.key, position))
            calls.append(ReplayedCall(recorded.call, self._driver.policy_of(recorded).kind, repeat))
        try:
            self._driver.write(turn)
        except InvalidInput as error:
            flags["not_remembered"] = str(error)

        replayed = ReplayedTurn(
            **{field.name: getattr(turn, field.name) for field in fields(AgentTurn)},
            number=place.number,
            parent_agent=parent.agent if parent else None,
            calls=calls,
            context=context,
            diagnostics=diagnostics,
            flags=flags,
        )
        return [replayed, *delegated]

    def _guard(
        self, recorded: RecordedCall, turn: RecordedTurn, place: _Place, context: str | None
    ) -> Repeat | None:
        action, answer = self._driver.guard(recorded, place.conversation)
        if action:
            self._places[action] = place
        if answer is None:
            return None
        first, tool, result = self._places[answer["actionId"]], recorded.call.name, answer["result"]
        return Repeat(
            turn=first.number,
            conversation=first.conversation,
            execution=first.execution,
            at=datetime.fromisoformat(answer["at"]),
            result=result,
            same_turn=first.key == place.key,
            in_context=_holds(context or "", tool, result),
            shown_by_n8n=None if turn.prompt is None else _holds(turn.prompt, tool, result),
        )


class _Importer:
    """Imports recorded turns and their actions into a project, each turn once."""

    def __init__(self, tembory: Tembory, driver: Driver, repeats: set[tuple[str, int]]) -> None:
        self._store = tembory.store
        self._driver = driver
        self._repeats = repeats
        self.stored = Stored(tembory.project)

    def add(self, turn: RecordedTurn) -> None:
        # A write key is unique in its conversation only, and a form that lacks the workflow may name another.
        if self._store.get_record(_IMPORTED, turn.key):
            self.stored.known += sum(1 for _ in turn.with_delegated())
            return
        conversation = conversation_of(turn)
        self._import(turn, conversation)
        self._store.put_record(_IMPORTED, turn.key, {}, _CENTURY_SECONDS, conversation)

    def _import(self, turn: RecordedTurn, guarded_in: str) -> None:
        carried: Object = {}
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                self._import(recorded.delegated, guarded_in)
            # The dry run has flagged such a call already.
            with suppress(InvalidInput):
                if recorded.ran:
                    repeat = (turn.key, position) in self._repeats
                    self._driver.record(recorded, guarded_in, turn.key, repeat=repeat, carried=carried)
        try:
            new = self._driver.write(turn)
        except Conflict:
            new = False
        except InvalidInput as error:
            self.stored.failed[str(error)] += 1
            return
        self.stored.new += new
        self.stored.known += not new


def _holds(text: str, tool: str, result: Any) -> bool:
    """Whether the text names the tool and has every value of its result, however that is escaped."""
    plain = text.replace("\\", "")
    values = (as_text(value) for _, value in leaves(bare_result(result)))
    return tool in text and all(
        value in text or compact(value)[1:-1].replace("\\", "") in plain for value in values
    )


def conversation_of(turn: RecordedTurn) -> str:
    return turn.conversation or f"n8n:{turn.key}"


def bare_result(result: Any) -> Any:
    """A result without n8n's wrapping: a Code Tool's text arrives as `[{"response": text}]`."""
    if isinstance(result, list) and len(result) == 1 and object_at(result, 0).keys() == {"response"}:
        result = at_path(result, 0, "response")
    if isinstance(result, str) and result.startswith(("{", "[")):
        with suppress(LimitExceeded):
            check_depth(parsed := json_or(result, result), DEPTH_CEILING // 2)
            return parsed
    return result


def _failure(call: ToolCall, policy: ToolPolicy) -> str | None:
    if call.error is None and reports_error(bare_result(call.result), policy.failed_when):
        return "The result reports an error."
    return call.error
