"""LangChain's messages: its objects, their stored form, and the dicts that `convert_to_messages` takes."""

from collections.abc import Iterable
from typing import Any

from tembory_nodes.messages.parts import blocks_of, read_message, sourced, text_of, with_images
from tembory_nodes.messages.types import Item, Message

FORMAT = "langchain"
_TYPES = {"user": "human", "assistant": "ai", "system": "system", "tool": "tool"}


def unwrapped(given: Any) -> Any:
    """A message object or a stored message as a dict. Anything else stays as it is."""
    if isinstance(given, dict):
        item = given["kwargs"] if "lc" in given else given  # As `dumpd` gives it.
        item = item["data"] | {"type": item.get("type")} if isinstance(item.get("data"), dict) else item
        return item | {"type": "ai"} if item.get("type") == "AIMessageChunk" else item
    if not hasattr(given, "additional_kwargs"):
        return given
    item = vars(given) | {"type": given.type.removesuffix("MessageChunk").lower()}
    if item["type"] != "tool" and isinstance(given.content, list):
        # LangChain's own `text` joins the blocks like this, since a streamed answer comes as many blocks.
        words = [part for part in given.content if isinstance(part, str) or part.get("type") == "text"]
        images = blocks_of(given.content, "image", "image_url")
        item["content"] = [{"type": "text", "text": text_of(words, between="")}, *images]
    broken = [call for call in item.get("invalid_tool_calls", ()) if call["name"]]
    return item | {"tool_calls": [*item.get("tool_calls", ()), *broken]}


def decode(items: Iterable[Any]) -> list[Message]:
    return [sourced(read_message(one, one.get("tool_calls")), FORMAT, one) for one in map(unwrapped, items)]


def encode(messages: Iterable[Message]) -> list[Item]:
    return [message.source[1][0] if message.source[0] == FORMAT else _item(message) for message in messages]


def _item(message: Message) -> Item:
    if message.role == "tool":
        result = {"type": "tool", "tool_call_id": message.call_id, "content": message.text}
        return result | {"status": "error"} if message.is_error else result
    item: Item = {"type": _TYPES[message.role], "content": message.text}
    if message.images:
        item["content"] = with_images(message)
    if message.calls:
        item["tool_calls"] = [
            {"id": call.id, "name": call.name, "args": call.arguments, "type": "tool_call"}
            for call in message.calls
        ]
    return item
