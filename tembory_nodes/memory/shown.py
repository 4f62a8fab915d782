"""Prepares stored turns and guarded actions for a context, and cuts them to fit."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.context import ActionEntry
from tembory_nodes.contract.turns import Attachment, ToolCall, Turn, turn_id
from tembory_nodes.contract.values import as_text, in_zone, sendable
from tembory_nodes.memory import clock
from tembory_nodes.messages.fitting import USUAL_ID, free_id
from tembory_nodes.messages.replies import without_thoughts
from tembory_nodes.store.search.passages import speaker_of
from tembory_nodes.store.types import StoredTurn

# An id in the shape of `spare_call_id` is not usable, since it could collide with one made here.
_USABLE_ID = re.compile(rf"(?!call_t\d+_\d+\Z){USUAL_ID.pattern}")
_SHORTEST_CUT = 24
_DETAIL_CHARS = 300
_REASON_CHARS = 500
_MOST_WAITING = 5
_NAME_CHARS = 80
FETCHED_CHARS = 1000
"""For a read, the store cuts an action's values to this length, in the same way as `clip`."""
_CLIPPED = re.compile(r"… \[partial: [\d,]{1,13} characters in all\]\Z")

# The ways to match a turn's call with an action in the ledger, from the surest to the weakest.
_MATCHERS: tuple[Callable[[ToolCall, Action], bool], ...] = (
    lambda call, action: _is_same(call.arguments, action.arguments) and _is_same(call.result, action.result),
    lambda call, action: (
        _is_same(call.arguments, action.arguments) and (call.error is None) == (action.status == "succeeded")
    ),
    lambda call, action: (
        bool(call.result) and isinstance(call.result, dict) and _is_same(call.result, action.result)
    ),
)


class ShownTurn(NamedTuple):
    revision: int
    turn: Turn
    call_ids: list[str]
    at: datetime
    """The turn's time, in the project's zone."""
    is_after_a_pause: bool
    speaker: str | None
    is_in_group: bool = False
    partial: bool = False
    hidden_calls: int = 0


def spare_call_id(revision: int, index: int) -> str:
    """Stands in for an id that is missing, that repeats, or that a provider would refuse."""
    return f"call_t{revision}_{index}"


def shown_turns(
    turns: Iterable[StoredTurn], zone: tzinfo = UTC, is_group: bool = False, after: Sequence[ShownTurn] = ()
) -> list[ShownTurn]:
    """Each shown turn depends only on those before it, so a new turn never changes how an old one looks."""
    taken = {id for earlier in after for id in earlier.call_ids}
    shown = list(after)
    for stored in turns:
        turn = _without_reasoning(stored.turn)
        ids = [
            free_id(call.id, taken, spare_call_id(stored.revision, index), _USABLE_ID)
            for index, call in enumerate(turn.tools)
        ]
        assert turn.at is not None  # The store fills it in.
        at = in_zone(turn.at, zone)
        has_paused = bool(shown) and clock.is_after_a_pause(at, shown[-1].at)
        # An assistant's or colleague's message shows no time, so its pause carries over to the next turn.
        if shown and shown[-1].turn.role in ("assistant", "staff"):
            has_paused |= shown[-1].is_after_a_pause
        speaker = speaker_of(turn) if is_group and turn.role in (None, "user") else None
        shown.append(ShownTurn(stored.revision, turn, ids, at, has_paused, speaker, is_group))
    return shown[len(after) :]


def _without_reasoning(turn: Turn) -> Turn:
    """A program that calls its model itself may have stored the raw reply."""
    answer = turn.output if turn.role == "staff" else without_thoughts(turn.output)
    return turn if answer == turn.output else turn.model_copy(update={"output": answer})


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    clipped = f"{text[:limit]}… [partial: {len(text):,} characters in all]"
    return clipped if len(clipped) < len(text) else text


def clip_again(text: str, limit: int) -> str:
    """`clip` for a text that may already be clipped. The mark keeps the original length."""
    if mark := _CLIPPED.search(text, max(0, len(text) - 50)):
        return text[: min(limit, mark.start())] + mark[0]
    return clip(text, limit)


def _is_same(value: Any, fetched: Any) -> bool:
    return bool(value == fetched) or (
        isinstance(fetched, str)
        and len(fetched) > FETCHED_CHARS
        and clip(as_text(value), FETCHED_CHARS) == fetched
    )


