"""One module for each format, with `decode(items)` and `encode(messages)`.

A message that is encoded in the format that it was decoded from comes out as it went in, with any fields
that are unknown here. The results of one round are gathered, where a format has one message for them.
"""

from dataclasses import replace
from types import ModuleType
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.messages.codecs import anthropic, chat_completions, history, langchain, responses
from tembory_nodes.messages.parts import MALFORMED, blocks_of
from tembory_nodes.messages.types import Item, Message


def read_messages(items: Any) -> list[Message]:
    """Messages in any of the formats, as dicts or as the SDKs' own objects. Raises InvalidInput."""
    if not isinstance(items, list):
        raise InvalidInput(f"Expected a list of messages, not a {type(items).__name__}.")
    messages = []
    for index, given in enumerate(items):
        try:
            item = as_item(given)
            messages += _codec_of(item).decode([item])
        except LimitExceeded:
            raise
        except MALFORMED:
            raise InvalidInput(
                f"Message {index} can't be read. Each needs a role (user, assistant, tool or system) and "
                "its content, and each tool call a name."
            ) from None
    # The format was only guessed, so return copies, which have no `source`.
    return [replace(message) for message in responses.joined(messages)]


def as_item(given: Any) -> Any:
    """A message as plain data. An SDK's objects also turn up inside a dict, as its content or its calls."""
    item = _plain(langchain.unwrapped(given))
    for name in ("content", "tool_calls"):
        if isinstance(item, dict) and isinstance(item.get(name), list):
            item = item | {name: list(map(_plain, item[name]))}
    return item


def _plain(value: Any) -> Any:
    return value.model_dump(exclude_none=True, warnings=False) if hasattr(value, "model_dump") else value


def _codec_of(item: Item) -> ModuleType:
    if item.get("toolCalls") or "toolResponses" in item:
        return history
    if not item.get("tool_calls") and blocks_of(item.get("content"), *anthropic.OWN_BLOCKS):
        return anthropic
    if responses.is_own(item):
        return responses
    return chat_completions if item.get("role") else langchain
