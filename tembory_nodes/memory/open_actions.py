"""Fits the unsettled actions into their share of the context, by cutting long arguments and dropping old actions."""

from collections.abc import Callable

from tembory_nodes.contract.context import ActionEntry
from tembory_nodes.memory.shown import FETCHED_CHARS, clip_again

# Arguments are cut to the first of these lengths at which every entry fits.
_ARGUMENT_CHARS = (FETCHED_CHARS, 300, 80)


def fitting(
    entries: list[ActionEntry], room: int, cost: Callable[[ActionEntry], int]
) -> dict[int, ActionEntry]:
    """The entries that fit into the room, by their index. Pass the newest first, since earlier entries win."""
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
