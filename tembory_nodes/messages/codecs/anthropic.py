"""Anthropic's Messages format. The system prompt is no message there, so the caller takes it out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tembory_nodes.messages.parts import blocks_of, read_message, read_result, sourced, text_of
from tembory_nodes.messages.types import Call, Item, Message

FORMAT = "anthropic"
OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def decode(items: Iterable[Item]) -> list[Message]:
    return [message for item in items for message in _read(item)]


def decode_reply(blocks: list[Item]) -> Message:
    [message] = decode([{"role": "assistant", "content": blocks}])
    return replace(message, text=text_of(blocks, between=""))  # Citations cut a sentence into blocks.


def _read(item: Item) -> Iterator[Message]:
    """The results in a user's message are messages of their own, and come first."""
    content = item["content"]
    results = blocks_of(content, "tool_result")
    others = [block for block in content if not blocks_of([block], "tool_result")] if results else content
    speaks = not results or bool(text_of(others))
    for block in results:
        result = read_result(block.get("tool_use_id"), text_of(block.get("content")), block.get("is_error"))
        # An image with no words beside it belongs to the results, and starts no turn.
        beside = others if block is results[-1] and not speaks else []
        yield sourced(result, FORMAT, item | {"content": [block, *beside]})
    if speaks:
        item = item | {"content": others}
        message = read_message(item, blocks_of(content, "tool_use"))
        is_plain = isinstance(content, str) or len(blocks_of(content, "text", "tool_use")) == len(content)
        message.opaque = {FORMAT: content} if message.role == "assistant" and not is_plain else {}
        yield sourced(message, FORMAT, item)


def encode(messages: Iterable[Message]) -> list[Item]:
    items: list[Item] = []
    follows_result = False
    for message in messages:
        item = message.source[1][0] if message.source[0] == FORMAT else _item(message)
        # All results of a round go into the one user message that follows it.
        if follows_result and item["role"] == "user" and isinstance(item["content"], list):
            items[-1] = items[-1] | {"content": items[-1]["content"] + item["content"]}
        else:
            items.append(item)
        follows_result = message.role == "tool"
    return items


def _item(message: Message) -> Item:
    if message.role == "tool":
        content = _blocks(message) if message.images else message.text
        result: Item = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
        return {"role": "user", "content": [result | {"is_error": True} if message.is_error else result]}
    if not (message.calls or message.images or FORMAT in message.opaque):
        return {"role": message.role, "content": message.text}
    calls = map(_call, message.calls)
    if original := message.opaque.get(FORMAT):
        blocks = [block | next(calls, {}) if block.get("type") == "tool_use" else block for block in original]
    else:
        blocks = [*_blocks(message), *calls]
    return {"role": message.role, "content": blocks}


def _blocks(message: Message) -> list[Item]:
    blocks: list[Item] = [
        {"type": "image", "source": {"type": "base64", "media_type": one.media_type, "data": one.base64}}
        for one in message.images
    ]
    return [*blocks, {"type": "text", "text": message.text}] if message.text.strip() else blocks


def _call(call: Call) -> Item:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
