"""The options of a read, and the consolidator that they choose."""

from typing import Any, TypedDict

from pydantic import Field

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ConsolidationMode
from tembory_nodes.memory.consolidator import Consolidator
from tembory_nodes.memory.extractive import Extractive
from tembory_nodes.memory.summarizer import Summarizer
from tembory_nodes.store.types import Budget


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


def consolidator_for(options: CheckedOptions, default_model: Any, extractive: bool) -> Consolidator:
    chosen = options.summary_model or default_model
    if extractive or not (chosen or options.agent_model):
        return Extractive()

    from tembory_nodes.providers.models import connect  # A read with no model loads no HTTP client.

    objective = options.objective or options.system_prompt
    return Summarizer(connect(chosen or options.agent_model), objective, is_reused=not chosen)
