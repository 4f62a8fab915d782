"""One conversation: its memory and its guard."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, Literal, Unpack, overload

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import people
from tembory_nodes.client.memory import CheckedOptions, Memory, ReadOptions, write_key
from tembory_nodes.client.memory_tools import handover_tool, memory_tools
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.contract.context import AgentContext, Consolidation, Context, EvidenceEntry, Format
from tembory_nodes.contract.errors import EmbeddingError, InvalidInput, ModelError, StoreError
from tembory_nodes.contract.turns import Pause, Receipt, Turn, turn_id
from tembory_nodes.contract.values import check_conversation_id, check_name
from tembory_nodes.guard.decorator import guarding
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from

Messages = list[Any]


class Conversation:
    """One conversation's memory, facts and guard. Get one from `Tembory.conversation`."""

    def __init__(self, memory: Memory) -> None:
        self.id = memory.id
        self.user = memory.user
        self.guard = memory.guard
        self.facts = memory.facts("fact")
        self.pending = memory.facts("pending")
        self._memory = memory

    def write(
        self,
        turn: Turn | Messages,
        key: str | None = None,
        *,
        expected_revision: int | None = None,
        persistence: Literal["mandatory", "best_effort"] = "mandatory",
    ) -> Receipt:
        """Store a turn durably, or raise. The same key again returns the first receipt and stores nothing."""
        if persistence not in ("mandatory", "best_effort"):
            raise InvalidInput(f"There is no persistence {persistence!r}. Use 'mandatory' or 'best_effort'.")
        try:
            return self._memory.write(_as_turn(turn), write_key(key), expected_revision)
        except (StoreError, EmbeddingError) as error:
            if persistence == "mandatory":
                raise
            return Receipt(conversation=self.id, turn_id="", revision=0, content_hash="", error=str(error))

    @overload
    def read(
        self, query: str | None = None, *, format: Literal["text"], **options: Unpack[ReadOptions]
    ) -> Context[str]: ...
    @overload
    def read(
        self, query: str | None = None, *, format: Literal["contract"], **options: Unpack[ReadOptions]
    ) -> Context[AgentContext]: ...
    @overload
    def read(
        self, query: str | None = None, *, format: Literal["anthropic"], **options: Unpack[ReadOptions]
    ) -> Context[dict[str, Any]]: ...
    @overload
    def read(
        self,
        query: str | None = None,
        *,
        format: Literal["openai", "langchain", "history"] = "openai",
        **options: Unpack[ReadOptions],
    ) -> Context[list[Any]]: ...
    @overload
    def read(
        self, query: str | None = None, *, format: Format, **options: Unpack[ReadOptions]
    ) -> Context[Any]: ...
    def read(self, query: str | None = None, *, format: Format = "openai", **options: Any) -> Context[Any]:
        """The context for the next model call, with old turns recalled for the query.

        Raises BudgetExceeded if the essentials can't be made to fit.
        """
        return self._memory.read(query, format, **options)

    def consolidate(self, *, extractive: bool = False, **options: Unpack[ReadOptions]) -> Consolidation:
        """Consolidate now, or raise. `extractive` frees a conversation whose summary model keeps failing."""
        checked = CheckedOptions.parse(options, "option of consolidate")
        with changing(self._memory.settings.project):
            reading = self._memory.reading(None, checked, extractive)
            reading.consolidate(wait=True)
        if reading.report["status"] == "failed":
            raise ModelError(reading.report["error"], code="consolidation_failed")
        return reading.report

    def turns(self) -> Iterator[Turn]:
        """Yield every stored turn, oldest first. They are fetched a page at a time."""
        after = 0
        while page := self._memory.store.turns(self.id, after):
            yield from (stored.turn for stored in page)
            after = page[-1].revision

    def search(self, query: str, limit: int = 5) -> list[EvidenceEntry]:
        """The turns that match best. A long one is cut to its matching passages."""
        return self._memory.search(query, limit)

    def turn(
        self,
        input: str,
        key: str | None = None,
        *,
        wait_seconds: float = 300,
        holder: str | None = None,
        merge_seconds: float | None = None,
        format: Format = "openai",
        **options: Unpack[ReadOptions],
    ) -> AbstractContextManager[OpenTurn]:
        """Wait for the conversation, read its context, and store the turn when the block ends.

        If the block raises, the turn is stored as failed and its key stays free for the retry.
        With `merge_seconds`, messages that follow each other within that time become one turn.
        """
        turn = OpenTurn(self._memory, input, key, holder, merge_seconds=merge_seconds)
        turn.will_read(**options)
        return holding(turn, wait_seconds, partial(turn.read, format, **options))

    def aturn(
        self,
        input: str,
        key: str | None = None,
        *,
        wait_seconds: float = 300,
        holder: str | None = None,
        merge_seconds: float | None = None,
        format: Format = "openai",
        **options: Unpack[ReadOptions],
    ) -> AbstractAsyncContextManager[OpenTurn]:
        turn = OpenTurn(self._memory, input, key, holder, merge_seconds=merge_seconds)
        turn.will_read(**options)
        return aholding(turn, wait_seconds, partial(turn.read, format, **options))

    def open_turn(
        self,
        input: str,
        *,
        key: str | None = None,
        wait_seconds: float = 300,
        lease_seconds: float = 300,
        holder: str | None = None,
        merge_seconds: float | None = None,
    ) -> OpenTurn:
        """Open a turn whose work spans tasks. A retry by the same `holder` takes over its earlier lease."""
        turn = OpenTurn(self._memory, input, key, holder, lease_seconds, merge_seconds=merge_seconds)
        turn.open(wait_seconds, keep_alive=False)
        return turn

    def resume_turn(self, ticket: Mapping[str, Any]) -> OpenTurn:
        """Continue an open turn from its ticket, in any process. This renews the turn's lease."""
        return OpenTurn.from_ticket(self._memory, ticket)

    def tools(self) -> list[Callable[..., Any]]:
        """Functions that let an agent search, open a turn, remember and forget."""
        return memory_tools(self._memory)

    def append(
        self,
        text: str,
        role: Literal["staff", "user", "assistant"] = "staff",
        author: str | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Store a single message that needs no answer. The model sees `staff` as a human colleague."""
        return people.append(self._memory, text, role, author, key)

    def pause(self, by: str = "operator", seconds: float | None = None) -> Pause:
        """Take the conversation over until `resume`, or for `seconds`. Messages are then stored but not answered."""
        return people.pause(self._memory, check_name(by, "name"), seconds)

    def resume(self) -> bool:
        """Give the conversation back to the agent. False if it was not paused."""
        with changing(self._memory.settings.project):
            return self._memory.store.resume(self.id)

    @property
    def paused(self) -> Pause | None:
        info = self._memory.store.conversation(self.id)
        return info.pause if info else None

    def handover_tool(self, seconds: float | None = None) -> Callable[[str], str]:
        """A tool with which the agent pauses the conversation and asks for a colleague."""
        return handover_tool(self._memory, seconds)

    def turn_id(self, key: str) -> str | None:
        """The id of the turn that is stored under this key, such as a message's id."""
        revision = self._memory.store.revision_under(self.id, write_key(key))
        return turn_id(revision) if revision else None

    def rewind(self, turn_id: str | int, *, by: str = "operator", wait_seconds: float = 30) -> int:
        """Set that turn and all later ones aside, and free their keys. Returns the number of turns.

        They stay in the inspector and the export, and their actions stay done.
        """
        return people.rewind(self._memory, turn_id, by, wait_seconds)

    def link(self, alias: str) -> None:
        """Make `alias` another id of this conversation. Any turns stored under the alias are appended."""
        alias = check_conversation_id(alias, self._memory.settings.max_conversation_id_chars)
        with changing(self._memory.settings.project):
            self._memory.store.link(self.id, alias)

    def export(self) -> dict[str, Any]:
        """The whole conversation as one JSON object, which `Tembory.restore` takes."""
        return self._memory.store.export(self.id).to_json()

    def erase(self) -> bool:
        """Delete the conversation and all that derives from it. Returns False if there was nothing to delete."""
        with changing(self._memory.settings.project):
            return self._memory.store.erase(self.id)

    async def aread(
        self, query: str | None = None, *, format: Format = "openai", **options: Unpack[ReadOptions]
    ) -> Context[Any]:
        return await in_thread(lambda: self.read(query, format=format, **options), detach=True)

    async def awrite(self, turn: Turn | Messages, key: str | None = None, **options: Any) -> Receipt:
        return await in_thread(partial(self.write, turn, key, **options))


def _as_turn(turn: Turn | Messages) -> Turn:
    if not isinstance(turn, list):
        return Turn.parse(turn)
    turns = turns_from(read_messages(turn))
    if len(turns) != 1:
        raise InvalidInput(
            f"These messages make {len(turns)} turns, and a write stores one. Write each on its own."
        )
    return turns[0]


@contextmanager
def holding(turn: OpenTurn, wait_seconds: float, read: Callable[[], object] = tuple) -> Iterator[OpenTurn]:
    """Open the turn, `read` its context, and store the turn when the block ends."""
    turn.open(wait_seconds)
    try:
        if turn.should_answer:
            read()
    except BaseException:
        turn.leave()
        raise
    try:
        with turn._trace.inside(), guarding(turn.guard if turn.should_answer else None):
            yield turn
    except BaseException as error:
        turn.close(error)
        raise
    turn.close()


@asynccontextmanager
async def aholding(
    turn: OpenTurn, wait_seconds: float, read: Callable[[], object]
) -> AsyncIterator[OpenTurn]:
    await turn.aopen(wait_seconds)
    try:
        if turn.should_answer:
            await in_thread(read, detach=True)
    except BaseException as error:
        turn._trace.fail(error)
        await in_thread(turn.leave)
        raise
    try:
        with turn._trace.inside(), guarding(turn.guard if turn.should_answer else None):
            yield turn
    except BaseException as error:
        await in_thread(partial(turn.close, error))
        raise
    await in_thread(turn.close)
