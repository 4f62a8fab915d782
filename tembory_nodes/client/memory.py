"""One conversation's reads and writes, which `Conversation` and its open turns both go through."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from pydantic import Field

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ConsolidationMode, Context, EvidenceEntry, Format
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.guard.guard import Guard
from tembory_nodes.memory import evidence
from tembory_nodes.memory.consolidator import Consolidator, Extractive, Summarizer
from tembory_nodes.memory.facts import Facts
from tembory_nodes.memory.formats import layout_for
from tembory_nodes.memory.reading import Reading
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.embeddings import Embedding
from tembory_nodes.store import Store
from tembory_nodes.store.types import Budget, Draft, FactKind, Window


class ReadOptions(TypedDict, total=False):
    budget_chars: int | None
    """Caps the serialized payload. None means the project's budget."""
    objective: str | None
    """Opens the context, and tells a summary model what matters."""
    consolidation: ConsolidationMode
    consolidation_timeout_seconds: float
    summary_model: Any
    """A preset, by name or inline."""
    agent_model: Any
    """The agent's own preset, which summarizes if there is no summary model."""
    system_prompt: str | None
    """The agent's own. It stands in for the objective in a consolidation, and is not in the payload."""


class CheckedOptions(Model):
    budget_chars: Budget | None = None
    objective: str | None = None
    consolidation: ConsolidationMode = "threshold"
    consolidation_timeout_seconds: float = Field(default=60, gt=0, le=86_400)
    summary_model: Any = None
    agent_model: Any = None
    system_prompt: str | None = None


_NO_OPTIONS = CheckedOptions.trusted({})


@dataclass(frozen=True, repr=False)
class Memory:
    store: Store
    settings: Settings
    embedding: Embedding | None
    summary_model: Any
    id: str
    user: str | None

    @property
    def guard(self) -> Guard:
        return Guard(self.store, self.settings, self.id, self.user)

    def facts(self, kind: FactKind) -> Facts:
        return Facts(self.store, self.settings.project, self.id, self.user, kind)

    def redacted(self, turn: Turn) -> Turn:
        """The turn as it may be stored."""
        if turn.user is None and self.user is not None:
            turn = turn.model_copy(update={"user": self.user})
        return registry().redact(turn)

    def write(
        self,
        turn: Turn,
        key: str,
        expected_revision: int | None = None,
        token: str | None = None,
        remains: Draft | None = None,
    ) -> Receipt:
        turn = self.redacted(turn)
        vectors = self.embedding.of_turns([turn])[0] if self.embedding else None
        with changing(self.settings.project):
            return self.store.write(self.id, turn, key, expected_revision, token, vectors, remains)

    def read(self, query: str | None, format: Format = "openai", **options: Any) -> Context[Any]:
        layout = layout_for(format)
        checked = CheckedOptions.parse(options, "option of read") if options else _NO_OPTIONS
        if not isinstance(query, str | None):
            raise InvalidInput(f"The query must be text, not a {type(query).__name__}.")
        return self.reading(query, checked).context(layout, checked.consolidation, query, checked.objective)

    def search(self, query: str, limit: int = 5) -> list[EvidenceEntry]:
        return evidence.best_matches(self._loader(query, evidence.search_budget(limit))(), query, limit)

    def reading(self, query: str | None, options: CheckedOptions, extractive: bool = False) -> Reading:
        consolidator = Extractive() if extractive else self._consolidator(options)
        load = self._loader(query, options.budget_chars)
        return Reading(self.store, self.id, load, consolidator, options.consolidation_timeout_seconds)

    def _loader(self, query: str | None, budget_chars: int | None) -> Callable[[], Window]:
        vectors = self.embedding.of_query(query) if self.embedding and query and query.strip() else None
        return lambda: self.store.load(self.id, self.user, budget_chars, query, vectors)

    def _consolidator(self, options: CheckedOptions) -> Consolidator:
        chosen = options.summary_model or self.summary_model
        if not (chosen or options.agent_model):
            return Extractive()

        from tembory_nodes.providers.models import connect  # A read with no model loads no HTTP client.

        objective = options.objective or options.system_prompt
        return Summarizer(connect(chosen or options.agent_model), objective, is_reused=not chosen)
