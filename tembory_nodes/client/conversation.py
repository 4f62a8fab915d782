"""One conversation: its memory and its guard."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Literal, Unpack, overload

from tembory_nodes.client import open_turn as opening
from tembory_nodes.client.memory_tools import memory_tools
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.client.read_options import CheckedOptions, ReadOptions, consolidator_for
from tembory_nodes.contract.context import AgentContext, Consolidation, Context, EvidenceEntry, Format
from tembory_nodes.contract.errors import EmbeddingError, InvalidInput, ModelError, StoreError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.contract.values import check_conversation_id, check_name
from tembory_nodes.guard.guard import Guard
from tembory_nodes.memory import evidence
from tembory_nodes.memory.embedding import Embedding
from tembory_nodes.memory.facts import Facts
from tembory_nodes.memory.formats import layout_for
from tembory_nodes.memory.reading import Reading
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.protocol import Store
from tembory_nodes.store.types import Window

Messages = list[Any]

_NO_OPTIONS = CheckedOptions.trusted({})


class Conversation:
    """Get one from `Tembory.conversation`."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        embedding: Embedding | None,
        summary_model: Any,
        id: str,
        user: str | None,
    ) -> None:
        self.id = check_conversation_id(id, settings.max_conversation_id_chars)
        self.user = None if user is None else check_name(user, "user")
        self.guard = Guard(store, settings, self.id, self.user)
        self.facts = Facts(store, settings.project, self.id, self.user, "fact")
        self.pending = Facts(store, settings.project, self.id, self.user, "pending")
        self._store = store
        self._settings = settings
        self._embedding = embedding
        self._summary_model = summary_model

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
            return self._write(_as_turn(turn), opening.write_key(key), expected_revision)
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
        layout = layout_for(format)
        checked = CheckedOptions.parse(options, "option of read") if options else _NO_OPTIONS
        if not isinstance(query, str | None):
            raise InvalidInput(f"The query must be text, not a {type(query).__name__}.")
        return self._reading(query, checked).context(layout, checked.consolidation, query, checked.objective)

    def consolidate(self, *, extractive: bool = False, **options: Unpack[ReadOptions]) -> Consolidation:
        """Consolidate now, or raise. `extractive` frees a conversation whose summary model keeps failing."""
        with changing(self._settings.project):
            reading = self._reading(None, CheckedOptions.parse(options, "option of consolidate"), extractive)
            reading.consolidate(wait=True)
        if reading.report["status"] == "failed":
            raise ModelError(reading.report["error"], code="consolidation_failed")
        return reading.report

    def turns(self) -> Iterator[Turn]:
        """Every stored turn, oldest first, a page at a time."""
        after = 0
        while page := self._store.turns(self.id, after):
            yield from (stored.turn for stored in page)
            after = page[-1].revision

    def search(self, query: str, limit: int = 5) -> list[EvidenceEntry]:
        """The turns that match best. A long one is cut to its matching passages."""
        return evidence.best_matches(self._loader(query, evidence.search_budget(limit))(), query, limit)

    def turn(
        self,
        input: str,
        key: str | None = None,
        *,
        wait_seconds: float = 300,
        holder: str | None = None,
        format: Format = "openai",
        **options: Unpack[ReadOptions],
    ) -> AbstractContextManager[OpenTurn]:
        """Wait for the conversation, read its context, and store the turn when the block ends.

        If the block raises, the turn is stored as failed and its key stays free for the retry.
        """
        return opening.running(
            OpenTurn(self, input, key, holder, self._settings.lease_seconds),
            wait_seconds,
            lambda: self.read(input, format=format, **options),
        )

    def aturn(
        self,
        input: str,
        key: str | None = None,
        *,
        wait_seconds: float = 300,
        holder: str | None = None,
        format: Format = "openai",
        **options: Unpack[ReadOptions],
    ) -> AbstractAsyncContextManager[OpenTurn]:
        return opening.arunning(
            OpenTurn(self, input, key, holder, self._settings.lease_seconds),
            wait_seconds,
            lambda: self.read(input, format=format, **options),
        )

    def open_turn(
        self,
        input: str,
        *,
        key: str | None = None,
        wait_seconds: float = 300,
        lease_seconds: float = 300,
        holder: str | None = None,
    ) -> OpenTurn:
        """`turn` in steps, for work that spans tasks. A retry by the same holder takes over its own lease."""
        turn = OpenTurn(self, input, key, holder, lease_seconds)
        opening.wait_for(turn, wait_seconds)
        return turn

    def resume_turn(self, ticket: Mapping[str, Any]) -> OpenTurn:
        """Go on with an open turn from its ticket, in any process. This renews its lease."""
        return OpenTurn._resumed(self, ticket)

    def tools(self) -> list[Callable[..., Any]]:
        """Functions that let an agent search, open a turn, remember and forget."""
        return memory_tools(self)

    def link(self, alias: str) -> None:
        """Make `alias` another id of this conversation. A history that it has is appended to this one."""
        with changing(self._settings.project):
            self._store.link(self.id, check_conversation_id(alias, self._settings.max_conversation_id_chars))

    def export(self) -> dict[str, Any]:
        """All of it as one JSON object, which `Tembory.restore` takes."""
        return self._store.export(self.id).to_json()

    def erase(self) -> bool:
        """Delete it with all that derives from it. False if there was nothing."""
        with changing(self._settings.project):
            return self._store.erase(self.id)

    async def aread(
        self, query: str | None = None, *, format: Format = "openai", **options: Unpack[ReadOptions]
    ) -> Context[Any]:
        return await asyncio.to_thread(lambda: self.read(query, format=format, **options))

    async def awrite(self, turn: Turn | Messages, key: str | None = None, **options: Any) -> Receipt:
        return await asyncio.to_thread(self.write, turn, key, **options)

    def _write(
        self, turn: Turn, key: str, expected_revision: int | None = None, token: str | None = None
    ) -> Receipt:
        if turn.user is None and self.user is not None:
            turn = turn.model_copy(update={"user": self.user})
        turn = registry().redact(turn)
        vectors = self._embedding.of_turns([turn])[0] if self._embedding else None
        with changing(self._settings.project):
            return self._store.write(self.id, turn, key, expected_revision, token, vectors)

    def _loader(self, query: str | None, budget_chars: int | None) -> Callable[[], Window]:
        vectors = self._embedding.of_query(query) if self._embedding and query and query.strip() else None
        return lambda: self._store.load(self.id, self.user, budget_chars, query, vectors)

    def _reading(self, query: str | None, options: CheckedOptions, extractive: bool = False) -> Reading:
        consolidator = consolidator_for(options, self._summary_model, extractive)
        load = self._loader(query, options.budget_chars)
        return Reading(self._store, self.id, load, consolidator, options.consolidation_timeout_seconds)


def _as_turn(turn: Turn | Messages) -> Turn:
    if not isinstance(turn, list):
        return Turn.parse(turn)
    turns = turns_from(read_messages(turn))
    if len(turns) != 1:
        raise InvalidInput(
            f"These messages make {len(turns)} turns, and a write stores one. Write each on its own."
        )
    return turns[0]
