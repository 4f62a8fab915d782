"""The actions that are not settled, within a bound: the newest, with long arguments cut."""

from collections.abc import Callable

from tembory_nodes.contract.context import ActionEntry
from tembory_nodes.memory.shown import FETCHED_CHARS, clip_again

# Arguments are cut to the first of these that lets every entry in.
_ARGUMENT_CHARS = (FETCHED_CHARS, 300, 80)


def fitting(
    entries: list[ActionEntry], room: int, cost: Callable[[ActionEntry], int]
) -> dict[int, ActionEntry]:
    """Of entries that come newest first, those that fit, by their place."""
    for limit in _ARGUMENT_CHARS:
        chosen, used = {}, 0
        for place, entry in enumerate(entries):
            if used + (chars := cost(cut := _cut(entry, limit))) <= room:
                chosen[place] = cut
                used += chars
        if len(chosen) == len(entries):
            break
    return chosen


def _cut(entry: ActionEntry, limit: int) -> ActionEntry:
    if "arguments" not in entry or (arguments := clip_again(entry["arguments"], limit)) == entry["arguments"]:
        return entry
    return {**entry, "arguments": arguments, "partial": True}
