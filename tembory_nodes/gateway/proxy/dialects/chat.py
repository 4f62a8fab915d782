"""Chat Completions. In a stream, text goes on at once, and tool calls are put together and held."""

import time
from collections.abc import Sequence
from typing import Any

from tembory_nodes.contract.usage import Usage
from tembory_nodes.gateway.proxy.dialects.base import Relay, frame, unsupported, with_attachments_named
from tembory_nodes.gateway.proxy.dialects.openai import OpenAI
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.parts import filled, without
from tembory_nodes.messages.streams.chat import ChatGathering
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.messages.usage import chat_usage


class Chat(OpenAI):
    NAME = "chat/completions"
    FORMAT = "chat"

    def messages(self, body: Item) -> list[Message]:
        if body.get("functions"):
            raise unsupported("the older `functions`", "Pass them as `tools`.")
        if body.get("n") not in (None, 1):
            raise unsupported("several choices at once", "Leave `n` out.")
        return self.read(body.get("messages"), "messages")

    def decode(self, item: Item) -> list[Message]:
        return [with_attachments_named(chat_completions.decode([item])[0], item.get("content"))]

    def encode(self, messages: list[Message]) -> list[Item]:
        return chat_completions.encode(messages)

    def request(self, body: Item, items: list[Item]) -> Item:
        return body | {"messages": items}

    def with_usage(self, request: Item) -> Item:
        options = request.get("stream_options") or {}
        if not request.get("stream") or not isinstance(options, dict):
            return request
        return request | {"stream_options": options | {"include_usage": True}}

    def reply(self, body: Item) -> Message:
        return chat_completions.decode_reply(without(body["choices"][0]["message"], "function_call"))

    def usage(self, body: Item, model: str) -> Usage:
        return chat_usage(body, model)

    def answer(self, text: str, name: str, model: str) -> Item:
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

    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        choice = body["choices"][0]
        pairs = zip(choice["message"]["tool_calls"], ids, strict=True)
        message = choice["message"] | {"tool_calls": [call | {"id": new} for call, new in pairs if new]}
        return body | {"choices": [choice | {"message": message}]}

    def said(self, body: Item, request: Item) -> list[Item]:
        # Strict servers refuse their own empty `annotations` and `refusal` in a request.
        return [{"role": "assistant", "content": None} | filled(body["choices"][0]["message"])]

    def result(self, call: Call, answer: Message) -> Item:
        return chat_completions.encode([answer])[0] | {"tool_call_id": call.id}

    def relay(self, request: Item) -> Relay:
        return _Relay(request)


class _Relay(Relay):
    def __init__(self, request: Item) -> None:
        options = request.get("stream_options")
        self._wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        self._reply = ChatGathering()
        self._head: Item = {}
        self._spoke = False
        self._counts_apart = False
        self._streamed = False

    def feed(self, event: Item) -> list[bytes]:
        is_first_text = "content" not in self._reply.parts
        self._reply.add(event)
        if not event.get("choices"):
            # A server that was asked for the usage sends it in a chunk without choices.
            self._counts_apart |= bool(event.get("usage"))
            return []
        choice = event["choices"][0]
        said = without(choice.get("delta") or {}, "role", "tool_calls")
        if self._spoke and isinstance(said.get("content"), str) and is_first_text:
            # The words before a withheld call have been shown, so these start a paragraph.
            said["content"] = said["content"] and f"\n\n{said['content']}"
        if not any(said.values()):
            return []
        self._spoke |= bool(said.get("content"))
        return [self._chunk(event, said, **without(choice, "index", "delta", "finish_reason"))]

    def gathered(self) -> Item | None:
        reply, self._reply = self._reply, ChatGathering()
        self._streamed = bool(reply.parts)
        return reply.body()

    def close(self, body: Item) -> list[bytes]:
        choice = body["choices"][0]
        message = choice["message"]
        said = filled(message, "role", "tool_calls")
        deltas = [said] if said and not self._streamed else []
        calls = enumerate(message.get("tool_calls") or [])
        deltas += [{"tool_calls": [call | {"index": index}]} for index, call in calls]
        frames = [self._chunk(body, delta) for delta in deltas]
        # Some servers count unasked, and a client that didn't ask may not expect a chunk without choices.
        unasked = None if self._wants_usage or self._counts_apart else body.get("usage")
        frames.append(self._chunk(body, {}, unasked, finish_reason=choice.get("finish_reason")))
        if self._wants_usage and body.get("usage"):
            frames.append(frame(self._head | {"choices": [], "usage": body["usage"]}))
        return [*frames, b"data: [DONE]\n\n"]

    def fail(self, error: Item) -> bytes:
        return frame(error)

    def _chunk(self, source: Item, delta: Item, usage: Item | None = None, **choice: Any) -> bytes:
        if not self._head:
            self._head = without(source, "choices", "usage") | {"object": "chat.completion.chunk"}
            delta = {"role": "assistant"} | delta
        choices = [{"index": 0, "delta": delta, "finish_reason": None} | choice]
        return frame(self._head | {"choices": choices} | ({"usage": usage} if usage else {}))
