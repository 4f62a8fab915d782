"""Calls of chat and embedding models."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage
from tembory_nodes.messages.types import ChatModel, ChatReply, ChatRequest, Message
from tembory_nodes.telemetry.content import capture_input, capture_output
from tembory_nodes.telemetry.metrics import MODEL_CALLS, MODEL_TOKENS
from tembory_nodes.telemetry.spans import (
    OPERATION,
    Work,
    as_name,
    current_work,
    id_attribute,
    is_on,
    is_traced_by_another,
    record,
)

_PROVIDERS = {"openai-responses": "openai", "azure": "azure.ai.openai", "gemini": "gcp.gemini"}
_FINISH_REASONS = {
    **dict.fromkeys(("toolCalls", "tool_calls", "tool_use"), "tool_call"),
    "contentFilter": "content_filter",
    "end_turn": "stop",
    "max_tokens": "length",
}
_USAGE = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cached": "gen_ai.usage.cache_read.input_tokens",
    "cache_writes": "gen_ai.usage.cache_creation.input_tokens",
}


def add_usage(attributes: dict[str, Any], used: Usage) -> None:
    """Add a call's tokens to the attributes. A call with none at all has unknown usage, and adds nothing."""
    for field, attribute in _USAGE.items() if used.input or used.output else ():
        attributes[attribute] = attributes.get(attribute, 0) + getattr(used, field)


class UsageTotal(Work):
    """Work whose usage is that of the model calls right below it."""


class ModelCall(Work):
    def __init__(self, operation: str, model: str, attributes: Mapping[str, Any], borrows: bool) -> None:
        self._borrows = borrows
        self._payer = outer if isinstance(outer := current_work.get(), UsageTotal) else None
        named = {OPERATION: operation, "gen_ai.request.model": model}
        super().__init__(
            f"{operation} {model}", MODEL_CALLS, {**named, **attributes}, "CLIENT", borrows=borrows
        )

    def asked(self, messages: Callable[[], Sequence[Message]]) -> None:
        capture_input(self, messages)

    def used(self, *calls: Usage) -> None:
        for used in calls:
            add_usage(self.attributes, used)
            if self._payer:
                add_usage(self._payer.attributes, used)

    def replied(self, model: object = None, id: object = None, finish_reason: object = None) -> None:
        """Record as much about the reply as the provider or the framework reports."""
        self.attributes |= id_attribute("gen_ai.response.model", model) | id_attribute(
            "gen_ai.response.id", id
        )
        for name, reason in id_attribute("gen_ai.response.finish_reasons", finish_reason).items():
            self.attributes[name] = [_FINISH_REASONS.get(reason, reason)]

    def received(self, body: Mapping[str, Any]) -> None:
        self.replied(body.get("model") or body.get("modelVersion"), body.get("id") or body.get("responseId"))

    def answered(self, message: Message, finish_reason: str) -> None:
        self.replied(finish_reason=finish_reason)
        capture_output(self, message, as_name(_FINISH_REASONS.get(finish_reason, finish_reason)))

    def end(self, seconds: float | None = None) -> None:
        for kind in () if self.has_ended or self._borrows else ("input", "output"):
            if count := self.attributes.get(_USAGE[kind]):  # A stream that was left early has no output yet.
                record(MODEL_TOKENS, count, self.attributes | {"gen_ai.token.type": kind})
        super().end(seconds)


@dataclass(frozen=True)
class Target:
    """The model that a call goes to."""

    model: str | None
    provider: str | None = None
    url: str = ""
    """Only its host and port are recorded."""
    always_timed: bool = False
    """Whether to time a call that a framework traces itself, because that framework records no duration."""

    def start(self, operation: str = "chat") -> ModelCall | None:
        """Start the call's span. Returns None if tracing is off, or if a framework has its own span for this call."""
        if not is_on() or ((borrows := is_traced_by_another(operation)) and not self.always_timed):
            return None
        return ModelCall(operation, as_name(self.model or UNKNOWN_MODEL), self.attributes, borrows)

    def call(self, operation: str = "chat") -> AbstractContextManager[ModelCall | None]:
        return call.running() if (call := self.start(operation)) else nullcontext()

    def complete(self, request: ChatRequest, ask: Callable[[], ChatReply]) -> ChatReply:
        if isinstance(outer := current_work.get(), ModelCall) and not outer.has_ended:
            outer.attributes |= self.attributes  # The caller that began the span knew less about the model.
            return ask()
        with self.call() as call:
            if call:
                call.asked(lambda: request.messages)
            reply = ask()
            if call and isinstance(reply, ChatReply):  # A plugin's model may return anything.
                call.used(reply.usage(UNKNOWN_MODEL))
                call.answered(reply.message, reply.finish_reason)
            return reply

    @property
    def attributes(self) -> dict[str, Any]:
        provider, address = as_name(self.provider or "unknown"), urlsplit(self.url)
        named: dict[str, Any] = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)}
        if address.hostname:
            port = address.port or (443 if address.scheme == "https" else 80)
            named |= {"server.address": address.hostname, "server.port": port}
        return named


def complete(model: ChatModel, request: ChatRequest) -> ChatReply:
    """Call `model.complete` in a span, since a plugin's model does not trace itself."""
    return Target(getattr(model, "name", None)).complete(request, lambda: model.complete(request))


def call_under_way() -> ModelCall | None:
    return call if isinstance(call := current_work.get(), ModelCall) else None


def embedded(tokens: int) -> None:
    """Adds to the embedding call that is under way."""
    if tokens and (call := call_under_way()):
        call.attributes[_USAGE["input"]] = call.attributes.get(_USAGE["input"], 0) + tokens
