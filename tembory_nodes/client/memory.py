"""One conversation's reads and writes, which `Conversation` and its open turns both go through."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict
from uuid import uuid4

from pydantic import Field

from tembory_nodes.background.cache import shared_cache
from tembory_nodes.client.enclosing import EnclosedGuard, underway
from tembory_nodes.client.token_counter import TokenCounter
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ConsolidationMode, Context, EvidenceEntry, Format, Recall
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.guard.guard import Guard
from tembory_nodes.memory import evidence
from tembory_nodes.memory.consolidator import Consolidator, Extractive, Summarizer
from tembory_nodes.memory.facts import Facts
from tembory_nodes.memory.formats import layout_for
from tembory_nodes.memory.projection import Wanted
from tembory_nodes.memory.reading import Reading
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.embeddings import Embedding
from tembory_nodes.store import Store
from tembory_nodes.store.search.passages import speaker_of
from tembory_nodes.store.types import Budget, Draft, FactKind, Vectors, Window, WindowRequest
from tembory_nodes.telemetry.memory import traced_read, writing


class ReadOptions(TypedDict, total=False):
    budget_chars: int | None
    """Caps the serialized payload. None means the project's budget."""
    objective: str | None
    """Opens the context, and tells a summary model what matters."""
    recall: Recall
    """`user` also recalls from the user's other conversations, except in a group."""
    consolidation: ConsolidationMode
    consolidation_timeout_seconds: float
    summary_model: Any
    """A preset, by name or inline."""
    agent_model: Any
    """The agent's own preset, which summarizes if there is no summary model."""
    system_prompt: str | None
    """The agent's system prompt. A consolidation uses it if there is no objective. It is not in the payload."""


class CheckedOptions(Model):
    budget_chars: Budget | None = None
    objective: str | None = None
    recall: Recall = "conversation"
    consolidation: ConsolidationMode = "threshold"
    consolidation_timeout_seconds: float = Field(default=60, gt=0, le=86_400)
    summary_model: Any = None
    agent_model: Any = None
    system_prompt: str | None = None


_NO_OPTIONS = CheckedOptions.trusted({})


def check_options(options: Mapping[str, Any]) -> CheckedOptions:
    return CheckedOptions.parse(options, "option of read") if options else _NO_OPTIONS


class Loaded(NamedTuple):
    request: WindowRequest
    window: Window


def write_key(key: str | int | None) -> str:
    """The given key, or a random one. It is chosen before the first try, so a retry can't store the turn twice."""
    if key is None:
        return uuid4().hex
    if type(key) not in (str, int) or not str(key).strip():
        raise InvalidInput("A key must be text that is not blank, such as the message's id. Or pass none.")
    return str(key)


def check_search(query: object, limit: object, most: int) -> None:
    if not isinstance(query, str):
        raise InvalidInput(f"The query must be text, not a {type(query).__name__}.")
    if not isinstance(limit, int) or not 1 <= limit <= most:
        raise InvalidInput(f"A search returns 1 to {most:,} turns.")


@dataclass
class LastRead:
    budget_chars: int | None = None
    """The facts that a model sets must leave room in this budget, or all of its later reads would fail."""


