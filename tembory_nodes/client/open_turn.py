"""A turn that holds its conversation, from the incoming message to the stored answer."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import Context
from tembory_nodes.contract.errors import Conflict, ConversationBusy, InvalidInput, StoreError, TemboryError
from tembory_nodes.contract.turns import Attachment, Receipt, ToolCall, Turn
from tembory_nodes.contract.values import Name
from tembory_nodes.guard.decorator import current_guard
from tembory_nodes.guard.failures import describe
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.heartbeat import renewing
from tembory_nodes.guard.turn_log import TurnLog

if TYPE_CHECKING:
    from tembory_nodes.client.conversation import Conversation

logger = logging.getLogger(__name__)


def write_key(key: str | int | None) -> str:
    """A write picks its key before its first try, so a retry after a lost answer is harmless."""
    if key is None:
        return uuid4().hex
    if type(key) not in (str, int) or not str(key).strip():
        raise InvalidInput("A key must be text that is not blank, such as the message's id. Or pass none.")
    return str(key)


class Ticket(Model):
    conversation: str
    user: str | None = None
    key: str
    token: Name
    turn: Turn
    counts: dict[str, int]


class OpenTurn:
    # A misspelled `output` must raise, or the turn would be stored without its answer.
    __slots__ = (
        "_context", "_conversation", "_ended", "_holder", "_lease_seconds", "_log", "_output", "_read", "_token",
        "attachments", "duplicate", "first", "input", "key", "metadata", "receipt",
    )  # fmt: skip

    def __init__(
        self,
        conversation: "Conversation",
        input: str,
        key: str | None,
        holder: str | None,
        lease_seconds: float,
    ) -> None:
        if not 0 < lease_seconds <= 1e9:
            raise InvalidInput("A turn's lease must be more than 0 seconds.")
        self.input = Turn(input=input).input
        self.key = write_key(key)
        self.duplicate = False
        """A turn was already stored under this key. `output` is then its answer."""
        self.first: Turn | None = None
        self.receipt: Receipt | None = None
        self.metadata: dict[str, Any] = {}
        self.attachments: list[Attachment] = []
        self._conversation = conversation
        self._holder = holder
        self._lease_seconds = lease_seconds
        self._token = uuid4().hex
        self._log = TurnLog(self.key, self._token)
        self._output = ""
        self._context: Context[Any] | None = None
        self._read: Callable[[], Context[Any]] = lambda: conversation.read(self.input)
        self._ended = False

    @property
    def context(self) -> Context[Any]:
        if self._context is None:
            self._context = self._read()
        return self._context

    @property
    def guard(self) -> Guard:
        """Its calls join the turn."""
        self._refuse_duplicate()
        return replace(self._conversation.guard, _log=self._log)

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
            "conversation": self._conversation.id,
            "user": self._conversation.user,
            "key": self.key,
            "token": self._token,
            "turn": self._turn().to_json(),
            "counts": dict(self._log.counts),
        }

    def finish(self) -> Receipt:
        """Store the turn and free the conversation. Raises `lease_lost` if another turn has taken it."""
        return self.receipt or self._store(self._turn(), self.key)

    def fail(self, error: str) -> Receipt:
        """Store the turn as failed, with the tools that ran. Its key stays free for the retry."""
        failed = self._turn(status="failed", metadata=self.metadata | {"error": error})
        return self.receipt or self._store(failed, f"failed:{self._token}")

    def release(self) -> None:
        """Free the conversation and store nothing."""
        self._ended = True
        self._conversation._store.release_turn(self._conversation.id, self._token)

    @classmethod
    def _resumed(cls, conversation: "Conversation", given: Mapping[str, Any]) -> Self:
        ticket = Ticket.parse(given, "turn ticket")
        turn = cls(conversation, ticket.turn.input, ticket.key, None, 1)
        turn._token, turn._output = ticket.token, ticket.turn.output
        turn._log = TurnLog(ticket.key, ticket.token, list(ticket.turn.tools), dict(ticket.counts))
        turn.metadata, turn.attachments = dict(ticket.turn.metadata), list(ticket.turn.attachments)
        try:
            turn._renew()
        except Conflict as lost:
            if not lost.facts.get("duplicate"):
                raise
            turn._ask()  # The step that wrote this turn is being retried.
        return turn

    def _ask(self) -> bool:
        """Whether the wait is over."""
        chat = self._conversation
        opening = chat._store.open_turn(chat.id, self.key, self._token, self._lease_seconds, self._holder)
        if opening.status == "duplicate":
            self.duplicate, self.first, self.receipt = True, opening.first, opening.receipt
            self._output = opening.first.output if opening.first else ""
            self._ended = True
        return opening.status != "waiting"

    def _renew(self) -> None:
        self._conversation._store.renew_turn(self._conversation.id, self.key, self._token)

    def _turn(self, **changes: Any) -> Turn:
        fields = {"input": self.input, "output": self._output, "tools": self.tools}
        return Turn.parse(fields | {"attachments": self.attachments, "metadata": self.metadata} | changes)

    def _store(self, turn: Turn, key: str) -> Receipt:
        self.receipt = self._conversation._write(turn, key, token=self._token)
        self._ended = True
        return self.receipt

    def _begin(self, read: Callable[[], Context[Any]] | None) -> None:
        self._read = read or self._read
        if read and not self.duplicate:
            self._context = read()

    def _end(self, error: BaseException | None) -> None:
        if self._ended:
            return
        if error is None:
            self.finish()
            return
        try:
            self.fail(describe(error))
        except TemboryError as failure:  # The caller needs its own exception, not this one.
            logger.warning("A failed turn was not stored: %s", failure)

    def _abandon(self) -> None:
        if not self._ended:
            with suppress(StoreError):  # The lease then runs out by itself.
                self.release()

    def _refuse_duplicate(self) -> None:
        if self.duplicate:
            raise Conflict(
                "This message was already answered, so its turn can't act or change. Check `turn.duplicate` first.",
                code="duplicate_turn",
            )


def _pauses(turn: OpenTurn, wait_seconds: float) -> Iterator[float]:
    deadline, pause = time.monotonic() + wait_seconds, 0.005
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, pause := min(0.1, pause * 1.5))
    raise ConversationBusy(
        f"Another turn of {turn._conversation.id} was still running after {wait_seconds:g} s. Try again later."
    )


def wait_for(turn: OpenTurn, wait_seconds: float) -> None:
    pauses = _pauses(turn, wait_seconds)
    try:
        while not turn._ask():
            time.sleep(next(pauses))
    except (ConversationBusy, KeyboardInterrupt):
        turn._abandon()
        raise


@contextmanager
def _current(turn: OpenTurn) -> Iterator[None]:
    previous = current_guard.get()
    current_guard.set(None if turn.duplicate else turn.guard)
    try:
        yield
    finally:
        current_guard.set(previous)  # Not `reset`: a framework may end the block in another context.


@contextmanager
def running(
    turn: OpenTurn, wait_seconds: float, read: Callable[[], Context[Any]] | None = None
) -> Iterator[OpenTurn]:
    wait_for(turn, wait_seconds)
    try:
        with renewing(turn._renew, turn._lease_seconds), _current(turn):
            turn._begin(read)
            try:
                yield turn
            except BaseException as error:
                turn._end(error)
                raise
            turn._end(None)
    finally:
        turn._abandon()


@asynccontextmanager
async def arunning(
    turn: OpenTurn, wait_seconds: float, read: Callable[[], Context[Any]]
) -> AsyncIterator[OpenTurn]:
    pauses = _pauses(turn, wait_seconds)
    try:
        # Waiting holds no thread, or a crowd of waiters would starve the turn that they wait for.
        while not await asyncio.to_thread(turn._ask):
            await asyncio.sleep(next(pauses))
        with renewing(turn._renew, turn._lease_seconds), _current(turn):
            await asyncio.to_thread(turn._begin, read)
            try:
                yield turn
            except BaseException as error:
                await asyncio.shield(asyncio.to_thread(turn._end, error))
                raise
            await asyncio.shield(asyncio.to_thread(turn._end, None))
    finally:
        await asyncio.shield(asyncio.to_thread(turn._abandon))
