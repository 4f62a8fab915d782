"""Items as callers pass them, and as nodes hand them on."""

from collections.abc import Iterable, Mapping
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, NodeError
from tembory_nodes.plugins.node import Item, Output

_ITEM_KEYS = frozenset({"json", "binary", "pairedItem", "origins", "error", "index"})


def as_items(items: Any) -> list[Item]:
    """None is one empty item, and an object that is not `{"json": …}` is taken as an item's data."""
    if items is None or isinstance(items, Mapping):
        items = [items or {}]
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidInput('The items must be a list such as [{"json": {…}}].', code="invalid_item")
    return [_as_item(item, index) for index, item in enumerate(items)]


def _as_item(item: Any, index: int) -> Item:
    if isinstance(item, Mapping) and not ("json" in item and item.keys() <= _ITEM_KEYS):
        return {"json": dict(item)}
    if not isinstance(item, Mapping) or not isinstance(item["json"], Mapping):
        raise InvalidInput(f'Item {index} must be an object such as {{"json": {{…}}}}.', code="invalid_item")
    return dict(item)


def as_outputs(returned: Any, outlets: tuple[str, ...]) -> list[Output]:
    """What a node's `run` returned, checked against its outlets."""
    if returned is None:
        return []
    several = isinstance(returned, Iterable) and not isinstance(returned, dict | str | bytes)
    return [_as_output(entry, outlets) for entry in (returned if several else [returned])]


def _as_output(entry: Any, outlets: tuple[str, ...]) -> Output:
    output = entry if isinstance(entry, Output) else Output(entry, outlets[0])
    if not isinstance(output.json, dict):
        raise NodeError(
            f"`run` returned a {type(output.json).__name__}. It must be a plain method that returns a dict, "
            "an Output, several of those or None.",
            code="invalid_output",
        )
    if output.outlet not in outlets and output.error is None:
        raise NodeError(
            f"`run` used the outlet '{output.outlet}', but the node declares only: {', '.join(outlets)}.",
            code="invalid_output",
        )
    return output


def leaving(output: Output, source: Item, index: int) -> Item:
    item: Item = {"json": output.json, "pairedItem": {"item": index}}
    if binary := source.get("binary") if output.binary is None else output.binary:
        item["binary"] = binary
    return item
