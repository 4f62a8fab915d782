"""A proxied turn's rounds. The client runs the calls, so one reply claims them and the next request reports them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tembory_nodes.contract.actions import Claim, declared_policy, policy_in_force
from tembory_nodes.contract.secrets import hide_keys
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import as_text, check_depth, compact
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.tools import OfferedTools
from tembory_nodes.guard.failures import judge_result, with_doubt
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.messages.fitting import free_id, new_call_id
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.n8n.results import judge_observation, judge_recorded


@dataclass
class TurnCall:
    id: str
    """The id that the client got."""
    upstream_id: str
    name: str
    arguments: Any
    kind: str
    provider_fields: Item
    sent: bool = False
    """The client was told to run it."""
    is_offered: bool = True
    claim: Item | None = None
    twin: str | None = None
    """The id of an equal call earlier in the same reply."""
    answer: Item | None = None
    """The item that gives the model its result."""
    outcome: Item = field(default_factory=dict)
    """The result or the error to store, once there is one."""
    reasoning: Item = field(default_factory=dict)
    """The first call of a round carries the model's reasoning."""

    @property
    def for_client(self) -> Call:
        return Call(self.id, self.name, self.arguments, kind=self.kind)

    @property
    def for_provider(self) -> Call:
        return replace(self.for_client, id=self.upstream_id)

    def stored(self, round: int) -> ToolCall:
        metadata = self.outcome.get("metadata", {}) | ({"opaque": self.reasoning} if self.reasoning else {})
        asked = {"name": self.name, "arguments": self.arguments, "provider_fields": self.provider_fields}
        return ToolCall(id=self.id, round=round, **asked | self.outcome | {"metadata": metadata})

    @property
    def is_guarded(self) -> bool:
        """A provider's own kinds of call, such as a click, take results that only the client can make."""
        return self.kind in ("function", "custom")


@dataclass
class Round:
    said: list[Item]
    """The model's reply, as the provider wants it back."""
    calls: list[TurnCall]


@dataclass
class State:
    """What the proxy needs between requests beyond the turn itself. It is saved with the turn's draft."""

    api: str
    input: str
    agent: str
    """A hash of the system prompt."""
    system: list[Item]
    prefix: list[Item]
    """The context and the user's message, which stay as they are through the rounds."""
    rounds: list[Round] = field(default_factory=list)
    first_round: int = 0
    """The rounds before this one are in the log already, because the turn was stored as abandoned."""
    status: Literal["working", "waiting", "interrupted", "answered"] = "working"
    """The model is at work, the client is running tools, the last request failed, or the turn has ended."""
    digest: str = ""
    """The digest of the last request."""
    reply: Item | None = None
    """The reply that the last request got."""
    answer_id: str | None = None
    """The id of the call that counted as the turn's answer."""

    @property
    def calls(self) -> Iterator[TurnCall]:
        return (call for round in self.rounds for call in round.calls)

    @property
    def sent(self) -> list[Call]:
        return [call.for_client for call in self.calls if call.sent]

    @property
    def last_sent(self) -> list[TurnCall]:
        sent = ([call for call in round.calls if call.sent] for round in reversed(self.rounds))
        return next(filter(None, sent), [])

    @property
    def next_round(self) -> int:
        return len(self.rounds) - self.first_round

    @property
    def waits_for_no_tool(self) -> bool:
        """The client has none of the tools that it was told to run."""
        return self.status == "waiting" and not any(call.is_offered for call in self.last_sent)

    def is_answered_by(self, results: Mapping[str, Message]) -> bool:
        return any(call.id in results for call in self.last_sent)

    def tools(self) -> list[ToolCall]:
        rounds = enumerate(self.rounds[self.first_round :])
        return [call.stored(number) for number, round in rounds for call in round.calls]

    def to_json(self) -> Item:
        rounds = [{"said": round.said, "calls": list(map(vars, round.calls))} for round in self.rounds]
        return vars(self) | {"rounds": rounds}

    @classmethod
    def from_json(cls, value: Item) -> Self:
        rounds = [Round(one["said"], [TurnCall(**call) for call in one["calls"]]) for one in value["rounds"]]
        return replace(cls(**value), rounds=rounds)


