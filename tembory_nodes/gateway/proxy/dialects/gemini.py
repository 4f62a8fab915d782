"""Gemini's generateContent. In a stream, text goes on at once, and tool calls wait for the last chunk."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import at_path, strict_json
from tembory_nodes.gateway.proxy.dialects.base import (
    Dialect,
    Relay,
    frame,
    item_of,
    objects_in,
    split_system,
    unsupported,
    with_text,
)
from tembory_nodes.gateway.proxy.dialects.pairing import OWN_ID, paired
from tembory_nodes.messages.codecs import gemini
from tembory_nodes.messages.parts import present, text_of, without
from tembory_nodes.messages.streams.gemini import GeminiGathering, parts_of
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.messages.usage import gemini_usage
from tembory_nodes.providers.presets import Preset

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
# The API's own objects that the proxy looks into. Arguments, results and schemas are the user's, and stay.
_LISTS = ("contents", "parts", "tools", "functionDeclarations")
_OBJECTS = ("systemInstruction", "generationConfig", "toolConfig", "functionCallingConfig")
_FROM_THE_ADDRESS = ("model", "stream", "alt")


class Gemini(Dialect):
    NAME = "generateContent"
    FORMAT = PROVIDER = "gemini"
    CONTENT = "parts"
    USAGE = "usageMetadata"
    PAGING = ("pageSize", "pageToken")

    def normalized(self, body: Item, address: Mapping[str, str]) -> Item:
        streams = address["method"] == "streamGenerateContent"
        return _in_one_spelling(body) | {
            "model": address["model"],
            "stream": streams,
            "alt": address.get("alt"),
        }

    def messages(self, body: Item) -> list[Message]:
        if at_path(body, "generationConfig", "candidateCount") not in (None, 1):
            raise unsupported("several candidates at once", "Leave `candidateCount` out.")
        if body.get("cachedContent"):
            raise unsupported("a history that the provider keeps", "Leave `cachedContent` out.")
        messages = list(self._whole(self.read(body.get("contents"), "contents")))
        if system := body.get("systemInstruction"):
            if not objects_in(at_path(system, "parts")):
                raise InvalidInput("`systemInstruction` must be an object with `parts`.")
            messages[:0] = self.read([system | {"role": "system"}], "systemInstruction")
        return paired(messages, lambda result: at_path(item_of(result), "parts.0.functionResponse.name"))

    def _whole(self, messages: list[Message]) -> Iterator[Message]:
        """Google's client keeps each chunk of a streamed reply as an item of its own."""
        for is_reply, run in groupby(messages, lambda one: one.role == "assistant" and bool(one.source[0])):
            chunks = list(run)
            if is_reply:
                chunks = [
                    self.with_content(chunks[0], [part for one in chunks for part in self.content(one)])
                ]
            yield from chunks

    def decode(self, item: Item) -> list[Message]:
        return [self._with_full_text(one) if one.role == "user" else one for one in gemini.decode([item])]

    def _with_full_text(self, message: Message) -> Message:
        return with_text(
            message, text_of([self.attachment_name(one) or one for one in self.content(message)])
        )

    def attachment_name(self, block: Any) -> str:
        if not (data := at_path(block, "inlineData") or at_path(block, "fileData")):
            return ""
        kind = str(at_path(data, "mimeType") or at_path(data, "mime_type")).partition("/")[0]
        return f"[{kind if kind in ('image', 'audio', 'video') else 'file'}]"

    def with_content(self, message: Message, content: Any) -> Message:
        return super().with_content(message, [without(part, "type") for part in content])

    def result_content(self, message: Message) -> Any:
        return at_path(self.content(message), "0.functionResponse.parts")

    def tools(self, body: Item) -> Iterator[Item]:
        for tool in objects_in(body.get("tools")):
            for spec in objects_in(tool.get("functionDeclarations")):
                schema = spec.get("parametersJsonSchema") or _as_json_schema(spec.get("parameters"))
                yield spec | {"parameters": schema}

    def is_forced(self, body: Item) -> bool:
        return str(at_path(body, "toolConfig.functionCallingConfig.mode")).upper() == "ANY"

    def unforced(self, body: Item) -> Item:
        return body | {"toolConfig": body["toolConfig"] | {"functionCallingConfig": {"mode": "AUTO"}}}

    def path(self, body: Item) -> str:
        return _path(body["model"], "streamGenerateContent?alt=sse" if body["stream"] else "generateContent")

    def counting(
        self, body: Item, address: Mapping[str, str], cleaned: Callable[[Item], Item]
    ) -> tuple[str, Item]:
        body = _in_one_spelling(body)
        # Only a whole request can hold a system prompt.
        if isinstance(whole := body.get("generateContentRequest"), dict):
            body["generateContentRequest"] = cleaned(_in_one_spelling(whole)) | present(
                model=whole.get("model")
            )
        return _path(address["model"], "countTokens"), body

    def encode(self, messages: list[Message]) -> list[Item]:
        return gemini.encode(messages)

    def said(self, body: Item, request: Item) -> list[Item]:
        return [{"role": "model", "parts": [_without_own_id(part) for part in parts_of(body)]}]

    def result(self, call: Call, answer: Message) -> Item:
        asked = Message("assistant", calls=[replace(call, id=answer.call_id)])
        part, *beside = gemini.encode([asked, answer])[1]["parts"]
        part = part | {"functionResponse": part["functionResponse"] | {"name": call.name, "id": call.id}}
        return {"role": "user", "parts": [_without_own_id(part), *beside]}

    def request(self, body: Item, items: list[Item]) -> Item:
        system, contents = split_system(items)
        parts = [part for item in system for part in item["parts"]]
        fields = present(systemInstruction={"parts": parts} if parts else None, contents=contents)
        return without(body, "systemInstruction", *_FROM_THE_ADDRESS) | fields

    def reply(self, body: Item) -> Message:
        if not (at_path(body, "candidates.0") or at_path(body, "promptFeedback.blockReason")):
            raise ValueError("the reply has no candidate")
        return gemini.decode([{"role": "model", "parts": parts_of(body)}])[-1]

    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        remaining = iter(ids)
        parts: list[Item] = []
        # Of parallel calls only the first is signed, and a history whose first call is unsigned is refused.
        orphaned: Item = {}
        for part in parts_of(body):
            if "functionCall" not in part:
                parts.append(part)
            elif new := next(remaining):
                parts.append(orphaned | part | {"functionCall": part["functionCall"] | {"id": new}})
                orphaned = {}
            else:
                orphaned = orphaned or present(thoughtSignature=part.get("thoughtSignature"))
        return _with_parts(body, parts)

    def usage(self, body: Item, model: str) -> Usage:
        return gemini_usage(body, model)

    def answer(self, text: str, name: str, model: str) -> Item:
        usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
        head = {"usageMetadata": usage, "modelVersion": model, "responseId": name}
        return _with_parts({"candidates": [{"finishReason": "STOP", "index": 0}]} | head, [{"text": text}])

    def relay(self, request: Item) -> Relay:
        return _Relay() if request["alt"] == "sse" else _ArrayRelay()

    def models(self, preset: Preset) -> Item:
        name = preset.model.removeprefix("models/")
        model = {"name": f"models/{name}", "displayName": name, "description": name}
        return {"models": [model | {"supportedGenerationMethods": ["generateContent"]}] if name else []}

    def error(self, status: int, details: Item) -> Item:
        name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "UNAVAILABLE")
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": details.get("code")}
        error = {"code": status, "message": details["message"], "status": name}
        further = [info | {"domain": "tembory"}]
        if seconds := at_path(details, "facts.retry_after_seconds"):
            further.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"})
        return {"error": error | {"details": further}}

    def is_error(self, body: Item) -> bool:
        return isinstance(at_path(body, "error", "code"), int)


