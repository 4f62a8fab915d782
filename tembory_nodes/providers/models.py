"""The built-in chat models: each API's request options and reply envelope. The codecs do the messages."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, ModelError, NotFound
from tembory_nodes.contract.values import compact
from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import joined_prompt, new_call_id, with_valid_ids
from tembory_nodes.messages.parts import MALFORMED, blocks_of, present, without
from tembory_nodes.messages.types import ChatModel, ChatReply, ChatRequest, FinishReason, Item, Message
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.http import Endpoint
from tembory_nodes.providers.presets import SERVICES, Credentials, Preset, api_key, endpoint_of, find_preset

_ANTHROPIC_MAX_TOKENS = 8192
_ANTHROPIC_EFFORTS = {"none": None, "minimal": "low"}
_CUT_SHORT: dict[Any, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "schema_enforcement_failed": "length",
    "content_filter": "contentFilter",
    "refusal": "contentFilter",
}
_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?![\d])")
_CLAUDE = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d)(?!\d))?(?!\d)")


@dataclass(frozen=True)
class HttpModel:
    preset: Preset
    endpoint: Endpoint

    @property
    def name(self) -> str:
        return self.preset.model

    def complete(self, request: ChatRequest) -> ChatReply:
        effort = request.reasoning_effort or self.preset.reasoning_effort
        request = replace(request, messages=with_valid_ids(request.messages), reasoning_effort=effort)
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
            return with_tools and _tools_need_responses(self.name, effort or self.preset.reasoning_effort)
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


def _chat_request(request: ChatRequest, preset: Preset) -> Item:
    effort = request.reasoning_effort
    is_openai = preset.provider in ("openai", "azure")
    # OpenAI's reasoning models reject the older name, and Ollama reads no other.
    modern = is_openai or _reasons(preset.model, None)
    # Other servers turn a schema into a grammar, which the model never sees and which rules out tool calls.
    system, others = ("", request.messages) if is_openai else _system_apart(request)
    schema = request.output_schema if is_openai or not request.tools else None
    return present(
        model=preset.model,
        messages=chat_completions.encode([Message("system", system), *others] if system else others),
        tools=[{"type": "function", "function": vars(tool)} for tool in request.tools] or None,
        response_format=schema
        and {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        reasoning_effort=effort,
        temperature=_temperature(preset, effort),
        **{"max_completion_tokens" if modern else "max_tokens": preset.max_output_tokens},
    )


def _chat_reply(body: Item) -> ChatReply:
    choice = body["choices"][0]
    ending = _CUT_SHORT.get(choice.get("finish_reason"))
    if choice.get("error") or choice.get("finish_reason") == "error":
        raise ValueError("the reply broke off")
    sent = (choice.get("message") or {}) if ending else choice["message"]
    message = chat_completions.decode_reply(sent)
    if refusal := sent.get("refusal"):
        message, ending = Message("assistant", str(refusal)), "contentFilter"
    read = _tokens(body, "prompt_tokens")
    # Gemini counts thinking only in the total.
    written = max(_tokens(body, "completion_tokens"), _tokens(body, "total_tokens") - read)
    return _reply(message, ending, read, written)


def _responses_request(request: ChatRequest, preset: Preset) -> Item:
    effort, schema = request.reasoning_effort, request.output_schema
    return present(
        model=preset.model,
        input=responses.encode(request.messages),
        tools=[{"type": "function", **vars(tool), "strict": False} for tool in request.tools] or None,
        text=schema
        and {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}},
        reasoning=effort and {"effort": effort},
        include=["reasoning.encrypted_content"] if _reasons(preset.model, effort) else None,
        temperature=_temperature(preset, effort),
        max_output_tokens=preset.max_output_tokens,
        store=False,
    )


def _responses_reply(body: Item) -> ChatReply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ValueError(f"the response is {status}")
    ending: FinishReason | None = "length" if status == "incomplete" else None
    refused = any(blocks_of(item.get("content"), "refusal") for item in body["output"])
    if refused or (body.get("incomplete_details") or {}).get("reason") == "content_filter":
        ending = "contentFilter"
    message = responses.decode_reply(body["output"])
    return _reply(message, ending, _tokens(body, "input_tokens"), _tokens(body, "output_tokens"))


def _anthropic_request(request: ChatRequest, preset: Preset) -> Item:
    # `output_config.format` takes only a subset of JSON Schema, and only on some models.
    system, messages = _system_apart(request)
    effort = _ANTHROPIC_EFFORTS.get(request.reasoning_effort or "none", request.reasoning_effort)
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    # Calls in the history need declared tools, even when the model is to call none.
    called = dict.fromkeys(call.name for message in messages for call in message.calls)
    former = [{"name": name, "input_schema": {"type": "object"}} for name in called]
    return present(
        model=preset.model,
        max_tokens=preset.max_output_tokens or _ANTHROPIC_MAX_TOKENS,
        system=system or None,
        messages=_alternating(anthropic.encode(messages)),
        tools=tools or former or None,
        tool_choice={"type": "none"} if former and not tools else None,
        output_config=effort and {"effort": effort},
        temperature=_temperature(preset, effort),
    )


def _alternating(items: list[Item]) -> list[Item]:
    """Neighbours of one role are merged, and empty texts left out."""
    merged: list[Item] = []
    for item in items:
        blocks = item["content"]
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}] if blocks.strip() else []
        blocks = [without(block, "content") if block.get("content") == "" else block for block in blocks]
        if merged and merged[-1]["role"] == item["role"]:
            merged[-1]["content"] += blocks
        elif blocks:
            merged.append({"role": item["role"], "content": blocks})
    return merged


def _anthropic_reply(body: Item) -> ChatReply:
    message, ending = anthropic.decode_reply(body["content"]), _CUT_SHORT.get(body.get("stop_reason"))
    read = _tokens(body, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return _reply(message, ending, read, _tokens(body, "output_tokens"))


def _system_apart(request: ChatRequest) -> tuple[str, list[Message]]:
    """Many chat templates take one system message only. It also spells out the output schema."""
    parts = [message.text for message in request.messages if message.role == "system"]
    if request.output_schema:
        schema = compact(request.output_schema)
        parts.append(f"Give your final answer as JSON alone, valid for this JSON Schema:\n{schema}")
    return joined_prompt(parts), [message for message in request.messages if message.role != "system"]


def _reply(message: Message, ending: FinishReason | None, read: int, written: int) -> ChatReply:
    for call in message.calls:
        call.id = call.id or new_call_id()  # Some local servers send none.
    return ChatReply(message, ending or ("toolCalls" if message.calls else "stop"), read, written)


def _tokens(body: Item, *names: str) -> int:
    usage = body.get("usage")
    counts = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    return sum(number for number in counts if isinstance(number, int))


# The path, the body of a request, and the reading of a reply.
_APIS = {
    "chat": ("chat/completions", _chat_request, _chat_reply),
    "responses": ("responses", _responses_request, _responses_reply),
    "anthropic": ("messages", _anthropic_request, _anthropic_reply),
}


# What single models reject, as listed in pydantic-ai 2.82's `profiles/` in December 2026.


def _version(pattern: re.Pattern[str], model: str) -> tuple[int, int]:
    found = pattern.search(model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _reasons(model: str, effort: str | None) -> bool:
    """Whether an OpenAI model reasons at this effort, or by default."""
    if effort is not None:
        return effort != "none"
    if re.match(r"o\d", model):
        return True
    version = _version(_GPT, model)
    return "-chat" not in model and (version == (5, 0) or version >= (5, 5))


def _tools_need_responses(model: str, effort: str | None) -> bool:
    """From GPT-5.4 on, Chat Completions rejects function tools while the model reasons."""
    return _version(_GPT, model) >= (5, 4) and _reasons(model, effort)


def _temperature(preset: Preset, effort: str | None) -> float | None:
    """The preset's temperature, unless the model would reject it."""
    rejected = _reasons(preset.model, effort) or _version(_CLAUDE, preset.model) >= (4, 7)
    return None if rejected else preset.temperature
