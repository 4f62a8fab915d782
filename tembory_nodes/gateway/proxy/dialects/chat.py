"""Chat Completions."""

from collections.abc import Sequence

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
from tembory_nodes.gateway.proxy.dialects.chat_stream import ChatRelay
from tembory_nodes.messages.types import read_arguments

PATH = "chat/completions"


def entries(body: Object) -> list[Entry]:
    if body.get("functions"):
        raise unsupported("the older `functions`", "Pass them as `tools`.")
    if body.get("n") not in (None, 1):
        raise unsupported("several choices at once", "Leave `n` out.")
    return [_entry(message) for message in objects(body.get("messages"), "messages")]


def _entry(message: Object) -> Entry:
    text = text_of(message.get("content"))
    if message.get("role") == "tool":
        return Entry("result", message, text, str(message.get("tool_call_id") or ""))
    return Entry(role_of(message), message, text)


def from_memory(messages: list[Object]) -> list[Object]:
    return messages


def request(body: Object, items: list[Object]) -> Object:
    return body | {"messages": items}


def reply(body: Object) -> Reply:
    message = body["choices"][0]["message"]
    calls = [_call(call) for call in message.get("tool_calls") or []]
    return Reply(body, text_of(message.get("content") or message.get("refusal")), calls)


def _call(call: Object) -> Call:
    kind = "custom" if call.get("custom") else "function"
    asked = call[kind]
    arguments = asked.get("input") if kind == "custom" else read_arguments(asked.get("arguments"))
    further = without(call, "id", "type", "index", "function", "custom")
    return Call(str(call.get("id") or ""), str(asked["name"] or ""), arguments, kind, further)


def with_calls(body: Object, ids: Sequence[str | None]) -> Object:
    choice = body["choices"][0]
    pairs = zip(choice["message"]["tool_calls"], ids, strict=True)
    message = choice["message"] | {"tool_calls": [call | {"id": new} for call, new in pairs if new]}
    return body | {"choices": [choice | {"message": message}]}


def said(body: Object, request: Object) -> list[Object]:
    message = body["choices"][0]["message"]
    # Strict servers refuse their own empty `annotations` and `refusal` in a request.
    return [{"role": "assistant", "content": None} | {key: value for key, value in message.items() if value}]


def result(call_id: str, kind: str, content: str | Object) -> Object:
    item = {"role": "tool", "content": content} if isinstance(content, str) else content
    return item | {"tool_call_id": call_id}


def relay(request: Object) -> Relay:
    options = request.get("stream_options")
    return ChatRelay(wants_usage=isinstance(options, dict) and bool(options.get("include_usage")))
