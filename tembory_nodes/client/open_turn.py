"""The turn that every entry runs on, from the incoming message to the stored answer.

An open turn takes the conversation's lease, reads the context and hands out the guard. It can be saved as a draft,
suspended, and resumed in any process. It ends in the log as completed or failed.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, Self
from uuid import uuid4

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.background.deadline import within
from tembory_nodes.background.heartbeat import Renewal
from tembory_nodes.client.bursts import check_merge_seconds, joined
from tembory_nodes.client.memory import Loaded, Memory, check_options, write_key
from tembory_nodes.client.oversize import store_whole_or_cut
from tembory_nodes.client.waiting import LAST_ANSWER_SECONDS, answered_by, in_order, keep_asking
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
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import Name
from tembory_nodes.guard.failures import describe
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.turn_log import INFERRED, TurnLog
from tembory_nodes.memory.shown import waiting_entries
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import Draft, Lease, Opening, Rewind, WindowRequest
from tembory_nodes.telemetry.turns import Ending, TurnTrace

Overtakes = Callable[[], bool] | None

NO_ANSWER = "The turn ended without an answer."
PAUSE_SECONDS = 30 * 86_400
# A tool that waits for a person can report hours after its turn was given up.
_LATE_SECONDS = 86_400

logger = logging.getLogger(__name__)


class Ticket(Model):
    """The state of an open turn, which the caller carries from step to step instead of saving a draft."""

    conversation: str
    user: str | None = None
    key: str
    token: Name
    turn: Turn
    counts: dict[str, int]
    trace: Name | None = None


class OpenTurn:
    """A turn that has begun and is not stored yet. Get one from `Conversation.turn` or `open_turn`."""

    # With slots, a misspelled `output` raises. Otherwise the turn would be stored without its answer.
    __slots__ = (
        "_answered_revision",
        "_at",
        "_context",
        "_counter",
        "_ended",
        "_fails_abandoned",
        "_gives_way",
        "_has_joined",
        "_has_message",
        "_has_met_outage",
        "_is_saved",
        "_lease",
        "_loaded",
        "_log",
        "_meets_pause",
        "_memory",
        "_output",
        "_renewal",
        "_trace",
        "_window_request",
        "attachments",
        "cues",
        "duplicate",
        "first",
        "input",
        "key",
        "merged",
        "metadata",
        "paused",
        "quotes",
        "receipt",
        "resumed",
        "state",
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
        merge_seconds: float | None = None,
        has_message: bool = True,
        fails_abandoned: bool = True,
    ) -> None:
        """`draft` is the id to save the turn under. If a draft has that id, the turn continues it.

        Without `has_message`, a pause does not stop the turn from opening. With `fails_abandoned`, opening it stores
        the drafts and bursts that other processes have abandoned as failed turns.
        """
        lease_seconds = memory.settings.lease_seconds if lease_seconds is None else lease_seconds
        if not 0 < lease_seconds <= 1e9:
            raise InvalidInput("A turn's lease must be more than 0 seconds.")
        self.input = Turn(input=input).input
        self.key = write_key(key)
        self.duplicate = False
        """A turn was already stored under this key. `output` is then its answer."""
        self.paused = False
        """A colleague has taken the conversation over. The message is stored, and gets no answer."""
        self.merged = False
        """The turn of a later message answers this one too."""
        self.first: Turn | None = None
        """For a duplicate, the turn that was stored under this key."""
        self.receipt: Receipt | None = None
        self.metadata: dict[str, Any] = {"speaker": memory.speaker} if memory.speaker else {}
        self.attachments: list[Attachment] = []
        self.resumed: Draft | None = None
        self.cues: list[str] = []
        self.state: Any = None
        self.quotes: Any = None
        self._memory = memory
        self._lease = Lease(
            key=self.key,
            token=uuid4().hex,
            seconds=lease_seconds,
            holder=holder,
            replaces=replaces,
            draft=draft,
            user=memory.user,
            merge_seconds=check_merge_seconds(merge_seconds),
        )
        self._trace = TurnTrace(memory.settings, memory.id, memory.user, is_turn=fails_abandoned)
        self._log = TurnLog(self.key, self._lease.token, trace=self._trace)
        self._output = ""
        self._counter = memory.token_counter()
        self._context: Context[Any] | None = None
        self._window_request: WindowRequest | None = None
        self._loaded: Loaded | None = None
        self._gives_way: Callable[[], bool] | None = None
        self._renewal: Renewal | None = None
        self._answered_revision = 0
        self._at: datetime | None = None
        self._has_message, self._fails_abandoned = has_message, fails_abandoned
        self._is_saved = self._ended = self._has_met_outage = self._has_joined = self._meets_pause = False

    @property
    def should_answer(self) -> bool:
        """False for a duplicate, paused or merged turn. Such a turn needs no model and accepts no output."""
        return not (self.duplicate or self.paused or self.merged)

    @property
    def context(self) -> Context[Any]:
        return self._context or self.read()

    @property
    def guard(self) -> Guard:
        """The guard for this turn. Calls made through it are added to `tools`."""
        self._refuse_unless_answering()
        return self.any_guard

    @property
    def output(self) -> str:
        return self._output

    @output.setter
    def output(self, output: str) -> None:
        self._refuse_unless_answering()
        self._output = Turn(output=output).output

    @property
    def tools(self) -> list[ToolCall]:
        """The guarded calls so far. Append unguarded calls yourself."""
        return self._log.calls

    @tools.setter
    def tools(self, calls: list[ToolCall]) -> None:
        self._log.calls = list(calls)

    def count_tokens(
        self, model: str, input: int = 0, output: int = 0, cached: int = 0, cache_writes: int = 0
    ) -> None:
        """Report one model call, which counts however the turn ends. `input` includes `cached` and `cache_writes`."""
        self._count(Usage(model=model, input=input, output=output, cached=cached, cache_writes=cache_writes))

    def _count(self, used: Usage) -> None:
        self._trace.count(used)
        self._counter.add(used)

    def ticket(self) -> dict[str, Any]:
        """The turn so far as JSON, for `Conversation.resume_turn`."""
        self._refuse_unless_answering()
        return {
            "conversation": self._memory.id,
            "user": self._memory.user,
            "key": self.key,
            "token": self._lease.token,
            "turn": self._turn().to_json(),
            "counts": dict(self._log.counts),
            **self._trace.for_ticket(goes_on=self._renewal is not None),
        }

    def finish(self) -> Receipt:
        """Store the turn and free the conversation. Raises `lease_lost` if another turn has taken it."""
        if self.receipt:
            return self.receipt
        self._refuse_unless_answering()
        return self._store(self._turn(), self.key)

    def fail(self, error: str) -> Receipt:
        """Store the turn as failed, with the tools that ran. Its key stays free for the retry."""
        if self.receipt:
            return self.receipt
        self._refuse_unless_answering()
        key, metadata = f"failed:{self._lease.token}", self.metadata | {"error": error}
        remains = self._remains if self._is_saved else None
        try:
            return self._store(self._turn(status="failed", at=self._at, metadata=metadata), key, remains)
        except LimitExceeded as excess:
            if not self._is_saved:
                raise
            # Store a stub, or every later turn would fail on this draft too. The ledger still has its actions.
            return self._store(Turn(status="failed", at=self._at, metadata={"error": str(excess)}), key)

    def release(self) -> None:
        """Free the conversation and store nothing."""
        self._stop("released")
        self._memory.store.release_turn(self._memory.id, self._lease.token)

    # The methods below are not public. The package's own entries use them.

    @classmethod
    def from_ticket(cls, memory: Memory, given: Mapping[str, Any]) -> Self:
        ticket = Ticket.parse(given, "turn ticket")
        turn = cls(memory, key=ticket.key, lease_seconds=1)
        turn._lease = replace(turn._lease, token=ticket.token)
        turn._log = TurnLog(ticket.key, ticket.token, counts=dict(ticket.counts), trace=turn._trace)
        turn._trace.continues(ticket.trace)
        turn.take(ticket.turn)
        try:
            turn._renew()
        except Conflict as lost:
            if not lost.facts.get("duplicate"):
                raise
            turn._ask_for_lease()  # The step that wrote this turn is being retried.
        return turn

    @classmethod
    def from_draft(
        cls, memory: Memory, draft: Draft, lease_seconds: float | None = None, *, queues: bool = False
    ) -> Self:
        """A turn that continues a draft. It takes over the draft's lease, or with `queues` waits behind it."""
        memory = replace(memory, user=draft.turn.user)
        replaces = None if queues else draft.token
        turn = cls(
            memory, "", draft.key, None, lease_seconds, draft=draft.id, replaces=replaces, has_message=False
        )
        turn._trace.continues(draft.trace)
        return turn

    def will_read(self, query: str | None = None, /, **options: Any) -> None:
        """Load the window for this read in the round trip that opens the turn.

        The context then shows the conversation as it was at the opening. The read loads the window again only
        after this turn's own rewind or guarded call.
        """
        if self._memory.embedding is None:  # A duplicate must not pay for the vector of its query.
            self._window_request = self._memory.window_request(query or self.input, check_options(options))

    def will_look_first(self, cue: str, gives_way: Callable[[], bool]) -> None:
        """Call `gives_way` before the turn opens, if the conversation has an open draft or one with this cue.

        If it returns true, this turn ends without opening, so that the entry can continue that draft instead.
        """
        self._lease, self._gives_way = replace(self._lease, unless_cue=cue), gives_way

    def open(self, wait_seconds: float, *, keep_alive: bool = True, overtakes: Overtakes = None) -> None:
        """Wait for the conversation, or raise ConversationBusy.

        With `overtakes`, the turn runs beside the lease's holder once the time is up or that function returns true.
        """
        ends_at = time.monotonic() + wait_seconds + self._lease.most_merge_seconds
        with self._trace.waiting(), answered_by(ends_at):
            if not self._ask_for_lease(brings_message=True):
                self._wait(wait_seconds, ends_at, overtakes)
        if self._has_message:
            self.heed_pause()
        if keep_alive:
            self._keep_alive()

    async def aopen(
        self, wait_seconds: float, *, keep_alive: bool = True, overtakes: Overtakes = None
    ) -> None:
        """`open` for async code. Tasks get the conversation in order of arrival, and a cancelled one holds nothing."""

        def undo(_: object) -> None:
            self.leave()

        ends_at = time.monotonic() + wait_seconds + self._lease.most_merge_seconds
        with self._trace.waiting():
            async with in_order(self._memory.settings.project, self._memory.id, wait_seconds):
                with answered_by(ends_at):
                    is_granted = await in_thread(partial(self._ask_for_lease, brings_message=True), undo)
            if not is_granted:
                with answered_by(ends_at):
                    await in_thread(partial(self._wait, wait_seconds, ends_at, overtakes), undo)
        if self._has_message and self._meets_pause:
            await in_thread(self.heed_pause, undo)
        if keep_alive:
            self._keep_alive()

    def join_burst(self) -> bool:
        """Add the message to its burst without waiting. Returns whether a later `open` has to wait for the burst."""
        return not self._ask_for_lease(brings_message=True) and self._has_joined

    def heed_pause(self) -> None:
        """If the conversation was paused when this turn got it, store the message alone and end."""
        if self._meets_pause and not (self._ended or self._output):
            try:
                self._store(self._turn(role="user"), self.key)
            finally:
                self.leave()
            self.paused = True

    def rewind(self, rewind: Rewind) -> int:
        """Set turns aside, before this one reads its context."""
        self._loaded = None
        with self._using_store(), changing(self._memory.settings.project):
            return self._memory.store.rewind(self._memory.id, rewind, self._lease.token)

    def seize(self) -> bool:
        """Take over a draft or a burst without waiting. Returns False if its turn has ended meanwhile."""
        self._fails_abandoned = False
        self._ask_for_lease(overtake=True)
        if self.resumed.status == "ended" if self.resumed else not self._has_joined:
            self.leave()
        return not self._ended

    def give_up(self, error: str) -> None:
        """Store a seized turn as failed, dated when its draft was last saved."""
        if self.resumed:
            self._at = self._trace.last_heard_of = datetime.now(UTC) - timedelta(0, self.resumed.age_seconds)
        self.close(self.metadata.get("error") or error)

    def take_window(self) -> Loaded | None:
        """Hand out the window that came with the opening, once. A guarded call makes it stale."""
        loaded, self._loaded = self._loaded, None
        return None if self._log.counts else loaded

    def read(self, format: Format = "openai", **options: Any) -> Context[Any]:
        """Read the context, with the turn's input as the query for recall."""
        with self._using_store():
            self._context = self._memory.read(self.input, format, self.take_window(), **options)
        return self._context

    def take(self, content: Turn) -> None:
        """Replace the turn's content with what an entry, a draft or a ticket has recorded."""
        self.input, self._output, self.tools = content.input, content.output, content.tools
        self.metadata, self.attachments = dict(content.metadata), list(content.attachments)
        self._counter.add(*content.tokens)

    def identify(self, key: str) -> None:
        """Set the key of a turn that opened before its key was known. The turn may prove to be a duplicate."""
        self.key = self._log.key = key
        self._ask_for_lease()

    def recognize_retry(self, start: str | None = None) -> None:
        """For a message with no id, treat the same words after an unanswered turn as a retry of that turn.

        A run that continues from a saved state passes that state's id as `start`, and is recognized by it instead.
        """
        self._log.key = INFERRED + key_hash(start or f"{self._answered_revision}:{self.input}").hex()
        self._log.counts.clear()

    @property
    def any_guard(self) -> Guard:
        """Like `guard`, but also for a duplicate that a framework runs again. Its calls get their first results."""
        self._log.lease_token = None if self.duplicate else self._lease.token
        return replace(self._memory.guard, _log=self._log)

    def save(self, keep_seconds: float | None = None) -> None:
        """Save the draft, so that nothing is lost if this process dies. It waits `keep_seconds` for a retry."""
        self._save("running", keep_seconds)

    def hand_over(self, keep_seconds: float) -> None:
        """Save the draft for a later request. The lease stays, but is no longer renewed."""
        self.save(keep_seconds)
        self._stop("handed_over")

    def suspend(self, keep_seconds: float | None = PAUSE_SECONDS) -> None:
        """Save the draft and free the conversation. It counts as failed only if nobody resumes it in time."""
        if not self._ended:
            try:
                self._save("paused", keep_seconds)
                self._stop("suspended")
            finally:
                self.leave()

    def finish_and_keep(self, keep_seconds: float, draft: str | None = None) -> None:
        """Finish the turn, and keep its state in case the request is sent again. The state replaces `draft`."""
        self._lease = replace(self._lease, draft=draft or self._lease.draft)
        self._store(self._turn(), self.key, lambda _: self._draft("ended", keep_seconds, Turn()))

    def close(self, error: BaseException | str | None = None) -> None:
        """End the turn if it is still open: as failed if there is an error. The lease is freed in any case."""
        if self._ended:
            return
        self._has_met_outage |= isinstance(error, StoreUnavailable)
        self._trace.fail(error)
        try:
            if error is None:
                self.finish()
            else:
                self.fail(error if isinstance(error, str) else describe(error))
        except TemboryError as failure:
            if error is None:
                raise
            # Only log this failure, so that the caller sees its own exception.
            logger.warning("A failed turn was not stored: %s", failure)
        finally:
            self.leave()

    def leave(self, *, discard: bool = False) -> None:
        """Free the conversation if the turn has not ended. Its draft stays as last saved, or is discarded."""
        if not self._ended:
            self._stop("left")
            with suppress(StoreError), self._using_store():  # If this fails, the lease expires by itself.
                self._memory.store.release_turn(self._memory.id, self._lease.token, discard)

    def _wait(self, seconds: float, ends_at: float, overtakes: Overtakes) -> None:
        def ask() -> bool:
            return self._ask_for_lease(overtake=overtakes is not None and overtakes())

        try:
            if not keep_asking(ask, ends_at) and not (overtakes and self._ask_for_lease(overtake=True)):
                raise ConversationBusy(
                    f"Another turn of {self._memory.id} was still running after {seconds:g} s. Try again later."
                )
        except BaseException as error:
            if not isinstance(error, StoreError):
                self.leave()
            raise

    def _ask_for_lease(self, overtake: bool = False, brings_message: bool = False) -> bool:
        """Ask the store for the lease. Returns whether the wait is over."""
        joins_burst = brings_message and self._lease.merge_seconds
        message = self._memory.redacted(self._turn()) if joins_burst else None
        lease = replace(self._lease, key=self.key, overtake=overtake, message=message)
        # Only the first request asks for the window, so a waiting turn does not send its query again and again.
        request, self._window_request = self._window_request, None
        opening = self._memory.store.open_turn(self._memory.id, lease, request)
        if opening.status == "has_drafts":
            self._lease = replace(self._lease, unless_cue=None)
            if self._gives_way and self._gives_way():
                self._stop("handed_over")
            return self._ended or self._ask_for_lease(overtake, brings_message)
        self._adopt(opening)
        if opening.has_abandoned and self._fails_abandoned:
            fail_abandoned(self._memory)
        elif request and opening.window:
            self._loaded = Loaded(request, opening.window)
        return opening.status != "waiting"

    def _adopt(self, opening: Opening) -> None:
        self._answered_revision, self._meets_pause = opening.answered, opening.is_paused and not opening.draft
        self._has_joined |= opening.has_joined or bool(opening.burst)
        # A waiting message looks like a duplicate if its burst was answered before it asked again.
        if opening.status == "merged" or (opening.status == "duplicate" and self._has_joined):
            self.merged = True
            self._stop("merged")
        elif opening.status == "duplicate":
            self.duplicate, self.first, self.receipt = True, opening.first, opening.receipt
            self.paused = opening.first is not None and opening.first.role == "user"
            self._output = opening.first.output if opening.first else ""
            self._stop("duplicate")
        elif draft := opening.draft:
            self.resumed, self.cues, self.state, self._is_saved = draft, draft.cues, draft.state, True
            self.quotes = draft.quotes
            self._log = TurnLog(
                draft.calls_key, self._lease.token, counts=dict(draft.counts), trace=self._trace
            )
            self._trace.continues(draft.trace)
            self._counter.note_stored(draft.turn.tokens)
            self.take(draft.turn)
        elif opening.burst:
            self.take(joined(opening.burst, self.key, self._turn()))

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        """Wrap a call of the store. After an outage, the calls that clean up get only a short timeout."""
        try:
            briefly = None
            if self._has_met_outage:
                briefly = within(LAST_ANSWER_SECONDS, "statement_timeout_seconds")
            with self._trace.inside(), briefly or nullcontext():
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

    def _stop(self, ending: Ending) -> None:
        self._ended = True
        if self._renewal:
            self._renewal.stop()
        self._counter.end(self._using_store)
        self._trace.end(ending)

    def _turn(self, **changes: Any) -> Turn:
        fields = {
            "input": self.input,
            "output": self._output,
            "tools": self.tools,
            "tokens": self._counter.calls,
        }
        return Turn.parse(fields | {"attachments": self.attachments, "metadata": self.metadata} | changes)

    def _draft(
        self, status: Literal["running", "paused", "ended"], seconds: float | None, turn: Turn
    ) -> Draft:
        turn, lease, log = self._memory.redacted(turn), self._lease, self._log
        # A turn that has `state` waits for its client, not for an approval.
        waiting = waiting_entries(turn) if status == "paused" and self.state is None else []
        return Draft(
            id=lease.draft or lease.token,
            token=lease.token,
            status=status,
            key=self.key,
            turn=turn,
            calls_key=log.key,
            counts=dict(log.counts),
            cues=self.cues,
            state=self.state,
            waiting=waiting,
            keep_seconds=seconds,
            quotes=self.quotes,
            trace=self._trace.origin,
        )

    def _remains(self, failed: Turn) -> Draft:
        """The draft that is kept of a failed turn, in case one of its tools reports late."""
        metadata = {name: value for name, value in failed.metadata.items() if name in self.metadata}
        turn = failed.model_copy(update={"status": "completed", "at": None, "metadata": metadata})
        return self._draft("ended", _LATE_SECONDS, turn)

    def _save(self, status: Literal["running", "paused"], seconds: float | None) -> None:
        def save(turn: Turn) -> None:
            self._memory.store.save_draft(self._memory.id, self._draft(status, seconds, turn))
            self._counter.note_stored(turn.tokens)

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
        self._counter.note_stored(turn.tokens)
        self._stop(self._trace.stored(turn))
        return self.receipt

    def _refuse_unless_answering(self) -> None:
        if self.duplicate:
            raise Conflict(
                "This message was already answered, so its turn can't act or change. Check `turn.duplicate` first.",
                code="duplicate_turn",
            )
        if not self.should_answer:
            why = "A later message's turn answers this one"
            if self.paused:
                why = "A person has this conversation"
            raise Conflict(
                f"{why}, so this turn can't act or answer. Its message is kept. Check `turn.should_answer` first.",
                code="paused_turn" if self.paused else "merged_turn",
            )


def fail_abandoned(memory: Memory) -> None:
    """Store the drafts and bursts whose process died, or that nobody resumed in time, as failed turns."""
    for draft in reversed(memory.store.drafts(memory.id, [])):
        if draft.status == "abandoned" and (turn := OpenTurn.from_draft(memory, draft)).seize():
            turn.give_up(NO_ANSWER)
    fail_abandoned_bursts(memory)


def fail_abandoned_bursts(memory: Memory) -> None:
    bursts = {one.token: one.turn for one in memory.store.inbox(memory.id) if one.status == "abandoned"}
    for token, last in bursts.items():
        turn = OpenTurn(replace(memory, user=last.user, speaker=None), replaces=token, has_message=False)
        turn._at = last.at
        if turn.seize():
            turn.give_up(NO_ANSWER)
