"""The one turn behind every entry, from the incoming message to the stored answer.

It takes the conversation's lease, reads the context and hands out the guard. It can be saved as a draft,
suspended, and resumed in any process, and it ends in the log as completed or failed.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, Self
from uuid import uuid4
from weakref import WeakValueDictionary

from tembory_nodes.background.bridge import in_thread, pause
from tembory_nodes.background.deadline import within
from tembory_nodes.background.heartbeat import Renewal
from tembory_nodes.client.memory import Memory
from tembory_nodes.client.oversize import store_whole_or_cut
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import Context, Format
from tembory_nodes.contract.errors import (
    Conflict,
    ConversationBusy,
    InvalidInput,
    LimitExceeded,
    StoreError,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.turns import Attachment, Receipt, ToolCall, Turn
from tembory_nodes.contract.values import Name
from tembory_nodes.guard.failures import describe
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.turn_log import INFERRED, TurnLog
from tembory_nodes.memory.shown import waiting_entries
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import Draft, Lease

Overtakes = Callable[[], bool] | None

NO_ANSWER = "The turn ended without an answer."
PAUSE_SECONDS = 30 * 86_400
# A tool that waits for a person can report hours after its turn was given up.
_LATE_SECONDS = 86_400
_LAST_ANSWER_SECONDS = 3

logger = logging.getLogger(__name__)


def write_key(key: str | int | None) -> str:
    """A write picks its key before its first try, so a retry after a lost answer is harmless."""
    if key is None:
        return uuid4().hex
    if type(key) not in (str, int) or not str(key).strip():
        raise InvalidInput("A key must be text that is not blank, such as the message's id. Or pass none.")
    return str(key)


class Ticket(Model):
    """A turn that travels with its work, in place of a draft in the store."""

    conversation: str
    user: str | None = None
    key: str
    token: Name
    turn: Turn
    counts: dict[str, int]


class OpenTurn:
    # A misspelled `output` must raise, or the turn would be stored without its answer.
    __slots__ = (
        "_answered", "_at", "_context", "_ended", "_has_met_outage", "_is_saved", "_lease", "_log", "_memory",
        "_output", "_renewal", "attachments", "cues", "duplicate", "first", "input", "key", "metadata", "quotes",
        "receipt", "resumed", "state",
    )  # fmt: skip

    def __init__(
        self,
        memory: Memory,
        input: str = "",
        key: str | None = None,
        holder: str | None = None,
        lease_seconds: float | None = None,
        *,
        draft: str | None = None,
        replaces: str | None = None,
    ) -> None:
        """A turn that will be saved names its `draft`, and goes on with it if that exists."""
        lease_seconds = memory.settings.lease_seconds if lease_seconds is None else lease_seconds
        if not 0 < lease_seconds <= 1e9:
            raise InvalidInput("A turn's lease must be more than 0 seconds.")
        self.input = Turn(input=input).input
        self.key = write_key(key)
        self.duplicate = False
        """A turn was already stored under this key. `output` is then its answer."""
        self.first: Turn | None = None
        self.receipt: Receipt | None = None
        self.metadata: dict[str, Any] = {"speaker": memory.speaker} if memory.speaker else {}
        self.attachments: list[Attachment] = []
        self.resumed: Draft | None = None
        self.cues: list[str] = []
        self.state: Any = None
        self.quotes: Any = None
        self._memory = memory
        self._lease = Lease(self.key, uuid4().hex, lease_seconds, holder, replaces, draft, user=memory.user)
        self._log = TurnLog(self.key, self._lease.token)
        self._output = ""
        self._context: Context[Any] | None = None
        self._renewal: Renewal | None = None
        self._answered = 0
        self._at: datetime | None = None
        self._is_saved = self._ended = self._has_met_outage = False

    @property
    def context(self) -> Context[Any]:
        return self._context or self.read()

    @property
    def guard(self) -> Guard:
        """Its calls join the turn."""
        self._refuse_duplicate()
        return self.any_guard

    @property
    def output(self) -> str:
        return self._output

    @output.setter
    def output(self, output: str) -> None:
        self._refuse_duplicate()
        self._output = Turn(output=output).output

    @property
    def tools(self) -> list[ToolCall]:
        """The guarded calls so far. Add the others here."""
        return self._log.calls

    @tools.setter
    def tools(self, calls: list[ToolCall]) -> None:
        self._log.calls = list(calls)

    def ticket(self) -> dict[str, Any]:
        """The turn so far as JSON, for `Conversation.resume_turn`."""
        self._refuse_duplicate()
        return {
            "conversation": self._memory.id,
            "user": self._memory.user,
            "key": self.key,
            "token": self._lease.token,
            "turn": self._turn().to_json(),
            "counts": dict(self._log.counts),
        }

    def finish(self) -> Receipt:
        """Store the turn and free the conversation. Raises `lease_lost` if another turn has taken it."""
        return self.receipt or self._store(self._turn(), self.key)

    def fail(self, error: str) -> Receipt:
        """Store the turn as failed, with the tools that ran. Its key stays free for the retry."""
        if self.receipt:
            return self.receipt
        key, metadata = f"failed:{self._lease.token}", self.metadata | {"error": error}
        remains = self._remains if self._is_saved else None
        try:
            return self._store(self._turn(status="failed", at=self._at, metadata=metadata), key, remains)
        except LimitExceeded as excess:
            if not self._is_saved:
                raise
            # Or every later turn would try to store this draft. Its actions are still in the ledger.
            return self._store(Turn(status="failed", at=self._at, metadata={"error": str(excess)}), key)

    def release(self) -> None:
        """Free the conversation and store nothing."""
        self._stop()
        self._memory.store.release_turn(self._memory.id, self._lease.token)

    # The rest is for the package's own entries.

    @classmethod
    def from_ticket(cls, memory: Memory, given: Mapping[str, Any]) -> Self:
        ticket = Ticket.parse(given, "turn ticket")
        turn = cls(memory, key=ticket.key, lease_seconds=1)
        turn._lease = replace(turn._lease, token=ticket.token)
        turn._log = TurnLog(ticket.key, ticket.token, counts=dict(ticket.counts))
        turn.take(ticket.turn)
        try:
            turn._renew()
        except Conflict as lost:
            if not lost.facts.get("duplicate"):
                raise
            turn._ask()  # The step that wrote this turn is being retried.
        return turn

    @classmethod
    def from_draft(
        cls, memory: Memory, draft: Draft, lease_seconds: float | None = None, *, queues: bool = False
    ) -> Self:
        """Opening it takes the draft's own lease, if that has one. Or it `queues` behind that lease."""
        memory, replaces = replace(memory, user=draft.turn.user), None if queues else draft.token
        return cls(memory, "", draft.key, None, lease_seconds, draft=draft.id, replaces=replaces)

    def open(self, wait_seconds: float, *, keep_alive: bool = True, overtakes: Overtakes = None) -> None:
        """Wait for the conversation, or raise ConversationBusy.

        A turn that `overtakes` runs beside the holder instead, once the time is up or that function says so.
        """
        ends_at = time.monotonic() + wait_seconds
        with _answered_by(ends_at):
            if not self._ask():
                self._wait(wait_seconds, ends_at, overtakes)
        if keep_alive:
            self._keep_alive()

    async def aopen(self, wait_seconds: float, *, overtakes: Overtakes = None) -> None:
        """Tasks get the conversation in the order in which they came here. A cancelled one holds nothing."""

        def undo(_: object) -> None:
            self.leave()

        ends_at = time.monotonic() + wait_seconds
        place = (asyncio.get_running_loop(), self._memory.settings.project, self._memory.id)
        async with _arrivals.setdefault(place, _Arrivals()).in_order(wait_seconds):
            with _answered_by(ends_at):
                is_granted = await in_thread(self._ask, undo)
        if not is_granted:
            with _answered_by(ends_at):
                await in_thread(partial(self._wait, wait_seconds, ends_at, overtakes), undo)
        self._keep_alive()

    def seize(self) -> bool:
        """Take a draft from whoever has it, without waiting. False if its turn has ended meanwhile."""
        self._ask(overtake=True, tidy=False)
        if self.resumed is None or self.resumed.status == "ended":
            self.leave()
        return not self._ended

    def give_up(self, error: str) -> None:
        """Store a seized turn as failed, under the time when it was last heard of."""
        self._at = datetime.now(UTC) - timedelta(seconds=self.resumed.age_seconds if self.resumed else 0)
        self.close(self.metadata.get("error") or error)

    def read(self, format: Format = "openai", **options: Any) -> Context[Any]:
        """The context, with old turns recalled by the input."""
        with self._using_store():
            self._context = self._memory.read(self.input, format, **options)
        return self._context

    def take(self, content: Turn) -> None:
        """Adopt an entry's own account of the turn so far."""
        self.input, self._output, self.tools = content.input, content.output, content.tools
        self.metadata, self.attachments = dict(content.metadata), list(content.attachments)

    def identify(self, key: str) -> None:
        """Give an open turn the key that has only now become known. It may turn out to be a duplicate."""
        self.key = self._log.key = key
        self._ask()

    def recognize_retry(self, start: str | None = None) -> None:
        """With no message id, the same words after a turn that got no answer count as its retry.

        A run that goes on from a saved state is known by that `start` instead, however often it does so.
        """
        self._log.key = INFERRED + key_hash(start or f"{self._answered}:{self.input}").hex()
        self._log.counts.clear()

    @property
    def any_guard(self) -> Guard:
        """`guard`, also where a framework runs a stored turn again. Its calls then get their first answers."""
        self._log.lease_token = None if self.duplicate else self._lease.token
        return replace(self._memory.guard, _log=self._log)

    def save(self, keep_seconds: float | None = None) -> None:
        """Save the draft, so that nothing is lost if this process dies. `keep_seconds` is for a retry."""
        self._save("running", keep_seconds)

    def hand_over(self, keep_seconds: float) -> None:
        """Save the draft for a later request. The lease stays, but is no longer renewed."""
        self.save(keep_seconds)
        self._stop()

    def suspend(self, keep_seconds: float | None = PAUSE_SECONDS) -> None:
        """Save the draft and free the conversation. It counts as failed only if nobody resumes it in time."""
        if not self._ended:
            try:
                self._save("paused", keep_seconds)
                self._stop()
            finally:
                self.leave()

    def finish_and_keep(self, keep_seconds: float) -> None:
        """`finish`, with the state kept for a request that is sent again."""
        self._store(self._turn(), self.key, lambda _: self._draft("ended", keep_seconds, Turn()))

    def close(self, error: BaseException | str | None = None) -> None:
        """End the turn unless it has ended: as completed, or with an error as failed. The lease goes anyhow."""
        if self._ended:
            return
        self._has_met_outage |= isinstance(error, StoreUnavailable)
        try:
            if error is None:
                self.finish()
            else:
                self.fail(error if isinstance(error, str) else describe(error))
        except TemboryError as failure:
            if error is None:
                raise
            logger.warning("A failed turn was not stored: %s", failure)  # The caller needs its own exception.
        finally:
            self.leave()

    def leave(self, *, discard: bool = False) -> None:
        """Free the conversation if the turn has not ended. Its draft stays as last saved, or is discarded."""
        if not self._ended:
            self._stop()
            with suppress(StoreError), self._using_store():  # The lease then runs out by itself.
                self._memory.store.release_turn(self._memory.id, self._lease.token, discard)

    def _wait(self, seconds: float, ends_at: float, overtakes: Overtakes) -> None:
        def ask() -> bool:
            return self._ask(overtake=overtakes is not None and overtakes())

        try:
            if not _keep_asking(ask, ends_at) and not (overtakes and self._ask(overtake=True)):
                raise ConversationBusy(
                    f"Another turn of {self._memory.id} was still running after {seconds:g} s. Try again later."
                )
        except BaseException as error:
            if not isinstance(error, StoreError):
                self.leave()
            raise

    def _ask(self, overtake: bool = False, tidy: bool = True) -> bool:
        """Whether the wait is over."""
        lease = replace(self._lease, key=self.key, overtake=overtake)
        opening = self._memory.store.open_turn(self._memory.id, lease)
        self._answered = opening.answered
        if opening.status == "duplicate":
            self.duplicate, self.first, self.receipt = True, opening.first, opening.receipt
            self._output = opening.first.output if opening.first else ""
            self._stop()
        elif draft := opening.draft:
            self.resumed, self.cues, self.state, self._is_saved = draft, draft.cues, draft.state, True
            self.quotes = draft.quotes
            self._log = TurnLog(draft.calls_key, lease.token, counts=dict(draft.counts))
            self.take(draft.turn)
        if opening.has_abandoned and tidy:
            fail_abandoned(self._memory)
        return opening.status != "waiting"

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        """Once a step has waited for the store in vain, those that tidy up don't wait as long again."""
        try:
            with (
                within(_LAST_ANSWER_SECONDS, "statement_timeout_seconds")
                if self._has_met_outage
                else nullcontext()
            ):
                yield
        except StoreUnavailable:
            self._has_met_outage = True
            raise
        self._has_met_outage = False

    def _keep_alive(self) -> None:
        if not self._ended:
            self._renewal = Renewal(self._renew, self._lease.seconds)

    def _renew(self) -> None:
        self._memory.store.renew_turn(self._memory.id, self.key, self._lease.token)

    def _stop(self) -> None:
        self._ended = True
        if self._renewal:
            self._renewal.stop()

    def _turn(self, **changes: Any) -> Turn:
        fields = {"input": self.input, "output": self._output, "tools": self.tools}
        return Turn.parse(fields | {"attachments": self.attachments, "metadata": self.metadata} | changes)

    def _draft(
        self, status: Literal["running", "paused", "ended"], seconds: float | None, turn: Turn
    ) -> Draft:
        turn, lease, log = self._memory.redacted(turn), self._lease, self._log
        # A turn with state of its own waits for its client, and not for a person.
        waiting = waiting_entries(turn) if status == "paused" and self.state is None else []
        content = (self.key, turn, log.key, dict(log.counts), self.cues, self.state, waiting)
        return Draft(
            lease.draft or lease.token,
            lease.token,
            status,
            *content,
            keep_seconds=seconds,
            quotes=self.quotes,
        )

    def _remains(self, failed: Turn) -> Draft:
        """What a late report needs of a turn that has failed."""
        metadata = {name: value for name, value in failed.metadata.items() if name in self.metadata}
        turn = failed.model_copy(update={"status": "completed", "at": None, "metadata": metadata})
        return self._draft("ended", _LATE_SECONDS, turn)

    def _save(self, status: Literal["running", "paused"], seconds: float | None) -> None:
        def save(turn: Turn) -> None:
            self._memory.store.save_draft(self._memory.id, self._draft(status, seconds, turn))

        with self._using_store(), changing(self._memory.settings.project):
            store_whole_or_cut(save, self._turn(), self._memory.settings, self._memory.redacted)
        self._is_saved = True

    def _store(self, turn: Turn, key: str, remains: Callable[[Turn], Draft] | None = None) -> Receipt:
        def write(turn: Turn) -> Receipt:
            return self._memory.write(
                turn, key, token=self._lease.token, remains=remains(turn) if remains else None
            )

        with self._using_store():
            self.receipt = store_whole_or_cut(write, turn, self._memory.settings, self._memory.redacted)
        self._stop()
        return self.receipt

    def _refuse_duplicate(self) -> None:
        if self.duplicate:
            raise Conflict(
                "This message was already answered, so its turn can't act or change. Check `turn.duplicate` first.",
                code="duplicate_turn",
            )


