"""A stored turn on its way into a context."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import as_text
from tembory_nodes.messages.fitting import USUAL_ID, free_id
from tembory_nodes.messages.turns import input_text
from tembory_nodes.store.types import StoredTurn

# Less the shape of the ids that are made here.
_USABLE_ID = re.compile(rf"(?!call_t\d+_\d+\Z){USUAL_ID.pattern}")
_SHORTEST_CUT = 24


class ShownTurn(NamedTuple):
    revision: int
    turn: Turn
    call_ids: list[str]
    partial: bool = False


def with_call_ids(turns: Iterable[StoredTurn]) -> list[ShownTurn]:
    """An id depends only on the turns before it, so a new turn never changes an old one's."""
    taken: set[str] = set()
    shown = []
    for stored in turns:
        ids = [
            free_id(call.id, taken, f"call_t{stored.revision}_{index}", _USABLE_ID)
            for index, call in enumerate(stored.turn.tools)
        ]
        shown.append(ShownTurn(stored.revision, stored.turn, ids))
    return shown


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    clipped = f"{text[:limit]}… [partial: {len(text):,} characters in all]"
    return clipped if len(clipped) < len(text) else text


def cut_to_fit(shown: ShownTurn, fits: Callable[[ShownTurn], bool], room: int) -> ShownTurn | None:
    """Shorten the longest texts, data before speech. Failing that, the earliest calls go with their results."""
    total = len(shown.call_ids)
    texts = [(as_text(call.arguments), as_text(call.result)) for call in shown.turn.tools]

    def cut(limit: int, kept: int) -> ShownTurn:
        start = total - kept
        calls = [_cut_call(shown.turn.tools[index], *texts[index], limit) for index in range(start, total)]
        left_out = f"\n[partial: {start} earlier tool calls are not shown]" if start else ""
        changes = {
            "input": clip(input_text(shown.turn), 4 * limit) + left_out,
            "output": clip(shown.turn.output, 4 * limit),
            "tools": calls,
            "attachments": [],
        }
        return ShownTurn(shown.revision, shown.turn.model_copy(update=changes), shown.call_ids[start:], True)

    kept = _largest(0, min(total, room // 10), lambda count: fits(cut(_SHORTEST_CUT, count)))
    if kept is None:
        return None
    limit = _largest(_SHORTEST_CUT, room, lambda chars: fits(cut(chars, kept)))
    return cut(limit or _SHORTEST_CUT, kept)


def _cut_call(call: ToolCall, arguments: str, result: str, limit: int) -> ToolCall:
    changes: dict[str, Any] = {"error": call.error and clip(call.error, limit)}
    if (clipped := clip(arguments, limit)) != arguments:
        changes["arguments"] = {"partial": clipped}
    if (clipped := clip(result, limit)) != result:
        changes["result"] = clipped
    return call.model_copy(update=changes)


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int | None:
    """A number that was seen to hold, and the largest one if holding is monotonic."""
    best = None
    while low <= high:
        middle = (low + high) // 2
        if holds(middle):
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best
