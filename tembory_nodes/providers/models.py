"""The built-in chat models, and the way from a preset to one."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, ModelError, NotFound
from tembory_nodes.messages.parts import MALFORMED
from tembory_nodes.messages.types import ChatModel, ChatReply, ChatRequest
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.http import Endpoint
from tembory_nodes.providers.presets import SERVICES, Credentials, Preset, api_key, endpoint_of, find_preset
from tembory_nodes.providers.replies import anthropic_reply, chat_reply, responses_reply
from tembory_nodes.providers.requests import (
    anthropic_request,
    chat_request,
    responses_request,
    tools_need_responses,
)

# The path, the body of a request, and the reading of a reply.
_APIS = {
    "chat": ("chat/completions", chat_request, chat_reply),
    "responses": ("responses", responses_request, responses_reply),
    "anthropic": ("messages", anthropic_request, anthropic_reply),
}


@dataclass(frozen=True)
class HttpModel:
    preset: Preset
    endpoint: Endpoint

    @property
    def name(self) -> str:
        return self.preset.model

    def complete(self, request: ChatRequest) -> ChatReply:
        effort = request.reasoning_effort or self.preset.reasoning_effort
        request = replace(request, reasoning_effort=effort)
        started = time.monotonic()
        try:
            return self._send(request)
        except ModelError as error:
            # Signed reasoning is refused once the model, the key or the text before it changes.
            blamed = any(word in str(error).lower() for word in ("thinking", "reasoning", "encrypted"))
            plain = _without_earlier_reasoning(request)
            if error.facts.get("status") != 400 or not blamed or plain == request:
                raise
        allowed = request.deadline_seconds or self.endpoint.deadline_seconds
        left = allowed - (time.monotonic() - started)
        return self._send(replace(plain, deadline_seconds=left))

    def _send(self, request: ChatRequest) -> ChatReply:
        is_responses = self.uses_responses(bool(request.tools), request.reasoning_effort)
        path, write, read = _APIS["responses" if is_responses else SERVICES[self.preset.provider].api]
        body = self.endpoint.post(
            path,
            write(request, self.preset) | self.preset.extra_body,
            deadline_seconds=request.deadline_seconds,
            connect_timeout_seconds=request.connect_timeout_seconds,
        )
        try:
            return read(body)
        except MALFORMED as cause:
            problem = f"sent no complete reply in the format of /{path}. Check the provider and base URL."
            raise self.endpoint.error(problem, "bad_reply") from cause

    def uses_responses(self, with_tools: bool, effort: str | None = None) -> bool:
        if self.preset.provider in ("openai", "azure"):
            return with_tools and tools_need_responses(self.name, effort or self.preset.reasoning_effort)
        return SERVICES[self.preset.provider].api == "responses"


def _without_earlier_reasoning(request: ChatRequest) -> ChatRequest:
    messages = list(request.messages)
    live = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return replace(request, messages=[replace(old, opaque={}) for old in messages[:live]] + messages[live:])


def connect(
    given: str | Mapping[str, Any] | Preset | ChatModel | None = None, credentials: Credentials | None = None
) -> ChatModel:
    """The model that a preset names. Nothing is sent yet."""
    if not isinstance(given, str | Mapping | Preset | None) and isinstance(given, ChatModel):
        return given
    preset = find_preset(given)
    if (service := SERVICES.get(preset.provider)) is None:
        return _from_plugin(preset, credentials)
    if not preset.model:
        if not service.default_model:
            raise InvalidInput(
                f"A preset for {preset.provider} needs a model, as in {preset.provider}/MODEL."
            )
        preset = preset.model_copy(update={"model": service.default_model})
    return HttpModel(preset, endpoint_of(preset, credentials))


def _from_plugin(preset: Preset, credentials: Credentials | None) -> ChatModel:
    if (factory := registry().provider(preset.provider)) is None:
        names = [*SERVICES, *registry().provider_names()]
        raise NotFound(
            f"No provider is named {preset.provider!r}. Use one of: {', '.join(names)}.",
            code="unknown_provider",
        )
    model: ChatModel = factory(preset, api_key(preset.credential, credentials))
    return model
