"""What an expression can see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.plugins.node import Item


class OtherNodes(Protocol):
    """The output of earlier nodes. Both methods raise InvalidInput when they have no answer."""

    def items(self, node: str) -> Sequence[Item]: ...

    def paired(self, node: str, item: Item) -> Item:
        """The item of that node from which this input item descends."""


@dataclass(frozen=True)
class Upstream:
    """Earlier nodes' items by node name. An input item's `origins` holds its ancestor's index in each."""

    outputs: Mapping[str, Sequence[Item]] = field(default_factory=dict)

    def items(self, node: str) -> Sequence[Item]:
        if node not in self.outputs:
            raise InvalidInput(
                f"No node named '{node}' ran before this one. Check the name and the connections.",
                code="expression_failed",
            )
        return self.outputs[node]

    def paired(self, node: str, item: Item) -> Item:
        items = self.items(node)
        index = item.get("origins", {}).get(node, 0 if len(items) == 1 and "origins" not in item else None)
        if not isinstance(index, int) or not 0 <= index < len(items):
            raise InvalidInput(
                f"This item descends from no item of '{node}'. Connect that node before this one. "
                "An engine of your own must say where an item came from, in its `origins`.",
                code="expression_failed",
            )
        return items[index]


@dataclass(frozen=True)
class Scope:
    items: Sequence[Item]
    """The node's input."""
    index: int = 0
    nodes: OtherNodes = field(default_factory=Upstream)
    variables: Mapping[str, Any] = field(default_factory=dict)
    execution_id: str | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