_TWICE = "{tool} was asked for twice with these arguments, and was started only once."
_TOO_EARLY = (
    "{tool} has not run, because that depends on how {other} ends, which was asked for at the same time. "
    "Call {tool} again if it is still needed."
)
_UNREPORTED = "No result of {tool} came back, so whether it took effect is unknown."
_NO_SUCH_TOOL = "No tool is named {tool}, so nothing has run. The tools are: {tools}."
_NOTHING_SAID = "{tool} answered with nothing, which is also how n8n tells of a failed request."
_MAY_BE_NO_ACTION = (
    " If {tool} is no action but a lookup or the schema of a structured answer, "
    'give it the policy kind = "read".'
)


def with_own_ids(calls: Iterable[Call], turn: State, others: Sequence[State]) -> list[TurnCall]:
    """Gives each call a unique id. Some providers give none, or the same one every time."""
    for_client = {call.id for one in (turn, *others) for call in one.calls}
    for_client |= {one.answer_id for one in others if one.answer_id}
    for_provider = {call.upstream_id for call in turn.calls}
    context = compact(turn.prefix)
    named = []
    for call in calls:
        spare = new_call_id()
        own_id = free_id(call.id, for_client, spare)
        upstream_id = free_id(None if compact(call.id) in context else call.id, for_provider, spare)
        named.append(
            TurnCall(own_id, upstream_id, call.name, call.arguments, call.kind, call.provider_fields)
        )
    return named


