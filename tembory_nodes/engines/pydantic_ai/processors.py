"""Shows memory's context to the user's history processors, which may mask or drop parts of it."""

from collections.abc import Awaitable, Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime

from pydantic_ai.messages import ModelMessage, ModelRequest, SystemPromptPart, UserPromptPart

from tembory_nodes.engines.pydantic_ai.context import as_messages
from tembory_nodes.engines.pydantic_ai.messages import decode, parts_of, split
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.types import Item, Message

Processors = Callable[[list[ModelMessage]], Awaitable[list[ModelMessage]]]


async def processed(
    context: list[Item], history: list[ModelMessage], began: datetime | None, process: Processors
) -> list[Item]:
    """The context after the history processors have seen it.

    This is a separate pass, because the result of their usual pass replaces the run's own `history`.
    """
    given = as_messages(chat_completions.decode(context))
    before = list(_said(given))
    # Processors expect a history to end in the user's message, so add a copy and drop it afterwards.
    prompts = parts_of(split(history, began)[1], UserPromptPart)
    now = datetime.now(UTC)
    last = UserPromptPart(deepcopy(prompts[0].content) if prompts else "", timestamp=now)
    earlier, _ = split(await process([*given, ModelRequest([last])]), now)
    added = {part.content for part in parts_of(history, SystemPromptPart)}
    after = [one for one in _said(earlier) if one.role != "system" or one.text not in added]
    return context if after == before else chat_completions.encode(after)


def _said(messages: list[ModelMessage]) -> Iterator[Message]:
    for message in messages:
        if not isinstance(message, ModelRequest):
            yield from decode([message])
            continue
        for part in message.parts:
            if isinstance(part, SystemPromptPart):
                yield Message("system", part.content)
            else:
                yield from decode([replace(message, parts=[part])])