def fail_abandoned(memory: Memory) -> None:
    """Store the drafts whose process died, or that nobody resumed in time, as failed turns."""
    for draft in reversed(memory.store.drafts(memory.id, [])):
        if draft.status == "abandoned" and (turn := OpenTurn.from_draft(memory, draft)).seize():
            turn.give_up(NO_ANSWER)


class _Arrivals:
    """Tasks join a conversation's queue from threads, which would otherwise overtake each other."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._outages = 0

    @asynccontextmanager
    async def in_order(self, wait_seconds: float) -> AsyncIterator[None]:
        """The order is given up once the time is over, or the store has failed a task further ahead."""
        outages = self._outages
        async with AsyncExitStack() as place:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds):
                    await place.enter_async_context(self._lock)
            if outages != self._outages:
                await place.aclose()
            try:
                yield
            except StoreError:
                self._outages += 1
                raise


_arrivals: WeakValueDictionary[Hashable, _Arrivals] = WeakValueDictionary()


def _answered_by(ends_at: float) -> AbstractContextManager[None]:
    """The wait for a conversation bounds the wait for the store too. Its last question still needs an answer."""
    return within(max(0, ends_at - time.monotonic()) + _LAST_ANSWER_SECONDS, "wait_seconds")


def _keep_asking(ask: Callable[[], bool], ends_at: float) -> bool:
    """Whether the answer became yes in time. A waiter that stops asking loses its place in the queue."""
    interval = 0.005
    while (left := ends_at - time.monotonic()) > 0:
        pause(min(left, interval := min(0.1, interval * 1.5)))
        if ask():
            return True
    return False
