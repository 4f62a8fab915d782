"""A turn's span. A turn that goes on in another request or task has one for each part."""

import hmac
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Literal

from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.usage import COUNTS, Usage
from tembory_nodes.messages.types import Message
from tembory_nodes.telemetry.content import capture_input, capture_output
from tembory_nodes.telemetry.metrics import ERROR, TURN_TOKENS, TURNS, WAITS
from tembory_nodes.telemetry.models import ModelCall, Target, UsageTotal, add_usage
from tembory_nodes.telemetry.spans import (
    OPERATION,
    UNTRACED,
    Work,
    api,
    as_name,
    ignoring_errors,
    is_on,
    record,
    timed,
)

Ending = Literal[
    "completed", "failed", "duplicate", "paused", "merged", "suspended", "handed_over", "released", "left"
]
"""`left` is recorded as `released`, together with the exception that the entry is handling, if any."""

_OUTCOME = "tembory.turn.outcome"
_GOES_ON = ("handed_over", "suspended")
_EPOCH_SECONDS = re.compile(r"[0-9]{1,12}\.[0-9]{1,6}")
# The spans of the turns that enclose the current span. They hold no reference that keeps a turn alive.
_entered: ContextVar[tuple[Work, ...]] = ContextVar("entered_turns", default=())


class _TurnSpan(Work):
    is_turn = True


class _ChatSpan(_TurnSpan, UsageTotal):
    """The span of a chat without memory. It sums its model calls' tokens itself, since no turn is told of them."""


def _invocation(agent: str | None) -> tuple[str, dict[str, object]]:
    """The span's name and attributes."""
    attributes: dict[str, object] = {OPERATION: "invoke_agent", "gen_ai.provider.name": "tembory"}
    if not agent:
        return "invoke_agent", attributes
    return f"invoke_agent {as_name(agent)}", attributes | {"gen_ai.agent.name": as_name(agent)}


