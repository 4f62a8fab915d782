"""Guarded actions as a context shows them: only what the shown turns don't already say."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.context import ActionEntry
from tembory_nodes.contract.turns import ToolCall, Turn, turn_id
from tembory_nodes.contract.values import as_text, sendable
from tembory_nodes.memory.shown import ShownTurn, clip

_DETAIL_CHARS = 300
_MOST_WAITING = 5
_ESSENTIAL = ("unknown", "needs_approval")

# From the surest sign that a call is that action to the weakest.
_SIGNS: tuple[Callable[[ToolCall, Action], bool], ...] = (
    lambda call, action: call.arguments == action.arguments and call.result == action.result,
    lambda call, action: (
        call.arguments == action.arguments and (call.error is None) == (action.status == "succeeded")
    ),
    lambda call, action: (
        bool(action.result) and isinstance(action.result, dict) and call.result == action.result
    ),
)


def holders(actions: list[Action], turns: Iterable[ShownTurn]) -> dict[str, int]:
    """The revision of the shown turn that holds each action. One call stands for one action."""
    tools = {action.tool for action in actions}
    calls = [(shown.revision, call) for shown in turns for call in shown.turn.tools if call.name in tools]
    calls.reverse()
    held: dict[str, int] = {}
    for is_same in _SIGNS:
        for action in actions:
            for index, (revision, call) in enumerate(calls if action.id not in held else ()):
                if call.name == action.tool and is_same(call, action):
                    held[action.id] = revision
                    del calls[index]
                    break
    return held


def action_entry(action: Action, revision: int | None = None) -> ActionEntry:
    at = f"{action.settled_at or action.at:%Y-%m-%d %H:%M} UTC"
    entry: ActionEntry = {"tool": action.tool, "status": action.status, "at": at}
    if revision is not None:
        entry["turn"] = turn_id(revision)
        return entry
    arguments, result = sendable(as_text(action.arguments)), sendable(as_text(action.result))
    entry["arguments"] = arguments if action.status in _ESSENTIAL else clip(arguments, _DETAIL_CHARS)
    if action.status == "succeeded":
        entry["result"] = clip(result, _DETAIL_CHARS)
    if (entry["arguments"], entry.get("result", result)) != (arguments, result):
        entry["partial"] = True
    return entry


def waiting_entries(paused: Turn) -> list[ActionEntry]:
    """The calls that a turn waits to make, as the contexts of other turns show them meanwhile."""
    waiting = [call for call in paused.tools if not call.has_result and call.error is None]
    return [
        {
            "tool": _detail(call.name),
            "status": "needs_approval",
            "at": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "arguments": _detail(call.arguments),
            "input": _detail(paused.input),
        }
        for call in waiting[:_MOST_WAITING]
    ]


def still_waiting(paused: list[ActionEntry], done: list[Action]) -> list[ActionEntry]:
    """A later turn may have made the call in the paused one's place."""
    made = [action_entry(action) for action in done] if paused else []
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
