"""Finds the current turn among an agent's messages, and puts memory in place of the earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)

from tembory_nodes.contract.turns import Turn
from tembory_nodes.messages.codecs import langchain
from tembory_nodes.messages.fitting import joined_prompt
from tembory_nodes.messages.turns import turn_from, turns_from
from tembory_nodes.messages.types import Message


def turn_start(messages: Sequence[AnyMessage], last_seen: str | None) -> int:
    """The first of the user's latest messages. `last_seen` belongs to a turn that may have got no answer."""
    start = max((i for i, message in enumerate(messages) if isinstance(message, HumanMessage)), default=0)
    while start and isinstance(messages[start - 1], HumanMessage) and messages[start - 1].id != last_seen:
        start -= 1
    return start


def since(messages: Sequence[AnyMessage], progress: Mapping[str, Any]) -> list[AnyMessage]:
    """The turn's own messages. Other middleware may have trimmed the first one away."""
    ids, skipped = [message.id for message in messages], set(progress.get("skipped", ()))
    start = ids.index(progress["first"]) if progress["first"] in ids else turn_start(messages, None)
    return [message for message in messages[start:] if message.id not in skipped]


def turns_of(messages: Sequence[AnyMessage]) -> list[Turn]:
    return turns_from(_spoken(messages))


def turn_of(messages: Sequence[AnyMessage]) -> Turn:
    return turn_from(_spoken(messages))


def _spoken(messages: Sequence[AnyMessage]) -> list[Message]:
    return langchain.decode(
        one for one in messages if isinstance(one, HumanMessage | AIMessage | ToolMessage)
    )


def with_memory(
    system: SystemMessage | None, messages: Sequence[AnyMessage], progress: Mapping[str, Any]
) -> dict[str, Any]:
    """The changes to a model request. Many models take one system message only, so they are joined."""
    live = since(messages, progress)
    earlier = [message for message in messages if isinstance(message, SystemMessage) and message not in live]
    remembered = convert_to_messages(progress["context"])
    heads = [message for message in (system, *earlier, *remembered) if isinstance(message, SystemMessage)]
    body = [message for message in remembered if not isinstance(message, SystemMessage)]
    if len(heads) > 1:
        heads = [heads[0].model_copy(update={"content": joined_prompt([head.content for head in heads])})]
    return {"system_message": next(iter(heads), None), "messages": [*body, *live]}
