"""Plays recorded turns through the memory and guard nodes: in a dry run, and then into a project."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache, partial
from typing import Any

from tembory_nodes.client import Tembory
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
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import DEPTH_CEILING, as_text, at_path, check_depth, compact, json_or
from tembory_nodes.n8n.executions.turns import FLAGS, AgentTurn, RecordedCall, RecordedTurn
from tembory_nodes.n8n.owners import Owners
from tembory_nodes.n8n.results import judge_recorded
from tembory_nodes.n8n.shapes import Object, leaves, object_at
from tembory_nodes.nodes.base import CREDENTIAL
from tembory_nodes.nodes.guard import CALLS, CLAIM, ActionGuard
from tembory_nodes.nodes.memory.node import AgentMemory
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.plugins.node import digest
from tembory_nodes.plugins.registry import registry
from tembory_nodes.replay.policies import policy_of
from tembory_nodes.replay.report import Repeat, ReplayedCall, ReplayedTurn, ReplayReport, Stored
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.transfer.twins import Twins

_IMPORTED = "replayed"
_CENTURY_SECONDS = 100 * 365 * 86_400


def dry_run(
    turns: Iterable[RecordedTurn], tembory: Tembory, report: ReplayReport, options: Object
) -> set[tuple[str, int]]:
    """Fill the report from a scratch project, so that what the real one holds can't change it.

    `options` are parameters of the memory node's read. Returns the repeats, for `store`.
    """
    # A gateway's key opens one project only, so then this takes the embedded database.
    if not isinstance(tembory.store, PostgresStore):
        tembory = Tembory("embedded", policies=tembory.settings.policies)
    with tembory.scratch() as scratch:
        player = _Player(scratch, options)
        for turn in _kept_apart(turns, Owners()):
            report.add(player.play(turn))
    return player.repeats


def store(turns: Iterable[RecordedTurn], tembory: Tembory, repeats: set[tuple[str, int]]) -> Stored:
    """Import the turns and their actions into the project, each turn once."""
    nodes, stored = _Nodes(tembory), Stored(tembory.project)

    twins = cache(partial(Twins, tembory.store, replayed=False))

    def add(turn: RecordedTurn, guarded_in: str) -> None:
        carried: Object = {}
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                add(recorded.delegated, guarded_in)
            if recorded.ran:
                with suppress(InvalidInput):  # The dry run has flagged such a call already.
                    repeat = (turn.key, position) in repeats
                    nodes.record(recorded, guarded_in, turn.key, repeat=repeat, carried=carried)
        try:
            new = not _is_imported_from_table(turn, tembory, twins) and nodes.write(turn)
        except Conflict:
            new = False
        except InvalidInput as error:
            stored.failed[str(error)] += 1
            return
        stored.new += new
        stored.known += not new

    for turn in _kept_apart(turns, Owners(tembory)):
        # A write key is unique only within a conversation, and an export without its workflow may give the
        # same turn another conversation. So a record marks each imported turn.
        if tembory.store.get_record(_IMPORTED, turn.key):
            stored.known += sum(1 for _ in turn.with_delegated())
        else:
            add(turn, _conversation_of(turn))
            tembory.store.put_record(_IMPORTED, turn.key, {}, _CENTURY_SECONDS, _conversation_of(turn))
    return stored


def _is_imported_from_table(turn: RecordedTurn, tembory: Tembory, twins: Callable[[str], Twins]) -> bool:
    if turn.error is not None or (conversation := turn.conversation) is None:
        return False
    said = registry().redact(Turn(input=turn.input or "", output=turn.output or ""))
    while (revision := twins(conversation).take(said)) is not None:
        # An earlier import may have matched this stored turn to another execution with the same words.
        mark = digest("twin", conversation, revision)
        if (taken := tembory.store.get_record(_IMPORTED, mark)) is None or taken.value == turn.key:
            tembory.store.put_record(_IMPORTED, mark, turn.key, _CENTURY_SECONDS, conversation)
            return True
    return False


def _kept_apart(turns: Iterable[RecordedTurn], owners: Owners) -> Iterator[RecordedTurn]:
    for turn in turns:
        for each in turn.with_delegated():
            if each.conversation and each.owner:
                each.conversation = owners.conversation(each.conversation, each.owner)
        yield turn


class _Nodes:
    """Runs the memory and guard nodes on recorded data, as a workflow would have."""

    def __init__(self, tembory: Tembory) -> None:
        self.policies = tembory.settings.policies
        self._credentials = {CREDENTIAL: tembory}
        self._nodes: dict[tuple[str, ...], ConfiguredNode] = {}

    def read(self, turn: RecordedTurn, options: Object) -> tuple[str, Diagnostics]:
        values = {
            "conversationId": _conversation_of(turn),
            "query": turn.input or "",
            "at": turn.at.isoformat(),
        }
        memory = self._run(AgentMemory, "read", values | options)["memory"]
        return memory["context"], memory["diagnostics"]

    def write(self, turn: RecordedTurn) -> bool:
        """Returns whether the turn is new."""
        source = {"execution": turn.execution, "agent": turn.agent, "run": turn.run, "item": turn.item}
        if turn.owner:
            source["workflow"] = turn.owner
        values = {
            "conversationId": _conversation_of(turn),
            "key": f"n8n:{turn.key}",
            "at": turn.at.isoformat(),
            "input": turn.input,
            "output": turn.output,
            "tools": Turn(tools=[each.call for each in turn.calls]).to_json()["tools"],
            "status": "completed" if turn.error is None else "failed",
            "metadata": {"n8n": source, **({} if turn.error is None else {"error": turn.error})},
        }
        return not self._run(AgentMemory, "write", values)["memory"]["duplicate"]

    def guard(self, recorded: RecordedCall, conversation: str) -> tuple[str | None, Object | None]:
        """Ask the guard about the call. It enters the ledger either way, because it did run.

        Returns its action's id, which a read lacks, and the guard's answer if it would not have run it.
        """
        values = {"conversationId": conversation}
        claimed = self._claim(recorded, values, {"similar": "ask"})
        stopped = None if claimed["guard"]["status"] == "claimed" else claimed["guard"]
        if stopped:
            claimed = self._claim(recorded, values | {"force": True}, {"similar": "ask"})
        return self._report(recorded, claimed), stopped

    def record(
        self, recorded: RecordedCall, conversation: str, key: str, *, repeat: bool, carried: Object
    ) -> None:
        """Enter the call in the ledger, unless an interrupted import has done so.

        `carried` holds the guard node's state from one call of a turn to the next.
        """
        values = {"conversationId": conversation, "key": f"n8n:{key}", "force": repeat}
        claimed = self._claim(recorded, values, {}, carried)
        if claimed["guard"]["status"] == "similar":
            claimed = self._claim(recorded, values | {"force": True}, {}, carried)
        carried[CALLS] = claimed[CALLS]
        self._report(recorded, claimed)

    def _claim(
        self, recorded: RecordedCall, values: Object, defaults: Object, carried: Object | None = None
    ) -> Object:
        call = recorded.call
        policy = defaults | policy_of(recorded, self.policies).model_dump(by_alias=True, exclude_unset=True)
        if values.get("force"):
            # The call did run, so an earlier attempt with an unknown outcome must not block it.
            policy["idempotent"] = True
        described = {"tool": call.name, "arguments": call.arguments, "callId": call.id, "policy": policy}
        return self._run(
            ActionGuard, "claim", {**values, **described, "at": recorded.at.isoformat()}, carried
        )

    def _report(self, recorded: RecordedCall, claimed: Object) -> str | None:
        action: str | None = at_path(claimed, CLAIM, "action")
        if action:
            call = recorded.call
            verdict = judge_recorded(call, policy_of(recorded, self.policies).failed_when)
            error = None if verdict == "succeeded" else call.error or "The result reports an error."
            values = {"result": call.result, "error": error, "unknown": verdict == "unknown"}
            values["at"] = recorded.at.isoformat()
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
            # The user ran no node, so the underlying error is the more helpful one.
            raise error.__cause__ if isinstance(error.__cause__, TemboryError) else error from None
        left: Object = next(items[0]["json"] for items in outlets.values() if items)
        return left


@dataclass(frozen=True, slots=True)
class _TopTurn:
    """A top-level turn. Its sub-agents act for it, so their calls are guarded in its conversation."""

    conversation: str
    number: int
    key: str
    execution: str | None


class _Player:
    """Notes what memory and the guard would have done in each turn."""

    def __init__(self, tembory: Tembory, read_options: Object) -> None:
        self._nodes, self._read_options = _Nodes(tembory), read_options
        self._turn_counts: Counter[str] = Counter()
        self._places: dict[str, _TopTurn] = {}
        """The turn of each action that ran, by the action's id."""
        self.repeats: set[tuple[str, int]] = set()
        """Each repeat as its turn's key and its position among the calls."""

    def play(self, turn: RecordedTurn) -> list[ReplayedTurn]:
        """The turn, then its sub-agents' turns."""
        conversation = _conversation_of(turn)
        self._turn_counts[conversation] += 1
        place = _TopTurn(conversation, self._turn_counts[conversation], turn.key, turn.execution)
        return self._play(turn, place, None)

    def _play(self, turn: RecordedTurn, place: _TopTurn, parent: RecordedTurn | None) -> list[ReplayedTurn]:
        flags = {code: FLAGS[code] for code in turn.flags}
        context, diagnostics = None, None
        try:
            context, diagnostics = self._nodes.read(turn, self._read_options)
        except (BudgetExceeded, InvalidInput) as error:
            flags["context_unavailable"] = str(error)
        if diagnostics and diagnostics["consolidation"]["status"] == "failed":
            flags["summary_failed"] = f"The summary model failed: {diagnostics['consolidation'].get('error')}"

        calls, delegated = [], []
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                delegated += self._play(recorded.delegated, place, turn)
            try:
                found = self._guard(recorded, turn, place, context) if recorded.ran else {}
            except InvalidInput as error:
                found, flags["not_guarded"] = {}, str(error)
            if "repeat" in found:
                self.repeats.add((turn.key, position))
            kind = policy_of(recorded, self._nodes.policies).kind
            calls.append(ReplayedCall(recorded.call, kind, found.get("repeat"), found.get("similar")))
        try:
            self._nodes.write(turn)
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
        self, recorded: RecordedCall, turn: RecordedTurn, place: _TopTurn, context: str | None
    ) -> dict[str, Repeat]:
        """The call that this one repeats, if any, as a `repeat` or as `similar`."""
        action, answer = self._nodes.guard(recorded, place.conversation)
        if action:
            self._places[action] = place
        if answer is None:
            return {}
        first, tool, notice = self._places[answer["actionId"]], recorded.call.name, answer["notice"]
        result = notice.get("result")
        repeat = Repeat(
            turn=first.number,
            conversation=first.conversation,
            execution=first.execution,
            at=datetime.fromisoformat(answer["at"]),
            arguments=notice.get("arguments", recorded.call.arguments),
            result=result,
            was_unknown="result" not in notice,
            same_turn=first.key == place.key,
            in_context=_holds(context or "", tool, result),
            shown_by_n8n=None if turn.prompt is None else _holds(turn.prompt, tool, result),
        )
        return {"similar" if answer["status"] == "similar" else "repeat": repeat}


def _holds(text: str, tool: str, result: Any) -> bool:
    """Whether the text names the tool and has every value of its result, however that is escaped."""
    plain = text.replace("\\", "")
    values = (as_text(value) for _, value in leaves(bare_result(result)))
    return tool in text and all(
        value in text or compact(value)[1:-1].replace("\\", "") in plain for value in values
    )


def _conversation_of(turn: RecordedTurn) -> str:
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
