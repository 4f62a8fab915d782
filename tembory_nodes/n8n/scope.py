"""What an expression can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum
from typing import Any, Protocol

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.plugins.node import Item


class _Undefined(Enum):
    """An enum, so that UNDEFINED keeps its identity when it is copied or pickled."""

    UNDEFINED = "undefined"

    def __bool__(self) -> bool:
        return False


UNDEFINED: Any = _Undefined.UNDEFINED
"""JavaScript's undefined, where it must be told from null."""


def defined(value: Any) -> Any:
    """The value without UNDEFINED. As in JSON, such a field is left out, and such an element becomes None."""
    if isinstance(value, dict):
        return {key: defined(child) for key, child in value.items() if child is not UNDEFINED}
    if isinstance(value, list):
        return list(map(defined, value))
    return None if value is UNDEFINED else value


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
    like_n8n: bool = False
    """Whether to follow n8n where our own nodes differ. For example, reading from a missing value then gives
    UNDEFINED and no error, and values become text as in JavaScript.
    """
    timezone: str = "UTC"
    workflow: Mapping[str, Any] = field(default_factory=dict)
    """What `$workflow` gives: `id`, `name` and `active`."""
    from_ai: Mapping[str, Any] | None = None
    """In a tool, the model's arguments, which `$fromAI` gives."""
    merges_arguments: bool = False
    """Whether a tool also finds the model's arguments in `$json`, over the item's fields, as under Agent 3."""

    def called_with(self, arguments: Mapping[str, Any]) -> "Scope":
        items = self.items
        if self.merges_arguments and items:
            items = list(items)
            items[self.index] = {**items[self.index], "json": {**items[self.index]["json"], **arguments}}
        return replace(self, items=items, from_ai=arguments)

    def select(self, node: str | None, selector: str) -> Any:
        """The `item`, `first`, `last` or `all` of a node's output, or with no node of the input.

        `beside` is what `$node` gives, which in n8n is the item at the same position.
        """
        if node is not None and selector == "beside":
            if self.like_n8n and self.index < len(items := self.nodes.items(node)):
                return items[self.index]
            selector = "item"
        if selector == "item":
            item = self.items[self.index] if self.items else {"json": {}}
            return item if node is None else self.nodes.paired(node, item)
        items = self.items if node is None else self.nodes.items(node)
        if selector == "all":
            return list(items)
        return items[0 if selector == "first" else -1] if items else UNDEFINED

    def model_arguments(self) -> Mapping[str, Any]:
        if self.from_ai is None:
            raise InvalidInput(
                "`$fromAI` gives a value only in a tool that a model calls. Read the item with `$json` here.",
                code="expression_failed",
            )
        return self.from_ai
