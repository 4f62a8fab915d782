"""Finds the current turn among an agent's messages, and puts memory in place of the earlier ones."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)

from tembory_nodes.contract.turns import Turn
from tembory_nodes.memory.messages import turns_from_messages


def turn_start(messages: Sequence[AnyMessage], last_seen: str | None) -> int:
    """The first of the user's latest messages. `last_seen` belongs to a turn that may have got no answer."""
    start = max((i for i, message in enumerate(messages) if isinstance(message, HumanMessage)), default=0)
    while start and isinstance(messages[start - 1], HumanMessage) and messages[start - 1].id != last_seen:
        start -= 1
    return start


def since(messages: Sequence[AnyMessage], first: str | None) -> list[AnyMessage]:
    """Other middleware may have trimmed the first message away."""
    ids = [message.id for message in messages]
    return list(messages[ids.index(first) if first in ids else turn_start(messages, None) :])


def is_answer(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and not message.tool_calls


def turns_of(messages: Sequence[AnyMessage]) -> list[Turn]:
    return turns_from_messages([plain for message in messages if (plain := _plain(message))])


def turn_of(messages: Sequence[AnyMessage]) -> Turn:
    """One turn, even if middleware has put messages in the user's name in the midst of it."""
    start = next((i for i, message in enumerate(messages) if isinstance(message, AIMessage)), len(messages))
    rest = [message for message in messages[start:] if not isinstance(message, HumanMessage)]
    return next(iter(turns_of([*messages[:start], *rest])), Turn())


def with_memory(
    system: SystemMessage | None, messages: Sequence[AnyMessage], first: str | None, context: list[Any]
) -> dict[str, Any]:
    """The changes to a model request. Many models take one system message only, so they are joined."""
    live = since(messages, first)
    earlier = [
        message for message in messages[: len(messages) - len(live)] if isinstance(message, SystemMessage)
    ]
    remembered = convert_to_messages(context)
    heads = [message for message in (system, *earlier, *remembered) if isinstance(message, SystemMessage)]
    body = [message for message in remembered if not isinstance(message, SystemMessage)]
    return {"system_message": _joined(heads), "messages": [*body, *live]}


def _joined(messages: list[SystemMessage]) -> SystemMessage | None:
    if len(messages) < 2:
        return next(iter(messages), None)
    if all(isinstance(message.content, str) for message in messages):
        return messages[0].model_copy(update={"content": "\n\n".join(message.text for message in messages)})
    blocks: list[Any] = []  # They may carry cache marks, which must stay where they are.
    for message in messages:
        blocks += (
            message.content
            if isinstance(message.content, list)
            else [{"type": "text", "text": message.content}]
        )
    return messages[0].model_copy(update={"content": blocks})


def _plain(message: BaseMessage) -> dict[str, Any] | None:
    if isinstance(message, ToolMessage):
        return {
            "type": "tool",
            "content": message.content,
            "tool_call_id": message.tool_call_id,
            "status": message.status,
        }
    if isinstance(message, AIMessage):
        calls = [*message.tool_calls, *(call for call in message.invalid_tool_calls if call["name"])]
        return {"type": "ai", "content": str(message.text), "tool_calls": calls}
    return {"type": "human", "content": str(message.text)} if isinstance(message, HumanMessage) else None
