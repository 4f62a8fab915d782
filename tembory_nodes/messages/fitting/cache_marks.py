"""Anthropic caches a prompt only up to a mark. We put ours where the stable part of the context ends."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.contract.values import compact
from tembory_nodes.messages.fitting.formats import Format, current_turn_start
from tembory_nodes.messages.parts import blocks_of, without
from tembory_nodes.messages.types import Item

_MOST_MARKS = 4
_SHORTEST_CACHED_CHARS = 2000  # No model caches fewer than 512 tokens.


def without_surplus_marks(items: list[Item], format: Format, request: Mapping[str, Any]) -> list[Item]:
    """Remove the oldest marks beyond the limit.

    They pile up because a client marks each new round, and the proxy keeps each round as it came.
    """
    surplus, kept = _count(items, request) - _MOST_MARKS, list(items)
    for place, item in enumerate(items):
        if surplus > 0 and format.role(item) != "system":
            kept[place], surplus = _unmarked(item), surplus - len(_marks([item]))
    return kept


def with_prompt_marked(items: list[Item], format: Format, request: Mapping[str, Any]) -> list[Item]:
    """Mark the system prompt before memory's is joined to it, so that a new summary leaves the prompt cached."""
    if not items or format.role(items[0]) != "system":
        return items
    is_long = len(format.text(items[0])) + len(compact(request.get("tools"))) >= _SHORTEST_CACHED_CHARS
    return _marked(items, 0, format, request) if is_long or _replies(items, format) else items


def with_last_reply_marked(items: list[Item], format: Format, request: Mapping[str, Any]) -> list[Item]:
    replies = _replies(items, format)
    return _marked(items, replies[-1], format, request) if replies else items


def _replies(items: list[Item], format: Format) -> list[int]:
    """The positions of the assistant's messages before the current turn."""
    return [at for at in range(current_turn_start(items, format)) if format.role(items[at]) == "assistant"]


def _marked(items: list[Item], place: int, format: Format, request: Mapping[str, Any]) -> list[Item]:
    """Mark the item at `place`, unless the client's own marks leave no room."""
    blocks = format.blocks(items[place])
    has_room = _count(items, request) < _MOST_MARKS
    if not (has_room and blocks_of(blocks[-1:], "text", "tool_use")) or blocks[-1].get("cache_control"):
        return items
    # A mark that lives longer must not follow one that lives shorter.
    mark = next(iter(_marks([*items[place + 1 :], request])), {"type": "ephemeral"})
    marked = items[place] | {"content": [*blocks[:-1], blocks[-1] | {"cache_control": mark}]}
    return [*items[:place], marked, *items[place + 1 :]]


def _unmarked(holder: Any) -> Any:
    if not _marks([holder]):
        return holder
    inner = holder.get("content")
    blocks = {"content": list(map(_unmarked, inner))} if isinstance(inner, list) else {}
    return without(holder, "cache_control") | blocks


def _count(items: list[Item], request: Mapping[str, Any]) -> int:
    return len(_marks(request.get("tools"))) + len(_marks([*items, request]))


def _marks(holders: Any) -> list[Any]:
    """The marks of these items and of the blocks inside them, in order."""
    found = []
    for holder in holders if isinstance(holders, list) else ():
        if isinstance(holder, Mapping):
            found += [*_marks(holder.get("content")), *filter(None, [holder.get("cache_control")])]
    return found
