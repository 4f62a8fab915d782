"""Anthropic's Messages. In a stream, tool calls are held, and the blocks around them are numbered anew."""

from collections.abc import Iterator, Sequence
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import as_text, at_path
from tembory_nodes.gateway.proxy.dialects.base import (
    Dialect,
    Relay,
    frame,
    objects_in,
    split_system,
    unsupported,
    with_attachments_named,
    with_text,
)
from tembory_nodes.messages.codecs import anthropic
from tembory_nodes.messages.fitting.formats import FORMATS
from tembory_nodes.messages.parts import blocks_of, present, text_of, without
from tembory_nodes.messages.streams.anthropic import AnthropicGathering
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.messages.usage import anthropic_usage
from tembory_nodes.providers.presets import Preset

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed")
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_STREAMED_FIELDS = {"text": "text_delta", "thinking": "thinking_delta", "signature": "signature_delta"}


class Anthropic(Dialect):
    NAME = "messages"
    FORMAT = PROVIDER = "anthropic"
    PASSED_HEADERS = ("anthropic-beta", "anthropic-version")
    PAGING = ("limit", "after_id", "before_id")

    def messages(self, body: Item) -> list[Message]:
        if body.get("thread"):
            raise unsupported("a history that the provider keeps", "Leave `thread` out.", field="thread")
        if not isinstance(prompt := body.get("system") or "", str | list):
            raise InvalidInput("`system` must be a text, or a list of blocks.")
        system = self.read([{"role": "system", "content": prompt}], "system") if prompt else []
        return system + self.read(body.get("messages"), "messages")

    def decode(self, item: Item) -> list[Message]:
        return [self._with_full_text(message) for message in anthropic.decode([item])]

    def _with_full_text(self, message: Message) -> Message:
        if message.role == "assistant":  # Citations cut a sentence into blocks.
            return with_text(message, text_of(self.content(message), between=""))
        is_result = bool(blocks_of(self.content(message), "tool_result"))
        return with_attachments_named(
            message, self.result_content(message) if is_result else self.content(message)
        )

    def result_content(self, message: Message) -> Any:
        return at_path(self.content(message), 0, "content")

    def is_credential_test(self, body: Item) -> bool:
        """Some releases of n8n test a key by asking for one token."""
        return body.get("max_tokens") == 1 and not body.get("tools")

    def tools(self, body: Item) -> Iterator[Item]:
        for tool in objects_in(body.get("tools")):
            is_built_in = tool.get("type") not in (None, "custom")
            yield tool | {"parameters": tool.get("input_schema"), "built_in": is_built_in}

    def is_forced(self, body: Item) -> bool:
        return at_path(body, "tool_choice", "type") in ("any", "tool")

    def unforced(self, body: Item) -> Item:
        return body | {"tool_choice": without(body["tool_choice"], "name") | {"type": "auto"}}

    def encode(self, messages: list[Message]) -> list[Item]:
        return anthropic.encode(messages)

    def said(self, body: Item, request: Item) -> list[Item]:
        # The API refuses an empty text, and arguments that were cut off, even if they are its own.
        blocks = [
            block | {"input": {}} if _is_call(block) and not isinstance(block["input"], dict) else block
            for block in body["content"]
            if block.get("text") != ""
        ]
        return [{"role": "assistant", "content": blocks}]

    def result(self, call: Call, answer: Message) -> Item:
        result, *beside = anthropic.encode([answer])[0]["content"]
        return {"role": "user", "content": [result | {"tool_use_id": call.id}, *beside]}

    def request(self, body: Item, items: list[Item]) -> Item:
        system, messages = split_system(items)
        blocks = [block for item in system for block in FORMATS[self.FORMAT].blocks(item)]
        prompt = system[0]["content"] if len(system) == 1 else blocks
        return without(body, "system") | present(system=prompt or None, messages=messages)

    def reply(self, body: Item) -> Message:
        if not isinstance(body["content"], list):
            raise TypeError("the content is no list of blocks")
        return anthropic.decode_reply(body["content"])

    def is_unfinished(self, body: Item) -> bool:
        return body.get("stop_reason") == "pause_turn"

    def is_cut_off(self, body: Item) -> bool:
        return body.get("stop_reason") in _CUT_OFF

    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        remaining = iter(ids)
        blocks = [block | {"id": next(remaining)} if _is_call(block) else block for block in body["content"]]
        return body | {"content": [block for block in blocks if not _is_call(block) or block["id"]]}

    def usage(self, body: Item, model: str) -> Usage:
        return anthropic_usage(body, model)

    def answer(self, text: str, name: str, model: str) -> Item:
        return {
            **{"id": f"msg_{name}", "type": "message", "role": "assistant", "model": model},
            "content": [{"type": "text", "text": text}],
            **{"stop_reason": "end_turn", "stop_sequence": None},
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def relay(self, request: Item) -> Relay:
        return _Relay()

    def models(self, preset: Preset) -> Item:
        name = preset.model or None
        model = {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        return {"data": [model] if name else [], "has_more": False, "first_id": name, "last_id": name}

    def error(self, status: int, details: Item) -> Item:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        if at_path(details, "facts.field") == "thread":
            # At this code, Anthropic's tool runner goes on without a thread.
            details = details | {"details": {"error_code": "thread_unsupported_request"}}
        return {"type": "error", "error": details | {"type": kind}}

    def is_error(self, body: Item) -> bool:
        return body.get("type") == "error" and isinstance(body.get("error"), dict)


def _is_call(block: Item) -> bool:
    """The provider's own tools, which it runs itself, have other types."""
    return block.get("type") == "tool_use"


class _Relay(Relay):
    def __init__(self) -> None:
        self._has_started = False
        self._shown = 0
        """The number of blocks that the client has."""
        self._spoke = False
        self._streamed = False
        self._start_reply()

    def _start_reply(self) -> None:
        self._reply = AnthropicGathering()
        self._places: dict[int, int] = {}
        """Where each of the upstream's blocks stands in the client's message."""
        self._separator = "\n\n" if self._spoke else ""
        """The words before a withheld call have been shown, so the next ones start a paragraph."""

    def feed(self, event: Item) -> list[bytes]:
        self._reply.add(event)
        match event:
            case {"type": "message_start", "message": message}:
                # When code that the provider runs calls a tool, the first event has content already.
                early = [block for block in message.get("content") or () if not _is_call(block)]
                return self._start(message) + [one for block in early for one in self._whole(block)]
            case {"type": "content_block_start", "content_block": block} if not _is_call(block):
                self._places[event["index"]], self._shown = self._shown, self._shown + 1
            case {"type": "content_block_delta", "delta": {"text": str(text)} as delta} if text:
                event = event | {"delta": delta | {"text": self._separator + text}}
                self._spoke, self._separator = True, ""
            case {"type": "ping"}:
                return [_frame(event)] if self._has_started else []
        index = event.get("index")
        return [_frame(event | {"index": self._places[index]})] if index in self._places else []

    def gathered(self) -> Item | None:
        body, self._streamed = self._reply.body(), True
        self._start_reply()
        return body

    def close(self, body: Item) -> list[bytes]:
        frames = self._start(body)
        for block in body["content"]:
            frames += self._whole(block) if _is_call(block) or not self._streamed else []
        ending = {"stop_sequence": None} | {name: body[name] for name in _ENDING if name in body}
        rest = without(body, "id", "type", "role", "model", "content", *_ENDING)
        last = {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}} | rest
        return [*frames, _frame(last), _frame({"type": "message_stop"})]

    def fail(self, error: Item) -> bytes:
        return _frame(error)

    def _start(self, message: Item) -> list[bytes]:
        if self._has_started:
            return []
        self._has_started = True
        # Some clients add up the output tokens of the first event and the last.
        usage = (message.get("usage") or {}) | ({"output_tokens": 0} if message.get("stop_reason") else {})
        started: Item = message | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return [_frame({"type": "message_start", "message": started})]

    def _whole(self, block: Item) -> list[bytes]:
        """The events in which the provider would have streamed a finished block."""
        fields = [name for name in _STREAMED_FIELDS if name in block]
        deltas = [{"type": _STREAMED_FIELDS[name], name: block[name]} for name in fields]
        emptied: Item = dict.fromkeys(fields, "")
        if "input" in block:
            emptied["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": as_text(block["input"])})
        events: list[Item] = [
            {"type": "content_block_start", "content_block": block | emptied},
            *({"type": "content_block_delta", "delta": delta} for delta in deltas),
            {"type": "content_block_stop"},
        ]
        self._shown += 1
        return [_frame(event | {"index": self._shown - 1}) for event in events]


def _frame(event: Item) -> bytes:
    return frame(event, event["type"])
