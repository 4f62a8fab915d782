"""The interface that each built-in type of tool node implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.n8n.expressions import Scope
from tembory_nodes.n8n.workflow import WorkflowNode


@dataclass(frozen=True)
class NodeCall:
    """One call of a tool node by the model."""

    node: WorkflowNode
    arguments: Mapping[str, Any]
    """The model's arguments, with defaults filled in. Under Agent 3 they may not fit the schema."""
    scope: Scope
    """The agent's item, with those arguments as `from_ai`."""
    credentials: Mapping[str, Any] = field(repr=False)
    """The host's value for each type that `ToolType.credentials` named."""
    idempotency_key: str
    allowed_hosts: Collection[str] | None = None


class ToolType(ABC):
    @abstractmethod
    def run(self, call: NodeCall) -> str | list[Any]:
        """A text, or the JSON of each output item.

        The guard judges what is raised: ToolFailed if the tool certainly had no effect.
        """

    def credentials(self, node: WorkflowNode) -> list[str]:
        """The types of credential that this node needs, such as `httpHeaderAuth`."""
        return []

    def check_credentials(self, node: WorkflowNode, credentials: Mapping[str, Any]) -> None:
        """Raise InvalidInput if a credential has the wrong shape. `credentials` holds the host's values by
        type.
        """
        return None

    def lack(self, node: WorkflowNode) -> Lack | None:
        """Why this node can't run here, or None if it can."""
        return None

    def needs_javascript(self, node: WorkflowNode) -> bool:
        """Whether the node needs JavaScript for anything other than its expressions."""
        return False
