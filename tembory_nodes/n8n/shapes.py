"""Reading n8n's data, which is no public contract: any field may be missing or of another type."""

from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.values import at_path

Object = dict[str, Any]
Path = tuple[str | int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything in the value that is no object or list, each with its path."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def object_at(value: Any, *path: str | int) -> Object:
    found = at_path(value, *path)
    return found if isinstance(found, dict) else {}


def list_at(value: Any, *path: str | int) -> list[Any]:
    found = at_path(value, *path)
    return found if isinstance(found, list) else []


def objects_at(value: Any, *path: str | int) -> list[Object]:
    return [entry for entry in list_at(value, *path) if isinstance(entry, dict)]


def text_at(value: Any, *path: str | int) -> str | None:
    found = at_path(value, *path)
    return found if isinstance(found, str) else None


def index_at(value: Any, *path: str | int) -> int | None:
    found = at_path(value, *path)
    return found if type(found) is int and found >= 0 else None


def pairing(item: Any) -> Object:
    """An item's `pairedItem`, which is a number, an object or a list of objects."""
    paired = at_path(item, "pairedItem")
    if isinstance(paired, list):
        paired = paired[0] if len(paired) == 1 else None
    return {"item": paired} if isinstance(paired, int) else object_at(paired)


def by_input_item(items: list[Object]) -> dict[int, Object]:
    """The JSON of a node's output items, under the index of the input item that each came from."""
    indexes = (index_at(pairing(item), "item") for item in items)
    return {
        position if index is None else index: object_at(item, "json")
        for position, (index, item) in enumerate(zip(indexes, items, strict=True))
    }