class TurnTrace:
    """The telemetry of one turn. Every method does nothing while the host has no provider."""

    _work: Work | None = None
    _first: str | None = None
    _began: float | None = None
    _agent: str | None = None
    _ending: Ending | None = None
    _is_in_step = False
    last_heard_of: datetime | None = None
    """When an abandoned turn was last active. Its duration ends there, however late it is found."""
    is_made_up: Callable[[str], bool] | None = None
    """Whether the model has invented a tool's name, which may then hold a user's words."""

    def __init__(self, settings: Settings, conversation: str, user: str | None, is_turn: bool = True) -> None:
        self._settings, self._conversation, self._user, self._is_turn = settings, conversation, user, is_turn
        self._calls: list[tuple[int, ModelCall]] = []

    @property
    def origin(self) -> str | None:
        """For a ticket or a draft: the traceparent of the turn's first span, and when that began."""
        return self._traceparent if self._began is None else f"{self._traceparent or ''}@{self._began:.6f}"

    def continues(self, origin: str | None) -> None:
        if not origin:
            return
        traceparent, _, began = origin.partition("@")
        if _EPOCH_SECONDS.fullmatch(began):
            self._began = float(began)
        if traceparent and not self._first:
            self._first = traceparent
            self._link()

    def answered_by(self, agent: str | None) -> None:
        """The first name stands, since an agent may hand over to another."""
        if agent and not self._agent:
            self._agent = agent
            if (work := self._work) and not work.has_ended:
                name, attributes = _invocation(agent)
                work.attributes |= attributes
                with ignoring_errors():
                    work.span.update_name(name)

    def inside(self) -> AbstractContextManager[None]:
        """Makes the turn's span the current one, unless that is somewhere below it already."""
        self._begin()
        return UNTRACED if self._work is None or self._work in _entered.get() else self._entering(self._work)

    @contextmanager
    def step(self) -> Iterator[None]:
        """If the turn ends in this block, its span ends with the block. An exception ends it too."""
        self._is_in_step = True
        try:
            with self.inside():
                yield
        except BaseException as error:
            if self._ending != "duplicate":
                self.fail(error)
                self._ending = "failed"
            raise
        finally:
            self._is_in_step = False
            self._close()

    def waiting(self) -> AbstractContextManager[None]:
        self._ending = None  # A message that joined its burst early gets its ending anew after the wait.
        return self._waiting() if self._is_turn and is_on() else UNTRACED

    def start_call(self, agent: int, target: Target) -> None:
        """Start a model call's span, for a framework that reports no failed calls.

        If `end_call` never comes, the span ends with the turn and gets the turn's error.
        """
        with self.inside():
            if call := target.start():
                self._calls.append((agent, call))

    def end_call(self, agent: int, used: Iterable[Usage], id: str | None, finish_reason: str) -> None:
        if found := next((each for each in reversed(self._calls) if each[0] == agent), None):
            self._calls.remove(found)
            found[1].used(*used)
            found[1].replied(id=id, finish_reason=finish_reason)
            found[1].end()

    def count(self, used: Usage) -> None:
        self._begin()
        if self._work:
            add_usage(self._work.attributes, used)
            for kind in COUNTS[1:]:
                labels = {"gen_ai.request.model": as_name(used.model), "tembory.token.type": kind}
                record(TURN_TOKENS, getattr(used, kind), labels)

    def fail(self, error: BaseException | str | int | None) -> None:
        """Record the turn's error. One that is given as text is not recorded, since it may quote a user."""
        if isinstance(error, BaseException | int) and (work := self._work):
            work.fail(error)

    def stored(self, turn: Turn) -> Ending:
        if work := self._work:
            capture_input(work, lambda: [Message("user", turn.input)])
            if turn.output:
                capture_output(work, Message("assistant", turn.output), "stop")
        return "failed" if turn.status == "failed" else "paused" if turn.role == "user" else "completed"

    def for_ticket(self, goes_on: bool) -> dict[str, str]:
        """The trace fields of a ticket. Unless the turn `goes_on` here, its span ends, and later work starts
        a new one.
        """
        if not goes_on and self._ending is None and (work := self._work):
            work.attributes[_OUTCOME], self._first = "handed_over", self._traceparent
            self._close()
        return {"trace": origin} if (origin := self.origin) else {}

    def end(self, ending: Ending) -> None:
        if ending == "released":  # Releasing may be the only thing done with a ticket, so no span has begun.
            self._begin()
        if ending == "left" and not self._ending:
            self.fail(sys.exception())
        self._ending = self._ending or ("released" if ending == "left" else ending)
        self._close()

    def repeated(self) -> None:
        """Record a redelivery, for an entry that recognizes one by itself."""
        self._begin()
        self.end("duplicate")

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """End the spans of a turn that a program opened and never ended."""
        if self._work is None or is_finalizing():
            return
        self._work.attributes[_OUTCOME] = "left_open"
        for work in (*(call for _, call in self._calls), self._work):
            work.metric = (
                None  # The garbage collector may have interrupted code that holds the metrics' locks.
            )
            work.end()

    @property
    def _traceparent(self) -> str | None:
        return self._first or (api().headers_of(self._work.span).get("traceparent") if self._work else None)

    def _begin(self) -> None:
        """Start the span at the first real work, so that merely reading a ticket or a draft leaves none."""
        if self._ending or (self._work and not self._work.has_ended) or not (self._is_turn and is_on()):
            return
        self._began = self._began or time.time()
        name, attributes = _invocation(self._agent)
        attributes |= {
            "gen_ai.conversation.id": self._hashed(self._conversation),
            "tembory.project": self._settings.project,
        }
        if self._user:
            attributes["user.hash"] = self._hashed(self._user)
        # The caller's trace comes first. Without one, all parts of a turn share the trace of the first.
        parent = None if api().is_in_trace() else api().span_in({"traceparent": self._first or ""})
        self._work = _TurnSpan(name, TURNS, attributes, parent=parent)
        self._link()

    def _link(self) -> None:
        if self._first and (work := self._work) and (first := api().span_in({"traceparent": self._first})):
            work.attributes["tembory.turn.continued"] = True
            with ignoring_errors():
                work.span.add_link(first.get_span_context())

    def _close(self) -> None:
        if (work := self._work) is None or work.has_ended or self._is_in_step:
            return
        if self._ending:
            work.attributes[_OUTCOME] = self._ending
        if self._ending == "failed":
            work.fail("turn_failed")
        if _OUTCOME in work.attributes:
            for _, call in self._calls:
                call.fail(work.attributes.get(ERROR, "no_reply"))
                call.end()
            if work.attributes[_OUTCOME] in _GOES_ON:
                work.metric = None  # The last part records the whole turn.
            work.end(self._whole_seconds())

    def _whole_seconds(self) -> float | None:
        """The duration of the whole turn. It goes by the wall clock, since the parts may run on several machines."""
        if self._began is None or self._ending == "duplicate":
            return None
        return max(0, (self.last_heard_of.timestamp() if self.last_heard_of else time.time()) - self._began)

    def _hashed(self, id: str) -> str:
        """A keyed hash of the id, since ids are often phone numbers or addresses."""
        secret = self._settings.telemetry_secret
        key = secret.get_secret_value() if secret else self._settings.project
        return hmac.digest(key.encode(errors="replace"), id.encode(errors="replace"), "sha256").hex()[:32]

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        with self.step(), timed(WAITS):
            yield

    @contextmanager
    def _entering(self, work: Work) -> Iterator[None]:
        before = _entered.get()
        _entered.set(ours := (*(one for one in before if not one.has_ended), work))
        try:
            with work.current():
                yield
        finally:
            if _entered.get() is ours:
                _entered.set(before)


def inside(trace: TurnTrace | None) -> AbstractContextManager[None]:
    return trace.inside() if trace else UNTRACED


def agent_run(agent: str) -> AbstractContextManager[None]:
    """The span that stands in for a turn's, in a chat that has no memory."""
    return _chatting(agent) if is_on() else UNTRACED


@contextmanager
def _chatting(agent: str) -> Iterator[None]:
    name, attributes = _invocation(agent)
    with _ChatSpan(name, TURNS, attributes).running() as chat:
        chat.attributes[_OUTCOME] = "failed"
        yield
        chat.attributes[_OUTCOME] = "completed"
