"""A proxied turn's rounds. Their calls run in the client: claimed from a reply, reported from the next request."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tembory_nodes.contract.actions import Claim
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import as_text, check_depth, compact
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of
from tembory_nodes.guard.failures import reports_error
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.messages.fitting import free_id, new_call_id
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.n8n.frames import outcome_of_observation


@dataclass
class TurnCall:
    id: str
    """As the client knows it."""
    upstream_id: str
    name: str
    arguments: Any
    kind: str
    provider_fields: Item
    sent: bool = False
    """The client was told to run it."""
    claim: Item | None = None
    twin: str | None = None
    """The same call, earlier in the same reply."""
    answer: Item | None = None
    """The item that gives the model its result."""
    outcome: Item = field(default_factory=dict)
    """What the stored call says: its result or error, if it has one."""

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
    """Earlier rounds were stored when the turn was taken for abandoned."""
    status: Literal["working", "waiting", "interrupted", "answered"] = "working"
    """The model is at work, the client is running tools, the last request failed, or the turn has ended."""
    digest: str = ""
    """Of the last request."""
    reply: Item | None = None
    """What that request was answered with."""

    @property
    def calls(self) -> Iterator[TurnCall]:
        return (call for round in self.rounds for call in round.calls)

    @property
    def last_sent(self) -> list[TurnCall]:
        sent = ([call for call in round.calls if call.sent] for round in reversed(self.rounds))
        return next(filter(None, sent), [])

    def tools(self) -> list[ToolCall]:
        return [
            ToolCall(
                name=call.name,
                arguments=call.arguments,
                id=call.id,
                round=number,
                provider_fields=call.provider_fields,
                **call.outcome,
            )
            for number, round in enumerate(self.rounds[self.first_round :])
            for call in round.calls
        ]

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


def with_own_ids(calls: Iterable[Call], turn: State, others: Iterable[State]) -> list[TurnCall]:
    """Results are matched by id, but some providers give none, or the same one every time."""
    for_client = {call.id for one in (turn, *others) for call in one.calls}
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
    def __init__(self, guard: Guard, settings: Settings, dialect: Dialect) -> None:
        self._guard = guard
        self._settings = settings
        self._dialect = dialect

    @contextmanager
    def claiming(self, calls: list[TurnCall], seconds: float) -> Iterator[None]:
        """Mark each call as sent, or answer it. If the block raises, nothing ran, and the claims are undone."""
        try:
            for call in calls:
                self._claim(call, [other for other in calls if other.claim], seconds)
            yield
        except Exception:
            for claim in filter(None, (call.claim for call in calls)):
                self._guard.withdraw(Claim.parse(claim))
            raise

    def report(self, turn: State, results: Mapping[str, Message]) -> None:
        """Take the results of the calls that the proxy sent, and of no others. A missing one is unknown."""
        calls = {call.id: call for call in turn.calls}
        for call in calls.values():
            if call.twin:
                self._answer_twin(call, calls[call.twin])
            elif call.sent and not call.outcome and call.id in results:
                self._take_result(call, results[call.id])
            elif call.sent and call.answer is None:
                if call.claim:
                    self._guard.report(call.claim, unknown=True)
                self._answer(call, {"status": "unknown", "message": _UNREPORTED.format(tool=call.name)})

    def _claim(self, call: TurnCall, earlier: list[TurnCall], seconds: float) -> None:
        if not call.is_guarded:
            call.sent = True
            return
        outcome = self._guard.claim(
            call.name, call.arguments, call_id=call.id, timeout_seconds=seconds, undeclared=True
        )
        if outcome.claim:
            call.sent, call.claim = True, outcome.claim.model_dump()
        else:
            self._withhold(call, outcome, earlier)

    def _withhold(self, call: TurnCall, outcome: Outcome, earlier: list[TurnCall]) -> None:
        notice, action = outcome.notice, outcome.action
        for other in reversed(earlier):
            if action and other.claim and other.claim["action"] == action.id:
                call.twin = other.id
                return
            if outcome.status in ("repeat", "in_progress") and self._resets(other.name, call.name):
                notice = {"status": "not_run", "message": _TOO_EARLY.format(tool=call.name, other=other.name)}
                break
        self._answer(call, notice)
        said = {"result": notice["result"]} if notice["status"] == "repeat" and "result" in notice else {}
        call.outcome = (said or {"error": notice["message"]}) | {"metadata": {"guard": notice["status"]}}

    def _resets(self, first: str, second: str) -> bool:
        """As cancelling does for booking. The ledger can't know yet, since the first has still to run."""
        policy = self._settings.policies.get(second)
        return policy is not None and (first in policy.reset_by or (policy.kind == "set" and first == second))

    def _take_result(self, call: TurnCall, result: Message) -> None:
        outcome = {"result": _parsed(result.text, self._settings.max_json_depth)}
        if call.claim:
            claim = Claim.parse(call.claim)
            error = _wrapped_error(outcome["result"], claim)
            self._guard.report(claim, outcome["result"], error=error)
            outcome = outcome if error is None else {"error": error}
        call.outcome = outcome
        call.answer = self._dialect.result(call.upstream_id, call.kind, item_of(result))

    def _answer_twin(self, call: TurnCall, twin: TurnCall) -> None:
        self._answer(call, {"status": "repeat", "message": _TWICE.format(tool=call.name), **twin.outcome})
        call.outcome = twin.outcome | {"metadata": {"guard": "repeat"}}

    def _answer(self, call: TurnCall, notice: Item) -> None:
        call.answer = self._dialect.result(call.upstream_id, call.kind, compact(notice))


def _parsed(text: str, max_depth: int) -> Any:
    """Only objects and arrays are parsed: "1.10" may be a version."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            check_depth(value, max_depth)
            return value
    return text


def _wrapped_error(result: Any, claim: Claim) -> str | None:
    """n8n puts what a tool returned, or the exception that it caught, in `[{"response": ...}]`."""
    match result:
        case [{"response": response}] if reports_error(response, claim.failed_when):
            return as_text(response)
        case [{"response": str(text)}] | str(text) if not text.startswith("["):
            caught: str | None = outcome_of_observation(text).get("error")
            return caught
    return None