def _path(model: str, method: str) -> str:
    """The name is the client's, and must not lead anywhere else on the provider's host."""
    return f"models/{quote(model, safe='')}:{method}"


def _in_one_spelling(fields: Item) -> Item:
    """The API also takes names with underscores, and one object in place of a list."""
    spelled = {}
    for name, value in fields.items():
        name = to_camel(name) if "_" in name else name
        if name in _LISTS and isinstance(value, dict | list):
            listed = value if isinstance(value, list) else [value]
            value = [_in_one_spelling(one) if isinstance(one, dict) else one for one in listed]
        elif name in _OBJECTS and isinstance(value, dict):
            value = _in_one_spelling(value)
        if value is not None:
            spelled[name] = value
    return spelled


def _as_json_schema(schema: Any) -> Any:
    """Gemini's own kind of schema spells its types in capitals."""
    if isinstance(schema, list):
        return list(map(_as_json_schema, schema))
    if not isinstance(schema, dict):
        return schema
    lowered = {"type": schema["type"].lower()} if isinstance(schema.get("type"), str) else {}
    return {
        name: one if name == "default" else _as_json_schema(one) for name, one in schema.items()
    } | lowered


def _without_own_id(part: Item) -> Item:
    """A model that gave its calls no ids gets them back as it made them."""
    return {
        name: without(value, "id") if OWN_ID.fullmatch(str(at_path(value, "id"))) else value
        for name, value in part.items()
    }


def _with_parts(body: Item, parts: list[Item]) -> Item:
    return body | {"candidates": [body["candidates"][0] | {"content": {"role": "model", "parts": parts}}]}


class _Relay(Relay):
    def __init__(self) -> None:
        self._reply = GeminiGathering()
        self._spoke = False
        self._streamed = False
        self._separator = ""
        """The words before a withheld call have been shown, so the next ones start a paragraph."""

    def feed(self, event: Item) -> list[bytes]:
        self._reply.add(event)
        parts = [part for part in parts_of(event) if "functionCall" not in part and part != {"text": ""}]
        for place, part in enumerate(parts):
            if part.get("text") and not part.get("thought"):
                parts[place] = part | {"text": self._separator + part["text"]}
                self._spoke, self._separator = True, ""
        head = without(event, "usageMetadata") | {"candidates": [{"index": 0}]}
        return [self._frame(_with_parts(head, parts))] if parts else []

    def gathered(self) -> Item | None:
        reply, self._reply = self._reply, GeminiGathering()
        self._streamed, self._separator = True, "\n\n" if self._spoke else ""
        return reply.body()

    def close(self, body: Item) -> list[bytes]:
        unseen = [part for part in parts_of(body) if "functionCall" in part or not self._streamed]
        return [self._frame(_with_parts(body, unseen or [{"text": ""}]) if body.get("candidates") else body)]

    def fail(self, error: Item) -> bytes:
        # Google's JavaScript clients pass over an event with an error, and stop only at text that is no event.
        return frame(error) + strict_json(error) + b"\n"

    def _frame(self, chunk: Item) -> bytes:
        return frame(chunk)


class _ArrayRelay(_Relay):
    """Without `alt=sse`, the chunks are the elements of one JSON array."""

    media_type = "application/json"
    _lead = b"["

    def close(self, body: Item) -> list[bytes]:
        return [*super().close(body), b"]"]

    def fail(self, error: Item) -> bytes:
        return self._frame(error) + b"]"

    def _frame(self, chunk: Item) -> bytes:
        lead, self._lead = self._lead, b",\r\n"
        return lead + strict_json(chunk)
