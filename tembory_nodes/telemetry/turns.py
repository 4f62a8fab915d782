"""A turn's span. A turn that goes on in another request or task has one for each part."""

import hmac
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Literal

from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.usage import COUNTS, Usage
from tembory_nodes.messages.types import Message
from tembory_nodes.telemetry.content import capture_input, capture_output
from tembory_nodes.telemetry.metrics import TURN_TOKENS, TURNS, WAITS
from tembory_nodes.telemetry.models import ModelCall, Target, add_usage
from tembory_nodes.telemetry.spans import (
    ERROR,
    OPERATION,
    UNTRACED,
    Work,
    api,
    as_name,
    harmless,
    is_on,
    record,
    timed,
)

Ending = Literal[
    "completed", "failed", "duplicate", "paused", "merged", "suspended", "handed_over", "released"
]

_OUTCOME = "tembory.turn.outcome"
_AGENT = {OPERATION: "invoke_agent", "gen_ai.provider.name": "tembory"}
# The turns that the current span is inside of, each by a mark that does not keep it alive.
_entered: ContextVar[tuple[object, ...]] = ContextVar("entered_turns", default=())


class TurnTrace:
    """Every method does nothing while the host has no provider."""

    _work: Work | None = None
    _first: str | None = None
    _ending: Ending | None = None
    _is_in_step = False
    is_made_up: Callable[[str], bool] | None = None
    """Whether the model has invented a tool's name, which may then hold a user's words."""

    def __init__(self, settings: Settings, conversation: str, user: str | None, is_turn: bool = True) -> None:
        self._settings, self._conversation, self._user, self._is_turn = settings, conversation, user, is_turn
        self._mark = object()
        self._calls: list[tuple[int, ModelCall]] = []

    @property
    def traceparent(self) -> str | None:
        """Of the turn's first span, for a ticket or a draft."""
        return self._first or (api().headers_of(self._work.span).get("traceparent") if self._work else None)

    def continues(self, traceparent: str | None) -> None:
        if traceparent and not self._first:
            self._first = traceparent
            self._link()

    def inside(self) -> AbstractContextManager[None]:
        """Makes the turn's span the current one, unless that is somewhere below it already."""
        self._begin()
        return UNTRACED if self._work is None or self._mark in _entered.get() else self._entering(self._work)

    @contextmanager
    def step(self) -> Iterator[None]:
        """If the turn ends in this block, its span ends with the block. An exception ends it too."""
        self._is_in_step = True
        try:
            with self.inside():
                yield
        except BaseException as error:
            self.fail(error)
            self._ending = "failed"
            raise
        finally:
            self._is_in_step = False
            self._close()

    def waiting(self) -> AbstractContextManager[None]:
        self._ending = None  # A message that has joined its burst early learns its ending again.
        return self._waiting() if self._is_turn and is_on() else UNTRACED

    def start_call(self, agent: int, target: Target) -> None:
        """For a framework that tells of no failed call. The call then ends with the turn, and has its error."""
        with self.inside():
            if call := target.start():
                self._calls.append((agent, call))

    def end_call(self, agent: int, used: Iterable[Usage]) -> None:
        if found := next((each for each in reversed(self._calls) if each[0] == agent), None):
            self._calls.remove(found)
            found[1].used(*used)
            found[1].end()

    def count(self, used: Usage) -> None:
        self._begin()
        if self._work:
            add_usage(self._work.attributes, used)
            for kind in COUNTS[1:]:
                labels = {"gen_ai.request.model": as_name(used.model), "tembory.token.type": kind}
                record(TURN_TOKENS, getattr(used, kind), labels)

    def fail(self, error: BaseException | str | int | None) -> None:
        """Text is not recorded, since it may quote a user."""
        if isinstance(error, BaseException | int) and (work := self._work):
            work.fail(error)

    def stored(self, turn: Turn) -> Ending:
        if work := self._work:
            capture_input(work, lambda: [Message("user", turn.input)])
            if turn.output:
                capture_output(work, Message("assistant", turn.output), "stop")
        return "failed" if turn.status == "failed" else "paused" if turn.role == "user" else "completed"

    def for_ticket(self, goes_on: bool) -> dict[str, str]:
        """A ticket ends this part, unless a block holds the turn. If it is used again here, that is another."""
        traceparent = self.traceparent
        if not goes_on and self._ending is None and (work := self._work):
            work.attributes[_OUTCOME], self._first = "handed_over", traceparent
            self._close()
        return {"trace": traceparent} if traceparent else {}

    def end(self, ending: Ending) -> None:
        self._ending = self._ending or ending
        if ending == "released":  # Entries give a turn up while they handle the reason.
            self.fail(sys.exception())
        self._close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Nothing obliges a program to end a turn that it opened in steps."""
        if self._work is None or is_finalizing():
            return
        self._work.attributes[_OUTCOME] = "left_open"
        for work in (*(call for _, call in self._calls), self._work):
            work.metric = None  # The collector may have interrupted a holder of the metrics' locks.
            work.end()

    def _begin(self) -> None:
        """A part begins with its first work, so that a look at a ticket or a draft leaves no span."""
        if self._ending or (self._work and not self._work.has_ended) or not (self._is_turn and is_on()):
            return
        attributes: dict[str, object] = {
            **_AGENT,
            "gen_ai.conversation.id": self._hashed(self._conversation),
            "tembory.project": self._settings.project,
        }
        if self._user:
            attributes["user.hash"] = self._hashed(self._user)
        # The caller's trace comes first. Without one, all parts of a turn share the trace of the first.
        parent = None if api().is_in_trace() else api().span_in({"traceparent": self._first or ""})
        self._work, self._mark = Work("invoke_agent", TURNS, attributes, parent=parent), object()
        self._link()

    def _link(self) -> None:
        if self._first and (work := self._work) and (first := api().span_in({"traceparent": self._first})):
            work.attributes["tembory.turn.continued"] = True
            with harmless():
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
            work.end()

    def _hashed(self, id: str) -> str:
        """Ids are often phone numbers or addresses."""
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
        _entered.set(ours := (*before, self._mark))
        try:
            with work.current():
                yield
        finally:
            if _entered.get() is ours:
                _entered.set(before)


def inside(trace: TurnTrace | None) -> AbstractContextManager[None]:
    return trace.inside() if trace else UNTRACED


def agent_run() -> AbstractContextManager[object]:
    """Holds the calls of a chat together that has no memory, and so no turn."""
    return Work("invoke_agent", None, _AGENT).running() if is_on() and not _entered.get() else nullcontext()
