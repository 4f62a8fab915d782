"""Cutting a JSON value down to a size. It keeps its shape where it can, and every cut is marked."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import islice
from math import log
from typing import Any

from tembory_nodes.contract.values import as_text, compact

# Texts up to this length are never cut. They are often ids, which are useless unless whole.
_WHOLE_CHARS = 80
# Each try encodes megabytes, so lengths are tried in steps of a tenth.
_STEP = 1.1


def json_bytes(value: Any) -> int:
    return len(compact(value).encode(errors="surrogatepass"))


def cut_to_bytes(value: Any, limit: int) -> Any:
    """The value itself if its JSON takes at most `limit` bytes, or else as much of it as does."""
    if json_bytes(value) <= limit:
        return value
    if length := longest(lambda length: json_bytes(_shortened(value, length)) <= limit, limit):
        return _shortened(value, length)
    text = as_text(value)
    if length := longest(lambda length: json_bytes(_start_of(text, length)) <= limit, limit):
        return _start_of(text, length)
    return "…" if limit >= json_bytes("…") else ""


def _shortened(value: Any, length: int) -> Any:
    """The value with at most `length` characters in each text, and as many entries in each list and object."""
    if isinstance(value, str):
        return _start_of(value, max(length, _WHOLE_CHARS))
    if isinstance(value, list):
        items = [_shortened(item, length) for item in value[:length]]
        return [*items, _mark(len(value) - length, "items")] if len(value) > length else items
    if isinstance(value, dict):
        fields = {key: _shortened(item, length) for key, item in islice(value.items(), length)}
        return fields | {"…": _mark(len(value) - length, "fields")} if len(value) > length else fields
    return value


def longest(fits: Callable[[int], bool], most: int) -> int:
    """About the greatest length up to `most` that fits, or 0 if none does."""
    lengths = sorted({int(_STEP**power) for power in range(int(log(max(most, 1), _STEP)) + 1)})
    fitting = bisect_left(lengths, True, key=lambda length: not fits(length))
    return lengths[fitting - 1] if fitting else 0


def _start_of(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return min(text, text[:length] + _mark(len(text) - length, "characters"), key=len)


def _mark(count: int, unit: str) -> str:
    return f"[… {count:,} more {unit} cut: too large to store]"
