"""Gathers what the pages show. Nothing here changes a conversation."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import Action, ActionStatus
from tembory_nodes.contract.context import Context, Format
from tembory_nodes.contract.errors import BudgetExceeded
from tembory_nodes.contract.values import as_text
from tembory_nodes.store.types import ConversationInfo, Fact, StoredTurn

CONVERSATIONS_PER_PAGE = 50
TURNS_PER_PAGE = 20
_ACTIONS_SHOWN = 50
_ACTIONS_SCANNED = 500
_UNSETTLED: list[ActionStatus] = ["needs_approval", "unknown"]


@dataclass(frozen=True)
class FactHistory:
    current: Fact
    earlier: list[Fact]
    """Newest first."""


@dataclass(frozen=True)
class Message:
    """One message of a payload, with its text and calls set apart so that they can be read."""

    role: str
    text: str
    calls: list[tuple[str, str]]
    """Each tool's name and arguments."""
    rest: dict[str, Any]


def overview(tembory: Tembory, search: str, offset: int) -> dict[str, Any]:
    found = tembory.store.conversations(search, limit=CONVERSATIONS_PER_PAGE + 1, offset=offset)
    latest = tembory.store.actions(limit=_ACTIONS_SCANNED)
    return {
        "search": search,
        "conversations": found[:CONVERSATIONS_PER_PAGE],
        "newer": max(0, offset - CONVERSATIONS_PER_PAGE) if offset else None,
        "older": offset + CONVERSATIONS_PER_PAGE if len(found) > CONVERSATIONS_PER_PAGE else None,
        "undeclared": _undeclared(tembory, latest),
        **_waiting(tembory, None),
    }


def conversation(tembory: Tembory, info: ConversationInfo, through: int | None) -> dict[str, Any]:
    through = min(through or info.revision, info.revision)
    after = max(0, through - TURNS_PER_PAGE)
    actions = tembory.store.actions(info.id, limit=_ACTIONS_SHOWN)
    return {
        "info": info,
        "turns": _turns(tembory, info.id, after, through)[::-1],
        "newer": through + TURNS_PER_PAGE if through < info.revision else None,
        "older": after or None,
        "facts": _histories(tembory.store.facts(info.id, info.user, history=True)),
        "actions": [action for action in actions if action.status not in _UNSETTLED],
        "undeclared": _undeclared(tembory, actions),
        **_waiting(tembory, info.id),
    }


def model_view(
    tembory: Tembory, info: ConversationInfo, format: Format, budget_chars: int | None, query: str
) -> dict[str, Any]:
    chat = tembory.conversation(info.id, user=info.user)
    asked = {"format": format, "budget_chars": budget_chars, "query": query}
    try:
        context: Context[Any] = chat.read(
            query or None, budget_chars=budget_chars, format=format, consolidation="off"
        )
    except BudgetExceeded as error:
        return asked | {"context": None, "too_large": error}
    return asked | {"context": context, "messages": _messages(context.payload)}


def _waiting(tembory: Tembory, conversation: str | None) -> dict[str, Any]:
    waiting = tembory.store.actions(conversation, _UNSETTLED, limit=_ACTIONS_SHOWN + 1)
    return {"waiting": waiting[:_ACTIONS_SHOWN], "more_waiting": len(waiting) > _ACTIONS_SHOWN}


def _turns(tembory: Tembory, conversation: str, after: int, through: int) -> list[StoredTurn]:
    turns: list[StoredTurn] = []
    while after < through and (page := tembory.store.turns(conversation, after, through - after)):
        turns += [stored for stored in page if stored.revision <= through]
        after = page[-1].revision
    return turns


def _undeclared(tembory: Tembory, actions: list[Action]) -> Counter[str]:
    declared = tembory.settings.policies
    return Counter(action.tool for action in actions if action.undeclared and action.tool not in declared)


def _histories(facts: list[Fact]) -> list[FactHistory]:
    earlier = defaultdict(list)
    for fact in reversed(facts):
        if not fact.current:
            earlier[fact.user, fact.kind, fact.key].append(fact)
    return [FactHistory(fact, earlier[fact.user, fact.kind, fact.key]) for fact in facts if fact.current]


def _messages(payload: Any) -> list[Message] | None:
    """None unless the payload is a list of messages."""
    if not isinstance(payload, list):
        return None
    messages = []
    for message in payload:
        rest = {name: value for name, value in message.items() if value is not None}
        role = rest.pop("role", None) or rest.pop("type", "")
        text = next((rest.pop(name) for name in ("content", "text") if isinstance(rest.get(name), str)), "")
        rest.pop("tool_call_id", None)  # A result stands right under its call.
        calls = [_call(call) for call in rest.pop("tool_calls", [])]
        messages.append(Message(role, text, calls, rest))
    return messages


def _call(call: dict[str, Any]) -> tuple[str, str]:
    asked = call.get("function", call)
    return asked["name"], as_text(asked.get("arguments", asked.get("args")))
