"""The built-in chat models, and `connect`, which turns a preset into a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.messages.types import ChatModel, ChatReply, ChatRequest
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.completion import Completion, OnText
from tembory_nodes.providers.failures import Failure
from tembory_nodes.providers.http import Endpoint
from tembory_nodes.providers.presets import SERVICES, Credentials, Preset, api_key, endpoint_of, find_preset
from tembory_nodes.providers.requests import tools_need_responses
from tembory_nodes.telemetry.models import Target


@dataclass(frozen=True)
class HttpModel:
    preset: Preset
    endpoint: Endpoint
    _refusals: list[Failure] = field(default_factory=list, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.preset.model

    def complete(self, request: ChatRequest, on_text: OnText | None = None) -> ChatReply:
        """With `on_text`, the reply is streamed, and that function gets the text that is known to be the answer."""
        effort = request.reasoning_effort or self.preset.reasoning_effort
        is_responses = self.uses_responses(bool(request.tools), effort)
        api = "responses" if is_responses else SERVICES[self.preset.provider].api
        request = replace(request, reasoning_effort=effort)
        completion = Completion(api, self.preset, self.endpoint, request, on_text, self._refusals)
        target = Target(self.name, self.preset.provider, self.endpoint.base_url)
        return target.complete(request, completion.run)

    def uses_responses(self, with_tools: bool, effort: str | None = None) -> bool:
        if self.preset.provider in ("openai", "azure"):
            return with_tools and tools_need_responses(self.name, effort or self.preset.reasoning_effort)
        return SERVICES[self.preset.provider].api == "responses"


def connect(
    given: str | Mapping[str, Any] | Preset | ChatModel | None = None, credentials: Credentials | None = None
) -> ChatModel:
    """The model that a preset names. Nothing is sent yet."""
    # HttpModel comes first, because a check against the protocol is slow.
    if not isinstance(given, str | Mapping | Preset | None) and isinstance(given, HttpModel | ChatModel):
        return given
    preset = find_preset(given)
    if (service := SERVICES.get(preset.provider)) is None:
        return _from_plugin(preset, credentials)
    if not preset.model:
        if not service.default_model:
            provider = preset.provider
            raise InvalidInput(f"A preset for {provider} needs a model, as in {provider}/MODEL.")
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
