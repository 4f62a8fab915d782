"""Cuts a turn that is too large to store. A turn with tool calls records what was done, so it must not be lost."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from tembory_nodes.contract.cutting import cut_to_bytes, json_bytes, longest
from tembory_nodes.contract.errors import LimitExceeded
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import check_depth, compact
from tembory_nodes.store.packing import pack_turn

Result = TypeVar("Result")

_LEAST_VALUE_BYTES = 120  # Enough for an id, or for a few words and the mark of the cut.
_UNBOUNDED = (
    "input", "output", "metadata", "name", "id", "arguments", "result", "error", "provider_fields", "text",
)  # fmt: skip


def store_whole_or_cut(
    store: Callable[[Turn], Result], turn: Turn, limits: Settings, redact: Callable[[Turn], Turn]
) -> Result:
    """Store the turn, cut if need be. It is redacted first, since a redactor would not recognize half a secret."""
    if not turn.tools:
        return store(turn)
    room = limits.max_turn_bytes
    fitted = turn if stored_bytes(turn) <= room else cut_turn(redact(turn), room, limits.max_json_depth)
    while True:
        try:
            return store(fitted)
        except LimitExceeded as excess:
            # A gateway has limits of its own, and counts vectors and drafts too.
            if excess.facts.get("limit") == "max_turn_bytes":
                room = min(room, stored_bytes(fitted)) // 2
            if (smaller := cut_turn(redact(turn), room, limits.max_json_depth)) == fitted or not room:
                raise
            fitted = smaller


def stored_bytes(turn: Turn) -> int:
    return json_bytes(pack_turn(turn))


def cut_turn(turn: Turn, limit: int, depth: int) -> Turn:
    """Cut the largest values to the same size. If that is not enough, drop the earliest calls."""
    turn = _with_values(turn, partial(_flattened, depth=depth))
    sizes = [json_bytes(fields[name]) for fields, name in _places(turn.to_json())]
    room, share, cut = limit, limit, turn
    while (size := stored_bytes(cut)) > limit and share > _LEAST_VALUE_BYTES:
        if cut is not turn:  # Field names and escapes take room too.
            room = room * limit // size * 19 // 20
        share = max(_share(sizes, room), _LEAST_VALUE_BYTES)
        cut = _with_values(turn, partial(cut_to_bytes, limit=share))
    if size <= limit:
        return cut
    kept = longest(lambda count: stored_bytes(_last_calls(cut, count)) <= limit, len(cut.tools))
    return _last_calls(cut, kept)


def _share(sizes: list[int], room: int) -> int:
    """The largest size that each value may keep, if all of them are to fit the room."""
    return longest(lambda share: sum(min(size, share) for size in sizes) <= room, room)


def _last_calls(turn: Turn, count: int) -> Turn:
    dropped = len(turn.tools) - count
    return turn.model_copy(
        update={"tools": turn.tools[dropped:], "metadata": turn.metadata | {"cut_tool_calls": dropped}}
    )


def _flattened(value: Any, depth: int) -> Any:
    try:
        check_depth(value, depth)
    except LimitExceeded:
        return compact(value)
    return value


def _with_values(turn: Turn, change: Callable[[Any], Any]) -> Turn:
    whole = turn.to_json()
    for fields, name in _places(whole):
        value = change(fields[name])
        must_be_object = name in ("metadata", "provider_fields") and not isinstance(value, dict)
        fields[name] = {"…": value} if must_be_object else value
    return Turn.parse(whole)


def _places(turn: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for fields in (turn, *turn["tools"], *turn["attachments"]):
        yield from ((fields, name) for name in _UNBOUNDED if fields.get(name))
