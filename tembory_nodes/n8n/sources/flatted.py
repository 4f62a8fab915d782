"""The flatted format of n8n's database and editor: a table in which a string is the index of an entry."""

from typing import Any

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.settings import MIB, Settings
from tembory_nodes.n8n.frames.shapes import text_at
from tembory_nodes.n8n.sources.cursor import too_deep

# An item that passes through many nodes is shared that many times. Only a bomb grows faster than this.
_MAX_GROWTH = 500


def is_flatted_root(entry: Any) -> bool:
    return text_at(entry, "resultData") is not None


def unflatten(table: list[Any], settings: Settings) -> Any:
    """Shared entries stay shared. An entry that contains itself, as errors do, reads "[Circular]" there."""
    return _Table(table, settings).build(0, 0)[0]


class _Table:
    def __init__(self, entries: list[Any], settings: Settings) -> None:
        self._entries = entries
        self._settings = settings
        self._built: dict[int, tuple[Any, int, int]] = {}
        flat_size = sum(len(entry) + 1 if isinstance(entry, str | list | dict) else 1 for entry in entries)
        self._max_size = min(settings.max_recording_bytes, MIB + _MAX_GROWTH * flat_size)

    def build(self, index: int, depth: int) -> tuple[Any, int, int]:
        """The entry's value, its size when written out, and its height."""
        entry = self._entries[index]
        if not isinstance(entry, dict | list):
            return entry, len(entry) + 1 if isinstance(entry, str) else 1, 0
        if index in self._built:
            return self._built[index]
        if depth >= self._settings.max_json_depth:
            raise too_deep(self._settings)
        self._built[index] = ("[Circular]", 1, 0)
        values, size, height = [], sum(map(len, entry)) + 1 if isinstance(entry, dict) else 1, 1
        for child in entry.values() if isinstance(entry, dict) else entry:
            value, child_size, child_height = (
                self.build(self._index(child), depth + 1)
                if isinstance(child, str | list | dict)
                else (child, 1, 0)
            )
            values.append(value)
            size, height = size + child_size, max(height, child_height + 1)
        self._check(size, depth + height)
        self._built[index] = (
            dict(zip(entry, values, strict=True)) if isinstance(entry, dict) else values,
            size,
            height,
        )
        return self._built[index]

    def _index(self, reference: Any) -> int:
        valid = isinstance(reference, str) and reference.isdecimal() and len(reference) < 12
        if not valid or int(reference) >= len(self._entries):
            raise InvalidInput(
                "The flatted data refers to an entry that is missing. Export the whole column again.",
                code="bad_recording",
            )
        return int(reference)

    def _check(self, size: int, depth: int) -> None:
        if depth > self._settings.max_json_depth:
            raise too_deep(self._settings)
        if size > self._max_size:
            raise LimitExceeded(
                f"The flatted data would unfold to more than {self._max_size:,} characters "
                f"({_MAX_GROWTH} times its size, or max_recording_bytes). Export it through the API.",
                limit="max_recording_bytes",
            )
