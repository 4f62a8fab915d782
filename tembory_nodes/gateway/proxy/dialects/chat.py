"""Chat Completions."""

import time
from collections.abc import Sequence

from tembory_nodes.gateway.proxy.dialects.base import Relay, read_items, unsupported
from tembory_nodes.gateway.proxy.dialects.chat_stream import ChatRelay
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.types import Item, Message

PATH = "chat/completions"


def messages(body: Item) -> list[Message]:
    if body.get("functions"):
        raise unsupported("the older `functions`", "Pass them as `tools`.")
    if body.get("n") not in (None, 1):
        raise unsupported("several choices at once", "Leave `n` out.")
    return read_items(chat_completions.decode, body.get("messages"), "messages")


def from_memory(messages: list[Item]) -> list[Item]:
    return messages


def request(body: Item, items: list[Item]) -> Item:
    return body | {"messages": items}


def reply(body: Item) -> Message:
    return chat_completions.decode_reply(without(body["choices"][0]["message"], "function_call"))


def answer(text: str, name: str, model: str) -> Item:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    head = {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
    }
    return head | {
        "choices": [choice],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def with_calls(body: Item, ids: Sequence[str | None]) -> Item:
    choice = body["choices"][0]
    pairs = zip(choice["message"]["tool_calls"], ids, strict=True)
    message = choice["message"] | {"tool_calls": [call | {"id": new} for call, new in pairs if new]}
    return body | {"choices": [choice | {"message": message}]}


def said(body: Item, request: Item) -> list[Item]:
    message = body["choices"][0]["message"]
    # Strict servers refuse their own empty `annotations` and `refusal` in a request.
    return [{"role": "assistant", "content": None} | {key: value for key, value in message.items() if value}]


def result(call_id: str, kind: str, content: str | Item) -> Item:
    item = {"role": "tool", "content": content} if isinstance(content, str) else content
    return item | {"tool_call_id": call_id}


def relay(request: Item) -> Relay:
    options = request.get("stream_options")
    return ChatRelay(wants_usage=isinstance(options, dict) and bool(options.get("include_usage")))