class Ledger:
    def __init__(
        self, guard: Guard, settings: Settings, dialect: Dialect, tools: OfferedTools, may_be_n8n: bool
    ) -> None:
        self._guard = guard
        self._settings = settings
        self._dialect = dialect
        self._tools = tools
        self._may_be_n8n = may_be_n8n

    @contextmanager
    def claiming(self, calls: list[TurnCall], round: int, seconds: float) -> Iterator[None]:
        """Mark each call as sent, or answer it. If the block raises, nothing ran, and the claims are undone."""
        try:
            for call in calls:
                self._claim(call, [other for other in calls if other.claim], round, seconds)
            yield
        except Exception:
            for claim in filter(None, (call.claim for call in calls)):
                self._guard.withdraw(Claim.parse(claim))
            raise

    def report(self, turn: State, results: Mapping[str, Message], *, goes_on: bool = False) -> None:
        """Take the results of the calls that the proxy sent, and of no others. A missing one is unknown.

        If the client `goes_on` with the turn and never offered that tool, the call counts as skipped instead.
        """
        calls = {call.id: call for call in turn.calls}
        for call in calls.values():
            if call.twin:
                self._answer_twin(call, calls[call.twin])
            elif call.sent and not call.outcome and call.id in results:
                self._take_result(call, results[call.id])
            elif call.sent and call.answer is None and goes_on and not call.is_offered:
                self._take_back(call)
            elif call.sent and call.answer is None:
                if call.claim:
                    self._guard.report(call.claim, unknown=True)
                self._answer(call, {"status": "unknown", "message": _UNREPORTED.format(tool=call.name)})

    def advice(self, turn: State) -> str:
        """Returns a hint for the error of a turn that is stuck on an undeclared tool."""
        last = turn.rounds[-1].calls if turn.rounds else []
        stuck = (call.name for call in last if not call.outcome or "metadata" in call.outcome)
        name = next((name for name in stuck if not declared_policy(self._settings.policies, name)), None)
        return _MAY_BE_NO_ACTION.format(tool=name) if name else ""

    def _claim(self, call: TurnCall, earlier: list[TurnCall], round: int, seconds: float) -> None:
        if not call.is_guarded or self._tools.is_built_in(call.name) or self._tools.is_handoff(call.name):
            call.sent = True
            return
        call.is_offered = not self._tools.lacks(call.name)
        outcome = self._guard.claim(
            call.name,
            self._tools.received(call.name, call.arguments),
            as_sent=call.arguments,
            call_id=call.id,
            round=round,
            timeout_seconds=seconds,
            undeclared=True,
        )
        if outcome.claim:
            call.sent, call.claim = True, outcome.claim.model_dump()
        else:
            self._withhold(call, outcome, earlier)

    def _withhold(self, call: TurnCall, outcome: Outcome, earlier: list[TurnCall]) -> None:
        notice, action = outcome.notice, outcome.action
        for other in reversed(earlier):
            if outcome.status != "similar" and action and other.claim and other.claim["action"] == action.id:
                call.twin = other.id
                return
            if outcome.status in ("repeat", "in_progress") and self._resets(other.name, call.name):
                notice = {"status": "not_run", "message": _TOO_EARLY.format(tool=call.name, other=other.name)}
                break
        self._answer(call, notice)
        said = {"result": notice["result"]} if notice["status"] == "repeat" and "result" in notice else {}
        call.outcome = (said or {"error": notice["message"]}) | {"metadata": {"guard": notice["status"]}}

    def _resets(self, first: str, second: str) -> bool:
        """Whether the first tool lets the second run again, as cancelling does for booking.

        The ledger can't tell yet, because the first has still to run.
        """
        policy = policy_in_force(self._settings.policies, second)
        return first in policy.reset_by or (policy.kind == "set" and first == second)

    def _take_result(self, call: TurnCall, message: Message) -> None:
        result = _parsed(message.text, self._settings.max_json_depth)
        call.outcome = (
            {"error": hide_keys(message.text, in_any_query=True)} if message.is_error else {"result": result}
        )
        call.answer = self._dialect.result(call.for_provider, message)
        if call.claim is None:
            return
        claim = Claim.parse(call.claim)
        judge = judge_result if result == "" and not self._may_be_n8n else judge_observation
        if message.is_error:
            verdict = judge_recorded(call.stored(0), claim.failed_when)
        else:
            verdict = judge(result, claim.failed_when)
        if self._tools.was_handoff(call.name, result):
            self._guard.withdraw(claim)
        elif verdict == "succeeded" or not (result or claim.action or message.is_error):
            self._guard.report(claim, result)
        else:
            is_in_doubt = verdict == "unknown" and bool(claim.action)
            self._take_error(call, claim, result, is_in_doubt, message.is_error)

    def _take_error(
        self, call: TurnCall, claim: Claim, given: Any, is_in_doubt: bool, is_flagged: bool
    ) -> None:
        # An object is an API's own answer. Anything else may be the text of an exception.
        result = hide_keys(given, in_any_query=not isinstance(given, dict))
        text = as_text(result or _NOTHING_SAID.format(tool=call.name))
        is_plain = judge_result(result, claim.failed_when) == "failed" and not (is_in_doubt or is_flagged)
        self._guard.report(claim, result, error=None if is_plain else text, unknown=is_in_doubt)
        call.outcome = (
            {"result": result} if is_plain else {"error": with_doubt(text) if is_in_doubt else text}
        )
        if is_in_doubt:
            self._answer(call, {"status": "unknown", "message": with_doubt(text)})
        elif result != given:
            call.answer = self._dialect.result(call.for_provider, Message("tool", text, is_error=is_flagged))

    def _take_back(self, call: TurnCall) -> None:
        self._guard.withdraw(Claim.parse(call.claim))
        message = _NO_SUCH_TOOL.format(tool=call.name, tools=", ".join(self._tools.specs))
        self._answer(call, {"status": "not_run", "message": message})
        call.outcome = {"error": message}

    def _answer_twin(self, call: TurnCall, twin: TurnCall) -> None:
        self._answer(call, {"status": "repeat", "message": _TWICE.format(tool=call.name), **twin.outcome})
        call.outcome = twin.outcome | {"metadata": {"guard": "repeat"}}

    def _answer(self, call: TurnCall, notice: Item) -> None:
        call.answer = self._dialect.result(call.for_provider, Message("tool", compact(notice)))


def _parsed(text: str, max_depth: int) -> Any:
    """Only objects and arrays are parsed: "1.10" may be a version."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            check_depth(value, max_depth)
            return value
    return text
