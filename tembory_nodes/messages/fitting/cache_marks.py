"""Anthropic caches a prompt only up to a mark. Ours stand where memory's stable prefix ends."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.contract.values import compact
from tembory_nodes.messages.fitting.formats import Format, live_start
from tembory_nodes.messages.parts import blocks_of
from tembory_nodes.messages.types import Item

_MOST_MARKS = 4
_SHORTEST_CACHED_CHARS = 2000  # No model caches fewer than 512 tokens.


def with_cache_marks(items: list[Item], format: Format, request: Mapping[str, Any]) -> list[Item]:
    """On the system message, and on the last reply before the current turn. A client's own marks come first."""
    replies = [at for at in range(live_start(items, format)) if format.role(items[at]) == "assistant"]
    places = replies[-1:]
    if items and format.role(items[0]) == "system":
        is_long = len(format.text(items[0])) + len(compact(request.get("tools"))) >= _SHORTEST_CACHED_CHARS
        places = [0, *places] if replies or is_long else places
    marked = list(items)
    for place in places:
        if len(_marks(request.get("tools"))) + len(_marks([*marked, request])) >= _MOST_MARKS:
            break
        blocks = format.blocks(items[place])
        if blocks_of(blocks[-1:], "text", "tool_use") and "cache_control" not in blocks[-1]:
            # A mark that lives longer must not follow one that lives shorter.
            mark = next(iter(_marks([*marked[place + 1 :], request])), {"type": "ephemeral"})
            marked[place] = items[place] | {"content": [*blocks[:-1], blocks[-1] | {"cache_control": mark}]}
    return marked


def _marks(holders: Any) -> list[Any]:
    """In their order, with those of the blocks inside."""
    found = []
    for holder in holders if isinstance(holders, list) else ():
        if isinstance(holder, Mapping):
            found += [*_marks(holder.get("content")), *filter(None, [holder.get("cache_control")])]
    return found