@dataclass(frozen=True, repr=False)
class Memory:
    store: Store
    settings: Settings
    embedding: Embedding | None
    summary_model: Any
    id: str
    user: str | None
    speaker: str | None = None
    """Who is speaking, if a webhook has said that this is a group."""
    now: datetime | None = None
    """The recorded time, in a replay."""
    last_read: LastRead = field(default_factory=LastRead, compare=False)

    @property
    def guard(self) -> Guard:
        return EnclosedGuard(self.store, self.settings, self.id, self.user)

    def facts(self, kind: FactKind, budget_chars: int | None = None) -> Facts:
        return Facts(self.store, self.settings.project, self.id, self.user, kind, underway, budget_chars)

    def token_counter(self, is_summary: bool = False) -> TokenCounter:
        return TokenCounter(self.store, self.id, self.user, is_summary, has_ended=is_summary)

    def redacted(self, turn: Turn) -> Turn:
        """The turn with its user and speaker filled in, after the plugins' redactors have run."""
        if turn.user is None and self.user is not None:
            turn = turn.model_copy(update={"user": self.user})
        if self.speaker and "speaker" not in turn.metadata:
            turn = turn.model_copy(update={"metadata": {**turn.metadata, "speaker": self.speaker}})
        redacted = registry().redact(turn)
        # A redactor that builds a new turn may not know these fields.
        if turn.tokens and not redacted.tokens:
            redacted = redacted.model_copy(update={"tokens": turn.tokens})
        if turn.role and not redacted.role:
            return redacted.model_copy(update={"role": turn.role, "author": turn.author})
        return redacted

    def write(
        self,
        turn: Turn,
        key: str,
        expected_revision: int | None = None,
        token: str | None = None,
        remains: Draft | None = None,
        notify: bool = False,
        began: float | None = None,
    ) -> Receipt:
        """The write is refused if an erasure has happened since `began`, a time from `time.monotonic()`."""
        began = began or time.monotonic()
        turn = self.redacted(turn)
        vectors = self.embedding.of_turns([turn])[0] if self.embedding else None
        with writing(), changing(self.settings.project):
            return self.store.write(
                self.id,
                turn,
                key,
                expected_revision,
                token,
                vectors,
                remains,
                None if token else underway(began),
                notify,
            )

    def read(
        self, query: str | None, format: Format = "openai", loaded: Loaded | None = None, /, **options: Any
    ) -> Context[Any]:
        """Pass a window that was just `loaded` to save a round trip. It is used only if its request matches."""
        layout = layout_for(format)
        checked = check_options(options)
        if not isinstance(query, str | None):
            raise InvalidInput(f"The query must be text, not a {type(query).__name__}.")
        if checked.recall == "user" and self.user is None:
            raise InvalidInput(
                'recall="user" needs a user. Pass user= with the conversation, or give the node one.'
            )
        self.last_read.budget_chars = checked.budget_chars
        speaker = speaker_of(Turn.trusted({"user": self.user, "metadata": {"speaker": self.speaker}}))
        wanted = Wanted(layout, query, checked.objective, self.now or datetime.now(UTC), speaker)
        return traced_read(
            lambda: self.reading(query, checked, loaded=loaded).context(checked.consolidation, wanted)
        )

    def search(self, query: str, limit: int = 5) -> list[EvidenceEntry]:
        check_search(query, limit, 100)
        return evidence.best_matches(self.store.search(self.id, query, limit, self._vectors(query)))

    def reading(
        self,
        query: str | None,
        options: CheckedOptions,
        extractive: bool = False,
        loaded: Loaded | None = None,
    ) -> Reading:
        consolidator = Extractive() if extractive else self._consolidator(options)
        request = self.window_request(query, options)
        load = partial(self.store.load, self.id, request)
        window = loaded.window if loaded and loaded.request == request else load()
        cache = shared_cache(self.settings.max_cache_bytes)
        return Reading(
            self.store, self.id, window, load, consolidator, options.consolidation_timeout_seconds, cache
        )

    def window_request(self, query: str | None, options: CheckedOptions) -> WindowRequest:
        recall = "conversation" if self.speaker else options.recall
        return WindowRequest(self.user, options.budget_chars, query, self._vectors(query), recall, self.now)

    def _vectors(self, query: str | None) -> Vectors | None:
        return self.embedding.of_query(query) if self.embedding and query and query.strip() else None

    def _consolidator(self, options: CheckedOptions) -> Consolidator:
        chosen = options.summary_model or self.summary_model
        if not (chosen or options.agent_model):
            return Extractive()

        from tembory_nodes.providers.models import connect  # A read with no model loads no HTTP client.

        objective = options.objective or options.system_prompt
        model, count = connect(chosen or options.agent_model), self.token_counter(is_summary=True).add
        return Summarizer(model, objective, is_reused=not chosen, count=count)