def cut_to_fit(
    shown: ShownTurn, render: Callable[[ShownTurn], tuple[Any, int]], room: int
) -> ShownTurn | None:
    """Shorten the longest texts, tool data more than messages. If that is not enough, drop the earliest calls."""
    total = len(shown.call_ids)
    texts = [(as_text(call.arguments), as_text(call.result)) for call in shown.turn.tools]

    def cut(limit: int, kept: int) -> ShownTurn:
        start = total - kept
        calls = [_cut_call(shown.turn.tools[index], *texts[index], limit) for index in range(start, total)]
        documents = shown.turn.attachments[: limit // _SHORTEST_CUT]
        changes = {
            "input": clip(shown.turn.input, 4 * limit),
            "output": clip(shown.turn.output, 4 * limit),
            "tools": calls,
            "attachments": [_cut_document(each, 4 * limit // len(documents)) for each in documents],
        }
        return shown._replace(
            turn=shown.turn.model_copy(update=changes),
            call_ids=shown.call_ids[start:],
            partial=True,
            hidden_calls=start,
        )

    kept = _largest(0, min(total, room // 10), lambda count: render(cut(_SHORTEST_CUT, count))[1] <= room)
    if kept is None:
        return None
    limit = _largest(_SHORTEST_CUT, room, lambda chars: render(cut(chars, kept))[1] <= room)
    return cut(limit or _SHORTEST_CUT, kept)


def _cut_document(document: Attachment, limit: int) -> Attachment:
    name, text = clip(document.name, _NAME_CHARS), clip(document.text or "", limit)
    return Attachment.trusted({"name": name, "text": text})


def _cut_call(call: ToolCall, arguments: str, result: str, limit: int) -> ToolCall:
    changes: dict[str, Any] = {
        "name": clip(call.name, _NAME_CHARS),
        "error": call.error and clip(call.error, limit),
    }
    if (clipped := clip(arguments, limit)) != arguments:
        changes["arguments"] = {"partial": clipped}
    if (clipped := clip(result, limit)) != result:
        changes["result"] = clipped
    return call.model_copy(update=changes)


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int | None:
    """Bisect for the largest number that `holds`. Even if `holds` is not monotonic, the result satisfies it."""
    falling = range(high, low - 1, -1)
    index = bisect_left(falling, True, key=holds)
    return falling[index] if index < len(falling) else None


def holders(actions: list[Action], turns: Iterable[ShownTurn]) -> dict[str, int]:
    """Map each action's id to the revision of the shown turn that holds it. A call matches at most one action."""
    # The turn of a denied action only says that it waits for approval.
    actions = [action for action in actions if action.status != "denied"]
    tools = {action.tool for action in actions}
    calls = [(shown.revision, call) for shown in turns for call in shown.turn.tools if call.name in tools]
    # A call that was stored without an outcome does not show the outcome that the ledger learned later.
    calls = [
        (revision, call) for revision, call in reversed(calls) if call.has_result or call.error is not None
    ]
    held: dict[str, int] = {}
    for is_same in _MATCHERS:
        for action in actions:
            for index, (revision, call) in enumerate(calls if action.id not in held else ()):
                if call.name == action.tool and is_same(call, action):
                    held[action.id] = revision
                    del calls[index]
                    break
    return held


def action_entry(action: Action, revision: int | None = None) -> ActionEntry:
    at = clock.with_zone(in_zone(action.settled_at or action.at, UTC))
    entry: ActionEntry = {"tool": clip(action.tool, _NAME_CHARS), "status": action.status, "at": at}
    if revision is not None:
        entry["turn"] = turn_id(revision)
        return entry
    arguments, result = sendable(as_text(action.arguments)), sendable(as_text(action.result))
    limit = _DETAIL_CHARS if action.status in ("succeeded", "denied") else FETCHED_CHARS
    entry["arguments"] = clip_again(arguments, limit)
    if action.status == "succeeded":
        entry["result"] = clip_again(result, _DETAIL_CHARS)
    elif action.status == "denied" and action.reason:
        entry["reason"] = clip(action.reason, _REASON_CHARS)
    if any(map(_CLIPPED.search, (entry["arguments"], entry.get("result", ""), entry.get("reason", "")))):
        entry["partial"] = True
    return entry


def least_chars(action: Action) -> int:
    """A lower bound for the size of this action's entry in any format. It is far cheaper than making the entry."""
    result = min(len(as_text(action.result)), _DETAIL_CHARS) if action.status == "succeeded" else 0
    return len("- with : done (2000-01-01 00:00)") + result


def with_shorter_reasons(entry: ActionEntry) -> Iterator[ActionEntry]:
    """Yield the entry, then versions with a shorter reason. That an action was denied matters more than why."""
    yield entry
    for limit in (150, _SHORTEST_CUT) if "reason" in entry else ():
        yield {**entry, "reason": clip_again(entry["reason"], limit), "partial": True}


def waiting_entries(paused: Turn) -> list[ActionEntry]:
    """The calls that a suspended turn waits to make, as entries for the contexts of other turns."""
    waiting = [call for call in paused.tools if not call.has_result and call.error is None]
    return [
        {
            "tool": clip(sendable(call.name), _NAME_CHARS),
            "status": "needs_approval",
            "at": clock.with_zone(datetime.now(UTC)),
            "arguments": _detail(call.arguments),
            "input": _detail(paused.input),
        }
        for call in waiting[:_MOST_WAITING]
    ]


def still_waiting(paused: list[ActionEntry], done: list[Action]) -> list[ActionEntry]:
    """Leave out the waiting calls that a later turn has made meanwhile."""
    made = [action_entry(action) for action in done if action.status == "succeeded"] if paused else []
    return [
        entry
        for entry in paused
        if not any(
            (other["tool"], other["arguments"]) == (entry["tool"], entry["arguments"])
            and other["at"] >= entry["at"]
            for other in made
        )
    ]


def _detail(value: object) -> str:
    return clip(sendable(as_text(value)), _DETAIL_CHARS)
