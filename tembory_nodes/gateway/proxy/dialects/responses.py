"""The Responses API."""

import time
from collections.abc import Sequence

from tembory_nodes.gateway.proxy.dialects.base import Relay, read_items, unsupported
from tembory_nodes.gateway.proxy.dialects.responses_stream import ResponsesRelay
from tembory_nodes.messages.codecs import chat_completions, responses
from tembory_nodes.messages.codecs.responses import is_for_client
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.types import Item, Message

PATH = "responses"


def messages(body: Item) -> list[Message]:
    if body.get("background"):
        raise unsupported("a response that is fetched later", "Leave `background` out.")
    items = body.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    return read_items(responses.decode, items, "input")


def from_memory(messages: list[Item]) -> list[Item]:
    return [{"type": "message"} | item for item in responses.encode(chat_completions.decode(messages))]


def request(body: Item, items: list[Item]) -> Item:
    # History that the provider keeps would put each earlier context before this one.
    return without(body, "previous_response_id", "conversation") | {"input": items}


def reply(body: Item) -> Message:
    if body.get("status") not in (None, "completed", "incomplete"):
        raise ValueError("the response did not finish")
    return responses.decode_reply(body["output"])


def answer(text: str, name: str, model: str) -> Item:
    said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed"}
    said_text = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    head = {"id": f"resp_{name}", "object": "response", "created_at": int(time.time()), "model": model}
    usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    return head | {"status": "completed", "output": [said | said_text], "usage": usage}


def with_calls(body: Item, ids: Sequence[str | None]) -> Item:
    remaining = iter(ids)
    output = [item | {"call_id": next(remaining)} if is_for_client(item) else item for item in body["output"]]
    return body | {"output": [item for item in output if not is_for_client(item) or item["call_id"]]}


def said(body: Item, request: Item) -> list[Item]:
    items: list[Item] = body["output"]
    forgotten = [item for item in items if item["type"] == "reasoning" and not item.get("encrypted_content")]
    if not forgotten or body.get("store", request.get("store")) is not False:
        return items
    # Such reasoning is only a reference to what the provider didn't keep. So are the ids that follow it.
    return [without(item, "id") for item in items if item["type"] != "reasoning"]


def result(call_id: str, kind: str, content: str | Item) -> Item:
    item_type = "custom_tool_call_output" if kind == "custom" else "function_call_output"
    item = {"type": item_type, "output": content} if isinstance(content, str) else content
    return item | {"call_id": call_id}


def relay(request: Item) -> Relay:
    return ResponsesRelay()
