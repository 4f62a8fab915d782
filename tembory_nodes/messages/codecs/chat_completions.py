"""OpenAI's Chat Completions format, which most other servers speak too."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from tembory_nodes.messages.parts import arguments_text, filled, read_message, sourced, text_of, with_images
from tembory_nodes.messages.types import Call, Item, Message

FORMAT = "chat"
RESULTS_IMAGES = "[Not from the user] The images in the results above:"
_KEYS = ("role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio")


def decode(items: Iterable[Item]) -> list[Message]:
    return [sourced(_read(item), FORMAT, item) for item in items]


def decode_reply(item: Item) -> Message:
    message = _read(item | {"role": "assistant"})
    return replace(message, text=text_of(item.get("content"), between="") or message.text)


def _read(item: Item) -> Message:
    legacy = [{"function": item["function_call"]}] if item.get("function_call") else []
    message = read_message(item | {"role": str(item["role"])}, item.get("tool_calls") or legacy)
    # Servers want their reasoning back with the calls that it led to, and some refuse it anywhere else.
    if message.calls and (further := filled(item, *_KEYS)):
        message.opaque = {FORMAT: further}
    return message


def encode(messages: Iterable[Message]) -> list[Item]:
    """A tool's result can hold no image in this format, so a round's images follow it in a user's message."""
    items: list[Item] = []
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        group = list(run)
        items += [
            message.source[1][0] if message.source[0] == FORMAT else _item(message) for message in group
        ]
        if is_result and (images := [image for message in group for image in message.images]):
            items.append(_item(Message("user", RESULTS_IMAGES, images)))
    return items


def _item(message: Message) -> Item:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    item: Item = {"role": message.role, "content": message.text}
    if message.calls:
        item["content"], item["tool_calls"] = message.text or None, list(map(_call, message.calls))
    if message.images:
        item["content"] = with_images(message)
    return message.opaque[FORMAT] | item if FORMAT in message.opaque else item


def _call(call: Call) -> Item:
    # Servers that parse the history reject arguments that are no JSON, even their own model's.
    arguments = arguments_text(call.arguments) if isinstance(call.arguments, dict) else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {**call.provider_fields, "id": call.id, "type": "function", "function": function}
