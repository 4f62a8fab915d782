"""What a function is told of the n8n node that it stands in for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SubNode:
    """A tool, model or memory node of an n8n agent, for one call or one item."""

    name: str
    type: str
    """With its package, such as `n8n-nodes-base.gmailTool`."""
    version: float
    parameters: dict[str, Any]
    """With every expression evaluated, `$fromAI` too. An export leaves out what has its default value."""
    credentials: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The host's credentials for this node, by their type in n8n."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """For a tool, what the model sent."""
    idempotency_key: str | None = None
    """For a tool, the guard's key of this call."""
