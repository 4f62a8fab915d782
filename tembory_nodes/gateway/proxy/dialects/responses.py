"""The Responses API. In a stream, tool calls are held, and the items around them are numbered anew."""

import time
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import at_path
from tembory_nodes.gateway.proxy.dialects.base import (
    Relay,
    frame,
    item_of,
    unsupported,
    with_attachments_named,
)
from tembory_nodes.gateway.proxy.dialects.openai import OpenAI
from tembory_nodes.messages.codecs import responses
from tembory_nodes.messages.codecs.responses import is_for_client
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.streams.base import DONE
from tembory_nodes.messages.streams.responses import ENDINGS, ResponsesGathering
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.messages.usage import responses_usage


class Responses(OpenAI):
    NAME = FORMAT = "responses"
    TEXT_TYPE = "input_text"

    def messages(self, body: Item) -> list[Message]:
        if body.get("background"):
            raise unsupported("a response that is fetched later", "Leave `background` out.")
        items = body.get("input")
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        return self.read(items, "input")

    def decode(self, item: Item) -> list[Message]:
        message = responses.decode([item])[0]
        content = item.get("content") if "role" in item else item.get("output") if message.call_id else None
        return [with_attachments_named(message, content)]

    def result_content(self, message: Message) -> Any:
        return item_of(message).get("output")

    def kept_under(self, body: Item) -> list[str]:
        named = body.get("previous_response_id"), at_path(body, "conversation.id") or body.get("conversation")
        return [name for name in named if name and isinstance(name, str)]

    def keeps_under(self, body: Item, reply: Item) -> list[str]:
        own = None if body.get("store") is False else reply.get("id")
        return self.kept_under(body | {"previous_response_id": own})

    def encode(self, messages: list[Message]) -> list[Item]:
        return [{"type": "message"} | item for item in responses.encode(messages)]

    def request(self, body: Item, items: list[Item]) -> Item:
        # History that the provider keeps would put each earlier context before this one.
        return without(body, "previous_response_id", "conversation") | {"input": items}

    def reply(self, body: Item) -> Message:
        if body.get("status") not in (None, "completed", "incomplete"):
            raise ValueError("the response did not finish")
        return responses.decode_reply(body["output"])

    def reasoning(self, reply: Message) -> Item:
        """Reasoning without its encrypted text is only a reference, which the provider refuses once it has expired."""
        is_whole = not any(map(_is_reference, reply.opaque.get(self.FORMAT, ())))
        return reply.opaque if is_whole and all(call.kind == "function" for call in reply.calls) else {}

    def usage(self, body: Item, model: str) -> Usage:
        return responses_usage(body, model)

    def answer(self, text: str, name: str, model: str) -> Item:
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed"}
        said_text = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        head = {"id": f"resp_{name}", "object": "response", "created_at": int(time.time()), "model": model}
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        return head | {"status": "completed", "output": [said | said_text], "usage": usage}

    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        remaining = iter(ids)
        output = [
            item | {"call_id": next(remaining)} if is_for_client(item) else item for item in body["output"]
        ]
        return body | {"output": [item for item in output if not is_for_client(item) or item["call_id"]]}

    def said(self, body: Item, request: Item) -> list[Item]:
        items: list[Item] = body["output"]
        if not any(map(_is_reference, items)) or body.get("store", request.get("store")) is not False:
            return items
        # Such reasoning is only a reference to what the provider didn't keep. So are the ids that follow it.
        return [without(item, "id") for item in items if item["type"] != "reasoning"]

    def result(self, call: Call, answer: Message) -> Item:
        item = next(iter(responses.encode([answer]))) | {"call_id": call.id}
        return item | {"type": "custom_tool_call_output"} if call.kind == "custom" else item

    def relay(self, request: Item) -> Relay:
        return _Relay()


def _is_reference(item: Item) -> bool:
    return item["type"] == "reasoning" and not item.get("encrypted_content")


_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_CALL_EVENTS = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}


class _Relay(Relay):
    def __init__(self) -> None:
        self._numbers = count()
        self._id: str | None = None
        self._shown: list[Item] = []
        """The client's output so far."""
        self._streamed = False
        self._start_reply()

    def _start_reply(self) -> None:
        self._places: dict[Any, int] = {}
        """Where each of the upstream's items stands in the client's output."""
        self._reply = ResponsesGathering()

    def feed(self, event: Item) -> list[bytes]:
        kind, index = event["type"], event.get("output_index")
        self._reply.add(event)
        if kind in ENDINGS or event is DONE:
            return []
        if kind in _OPENINGS:
            self._id = self._id or event["response"].get("id")
            return [self._frame(event)] if event["response"].get("id") == self._id and not self._shown else []
        if is_for_client(event.get("item") or {}) or any(name in kind for name in _CALL_EVENTS.values()):
            return []
        if kind == "response.output_item.added":
            self._places[index] = len(self._shown)
            self._shown.append(event["item"])
        if index not in self._places:
            return [self._frame(event)] if index is None else []
        if kind == "response.output_item.done":
            self._shown[self._places[index]] = event["item"]
        return [self._frame(event | {"output_index": self._places[index]})]

    def gathered(self) -> Item | None:
        body = self._reply.body()
        self._streamed = bool(self._places)
        self._start_reply()
        return body

    def close(self, body: Item) -> list[bytes]:
        events: list[Item] = []
        if self._id is None:
            started: Item = body | {"status": "in_progress", "output": [], "usage": None}
            events += [
                {"type": f"response.{name}", "response": started} for name in ("created", "in_progress")
            ]
        for item in body["output"]:
            if is_for_client(item) or not self._streamed:
                place = {"output_index": len(self._shown)}
                events += [{"type": f"response.{name}"} | place | fields for name, fields in _events(item)]
                self._shown.append(item)
        ending = "response.incomplete" if body.get("status") == "incomplete" else "response.completed"
        events.append(
            {"type": ending, "response": body | {"id": self._id or body.get("id"), "output": self._shown}}
        )
        return [self._frame(event) for event in events]

    def fail(self, error: Item) -> bytes:
        # The API documents the fields at the top, and OpenAI's clients raise only on `error`.
        details = error["error"]
        return self._frame(details | {"type": "error", "error": details})

    def _frame(self, event: Item) -> bytes:
        return frame(event | {"sequence_number": next(self._numbers)}, event["type"])


def _events(item: Item) -> Iterator[tuple[str, Item]]:
    """The events in which a provider would have streamed a finished item."""
    own = {"item_id": item.get("id")}
    key = "arguments" if item["type"] == "function_call" else "input"
    name = _CALL_EVENTS.get(item["type"])
    parts = item["content"] if item["type"] == "message" else []
    emptied: Item = {key: ""} if name else {"content": []} if parts else {}
    yield "output_item.added", {"item": item | emptied | {"status": "in_progress"}}
    if name:
        yield f"{name}.delta", own | {"delta": item.get(key, "")}
        yield f"{name}.done", own | {"name": item.get("name"), key: item.get(key, "")}
    for index, part in enumerate(parts):
        place, key = own | {"content_index": index}, "text" if "text" in part else "refusal"
        yield "content_part.added", place | {"part": part | {key: ""}}
        yield f"{part['type']}.delta", place | {"delta": part.get(key, ""), "logprobs": []}
        yield f"{part['type']}.done", place | {key: part.get(key, ""), "logprobs": []}
        yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"item": item}
