"""The Responses API."""

from collections.abc import Sequence
from typing import Any

from tembory_nodes.gateway.proxy.dialects.base import (
    Call,
    Entry,
    Object,
    Relay,
    Reply,
    objects,
    role_of,
    text_of,
    unsupported,
    without,
)
from tembory_nodes.gateway.proxy.dialects.responses_stream import ResponsesRelay, is_call
from tembory_nodes.messages.types import read_arguments

PATH = "responses"
_KINDS = {"function_call": "function", "custom_tool_call": "custom"}


def entries(body: Object) -> list[Entry]:
    if body.get("background"):
        raise unsupported("a response that is fetched later", "Leave `background` out.")
    items = body.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else objects(items, "input")
    return [_entry(item) for item in items]


def _entry(item: Object) -> Entry:
    if item.get("call_id") and str(item.get("type")).endswith("_output"):
        return Entry("result", item, text_of(item.get("output")), str(item["call_id"]))
    return Entry(role_of(item), item, text_of(item.get("content")) if "role" in item else "")


def from_memory(messages: list[Object]) -> list[Object]:
    items = []
    for message in messages:
        if message["role"] == "tool":
            items.append(result(message["tool_call_id"], "function", message["content"]))
        elif message.get("content"):
            items.append({"type": "message", "role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def request(body: Object, items: list[Object]) -> Object:
    # History that the provider keeps would put each earlier context before this one.
    return without(body, "previous_response_id", "conversation") | {"input": items}


def reply(body: Object) -> Reply:
    if body.get("status") not in (None, "completed", "incomplete"):
        raise ValueError("the response did not finish")
    messages = [item for item in body["output"] if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    parts = [part for item in answers for part in item["content"]]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return Reply(body, text, [_call(item) for item in body["output"] if is_call(item)])


def _call(item: Object) -> Call:
    kind = _KINDS.get(item["type"]) or str(item["type"])
    arguments: Any = without(item, "type", "id", "call_id", "status")
    name = item.get("name") or kind  # A provider's own kind of call has no name.
    if kind in _KINDS.values():
        name = item.get("name") or ""
        arguments = item.get("input") if kind == "custom" else read_arguments(item.get("arguments"))
    return Call(str(item.get("call_id") or ""), str(name), arguments, kind)


def with_calls(body: Object, ids: Sequence[str | None]) -> Object:
    remaining = iter(ids)
    output = [item | {"call_id": next(remaining)} if is_call(item) else item for item in body["output"]]
    return body | {"output": [item for item in output if not is_call(item) or item["call_id"]]}


def said(body: Object, request: Object) -> list[Object]:
    items: list[Object] = body["output"]
    forgotten = [item for item in items if item["type"] == "reasoning" and not item.get("encrypted_content")]
    if not forgotten or body.get("store", request.get("store")) is not False:
        return items
    # Such reasoning is only a reference to what the provider didn't keep. So are the ids that follow it.
    return [without(item, "id") for item in items if item["type"] != "reasoning"]


def result(call_id: str, kind: str, content: str | Object) -> Object:
    item_type = "custom_tool_call_output" if kind == "custom" else "function_call_output"
    item = {"type": item_type, "output": content} if isinstance(content, str) else content
    return item | {"call_id": call_id}


def relay(request: Object) -> Relay:
    return ResponsesRelay()
