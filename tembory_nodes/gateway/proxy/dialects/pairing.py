"""Which call a result answers, in a history that may have no ids.

The proxy gives every call an id, but many of Gemini's clients drop it. Their calls and results get a stand-in, and
are then known by the tool, the arguments and the order.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from tembory_nodes.contract.values import as_text, at_path
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.types import Call, Message

OWN_ID = re.compile(r"call_[0-9a-f]{24}")
"""Matches the ids that the proxy makes up."""
_STAND_IN = "\0no id "


def has_no_id(call_id: str) -> bool:
    return call_id.startswith(_STAND_IN)


def paired(messages: list[Message], tool_of: Callable[[Message], Any]) -> list[Message]:
    """Fills in the ids. A result with none answers the first unanswered call of its tool in the reply before it."""
    waiting: defaultdict[str, deque[Call]] = defaultdict(deque)
    for place, message in enumerate(messages):
        if message.role != "tool":
            waiting.clear()
        for number, call in enumerate(message.calls):
            call.id = call.id or _id_in_arguments(call) or f"{_STAND_IN}{place}.{number}"
            waiting[call.name].append(call)
        if message.role == "tool" and not message.call_id:
            calls = waiting[as_text(tool_of(message))]
            message.call_id = calls.popleft().id if calls else f"{_STAND_IN}{place}"
    return messages


def _id_in_arguments(call: Call) -> str | None:
    """n8n's Agent 3 keeps a call's id among its arguments."""
    found = at_path(call.arguments, "id")
    return found if isinstance(found, str) and OWN_ID.fullmatch(found) else None


def matched(seen: Sequence[Call], sent: Sequence[Call]) -> dict[str, Call]:
    """For each id of a call that was sent, the call without an id in the client's history that is the same.

    Equal calls are matched in their order, so a request that is sent again answers no later round.
    """
    found: dict[str, Call] = {}
    left = list(seen)
    tests: tuple[Callable[[Call, Call], bool], ...] = (_is_marked_as, _is_equal, _is_reworded)
    for is_same in tests:
        for call in (call for call in sent if call.id not in found):
            if twin := next((one for one in left if one.name == call.name and is_same(one, call)), None):
                found[call.id] = twin
                left.remove(twin)
    return found


def _is_marked_as(seen: Call, sent: Call) -> bool:
    return bool(at_path(seen.arguments, "id") == sent.id)


def _is_equal(seen: Call, sent: Call) -> bool:
    return bool(seen.arguments == sent.arguments)


def _is_reworded(seen: Call, sent: Call) -> bool:
    """A client may add an `id` or a default, drop what it doesn't know, or convert a number."""
    arguments = without(seen.arguments, "id") if isinstance(seen.arguments, dict) else seen.arguments
    return _agrees(arguments, sent.arguments)


def _agrees(seen: Any, sent: Any) -> bool:
    if isinstance(seen, dict) and isinstance(sent, dict):
        return all(_agrees(seen[name], sent[name]) for name in seen.keys() & sent.keys())
    if isinstance(seen, list) and isinstance(sent, list):
        return len(seen) == len(sent) and all(map(_agrees, seen, sent))
    return bool(seen == sent) or as_text(seen) == as_text(sent)
