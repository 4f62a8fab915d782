"""The items of OpenAI's Responses API, which the Agents SDK uses for every model."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from tembory_nodes.messages.parts import (
    arguments_text,
    read_arguments,
    read_message,
    read_result,
    sourced,
    text_of,
    without,
)
from tembory_nodes.messages.types import Call, Item, Message

FORMAT = "responses"
_KINDS = {"function_call": "function", "custom_tool_call": "custom"}
_ENVELOPE = ("type", "id", "call_id", "status", "name", "provider_data")
_RESULTS = ("output", "outputs", "result", "results")


def is_call(item: Item) -> bool:
    return str(item.get("type")).endswith("_call")


def is_result(item: Item) -> bool:
    return str(item.get("type")).endswith("_output")


def is_for_client(item: Item) -> bool:
    """Whether the client must run the call. One that the provider runs has no call id, or says where it runs."""
    hosted = item.get("execution") == "server" or (item.get("environment") or {}).get("container_id")
    return item.get("type") in _KINDS or (is_call(item) and bool(item.get("call_id")) and not hosted)


def is_own(item: Item) -> bool:
    others = ("message", "reasoning", "compaction", "item_reference", "mcp_")
    is_plain = not item.get("tool_calls") and item.get("role") != "tool"
    return is_plain and (is_call(item) or is_result(item) or str(item.get("type")).startswith(others))


def decode(items: Iterable[Item]) -> list[Message]:
    return joined(message for item in items for message in _read(item))


def decode_reply(items: list[Item]) -> Message:
    """The answer without the commentary before it, and the calls that are the client's to run."""
    said = [item for item in items if item["type"] == "message"]
    answers = [item for item in said if item.get("phase") != "commentary"] or said
    text = "".join(text_of(item["content"], between="") for item in answers)
    calls = tuple(_read_call(item, item["type"]) for item in items if is_for_client(item))
    return Message("assistant", text, calls=calls, opaque=_reasoning(items))


def joined(messages: Iterable[Message]) -> list[Message]:
    """Join the model's reasoning, words and calls, which are separate items in this API, into one message."""
    whole: list[Message] = []
    for is_reply, run in groupby(messages, lambda one: (one.role, one.source[0]) == ("assistant", FORMAT)):
        parts = list(run)
        if is_reply:
            items = [item for part in parts for item in part.source[1]]
            text = "\n".join(part.text for part in parts if part.text)
            calls = tuple(call for part in parts for call in part.calls)
            reply = Message("assistant", text, calls=calls, opaque=_reasoning(items))
            parts = [sourced(reply, FORMAT, *items)]
        whole += parts
    return whole


def _reasoning(items: list[Item]) -> dict[str, Any]:
    reasoned = any(item.get("type") == "reasoning" or item.get("phase") for item in items)
    return {FORMAT: items} if reasoned else {}


def _read(item: Item) -> Iterator[Message]:
    result = next((item[name] for name in _RESULTS if item.get(name) is not None), item.get("status"))
    if is_result(item):
        yield sourced(read_result(item.get("call_id") or item.get("id"), result), FORMAT, item)
    elif is_call(item):
        call = _read_call(item, item["type"].removesuffix("_call"))
        yield sourced(Message("assistant", calls=(call,)), FORMAT, item)
        if "call_id" not in item and item["type"] not in _KINDS:  # A hosted tool's call holds its result.
            yield sourced(read_result(item.get("id"), result), FORMAT)
    else:
        yield sourced(read_message(item) if item.get("role") else Message("assistant"), FORMAT, item)


def _read_call(item: Item, unnamed: str) -> Call:
    kind = _KINDS.get(item["type"]) or str(item["type"])
    call = Call(text_of(item.get("call_id")), str(item.get("name") or ""), item.get("input"), kind=kind)
    if kind == "function":
        call.arguments = read_arguments(item.get("arguments"))
    elif kind != "custom":  # A provider's own kind of call has no name, and its fields are its arguments.
        call.id, call.name = call.id or text_of(item.get("id")), call.name or unnamed
        call.arguments = read_arguments(item.get("arguments", without(item, *_ENVELOPE, *_RESULTS)))
    if signature := (item.get("provider_data") or {}).get("thought_signature"):
        call.provider_fields = {"extra_content": {"google": {"thought_signature": signature}}}
    return call


def encode(messages: Iterable[Message], signatures: bool = False) -> list[Item]:
    """With `signatures`, calls carry Gemini's thought signatures, as the Agents SDK wants and OpenAI refuses."""
    return [item for message in messages for item in _items(message, signatures)]


def _items(message: Message, signatures: bool) -> Iterable[Item]:
    if message.source[0] == FORMAT:
        return message.source[1]
    images = [{"type": "input_image", "image_url": one.url, "detail": "auto"} for one in message.images]
    content = [{"type": "input_text", "text": message.text}, *images] if images else message.text
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
    if images:
        return [{"role": message.role, "content": content}]
    if original := message.opaque.get(FORMAT):
        # A reasoning item is valid only directly before the item that it led to.
        ours = (_call(call, signatures) for call in message.calls if call.kind == "function")
        return [item | next(ours, {}) if item.get("type") == "function_call" else item for item in original]
    said = [{"role": message.role, "content": message.text}] if message.text or not message.calls else []
    return said + [_call(call, signatures) for call in message.calls]


def _call(call: Call, signatures: bool) -> Item:
    arguments = arguments_text(call.arguments)
    item: Item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}
    match call.provider_fields:
        case {"extra_content": {"google": {"thought_signature": signature}}} if signatures and signature:
            item["provider_data"] = {"thought_signature": signature}
    return item
