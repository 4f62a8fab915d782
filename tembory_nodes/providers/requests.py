"""Builds the body of a request for each API. The messages in it are encoded by `messages.codecs`."""

import re
from dataclasses import replace
from itertools import takewhile

from tembory_nodes.contract.actions import offered_name
from tembory_nodes.contract.values import compact
from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.fitting.formats import FORMATS
from tembory_nodes.messages.parts import IMAGES_UNSEEN, present, without
from tembory_nodes.messages.types import ChatRequest, Item, Message
from tembory_nodes.providers.presets import Preset

_ANTHROPIC_MAX_TOKENS = 8192
_ANTHROPIC_EFFORTS = {"none": None, "minimal": "low"}
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?![\d])")
_CLAUDE = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d)(?!\d))?(?!\d)")


def chat_request(request: ChatRequest, preset: Preset) -> Item:
    effort = request.reasoning_effort
    is_openai = preset.provider in ("openai", "azure")
    # OpenAI's reasoning models reject `max_tokens`, while Ollama understands only that name.
    limit_name = "max_completion_tokens" if is_openai or _reasons(preset.model, None) else "max_tokens"
    # Other servers turn a schema into a grammar, which the model never sees and which rules out tool calls.
    schema = None if request.tools and not is_openai else request.output_schema
    if is_openai or _version(_GPT, preset.model) > (0, 0):
        schema = schema and _openai_schema(request)
    items = chat_completions.encode(_messages(request, preset, schema_in_prompt=not (is_openai and schema)))
    tools = [{"type": "function", "function": vars(tool)} for tool in request.tools]
    return present(
        model=preset.model,
        messages=fit(items, "chat", preset.model, preset.provider, {"tools": tools, **preset.extra_body}),
        tools=tools or None,
        response_format=schema
        and {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        reasoning_effort=effort,
        temperature=_temperature(preset, effort),
        **{limit_name: preset.max_output_tokens},
    )


def responses_request(request: ChatRequest, preset: Preset) -> Item:
    effort, schema = request.reasoning_effort, _openai_schema(request)
    items = responses.encode(_messages(request, preset, schema_in_prompt=not schema))
    tools = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
    return present(
        model=preset.model,
        input=fit(items, "responses", preset.model, preset.provider, {"tools": tools, **preset.extra_body}),
        tools=tools or None,
        text=schema
        and {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}},
        reasoning=effort and {"effort": effort},
        include=["reasoning.encrypted_content"] if _reasons(preset.model, effort) else None,
        temperature=_temperature(preset, effort),
        max_output_tokens=preset.max_output_tokens,
        store=False,
    )


def anthropic_request(request: ChatRequest, preset: Preset) -> Item:
    # The schema goes into the prompt: `output_config.format` takes only a subset of it, and only on some models.
    messages = sorted(
        _messages(request, preset, schema_in_prompt=True), key=lambda message: message.role != "system"
    )
    effort = _ANTHROPIC_EFFORTS.get(request.reasoning_effort or "none", request.reasoning_effort)
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    # Calls in the history need declared tools, even when the model is to call none.
    called = dict.fromkeys(call.name for message in messages for call in message.calls)
    former = [{"name": name, "input_schema": {"type": "object"}} for name in called]
    rest = {"tools": tools or former, **preset.extra_body}
    items = fit(anthropic.encode(messages), "anthropic", preset.model, preset.provider, rest)
    system = items.pop(0)["content"] if items and items[0]["role"] == "system" else None
    return present(
        model=preset.model,
        max_tokens=preset.max_output_tokens or _ANTHROPIC_MAX_TOKENS,
        system=system or None,
        messages=list(map(_in_blocks, items)),
        tools=tools or former or None,
        tool_choice={"type": "none"} if former and not tools else None,
        output_config=effort and {"effort": effort},
        temperature=_temperature(preset, effort),
    )


def _in_blocks(item: Item) -> Item:
    """The message with its content as a list of blocks. An empty tool result is sent without `content`."""
    blocks = FORMATS["anthropic"].blocks(item)
    return item | {
        "content": [without(one, "content") if one.get("content") == "" else one for one in blocks]
    }


def _messages(request: ChatRequest, preset: Preset, schema_in_prompt: bool) -> list[Message]:
    messages = [_acceptable(message, preset) for message in request.messages]
    if request.output_schema and schema_in_prompt:
        schema = compact(request.output_schema)
        place = len(list(takewhile(lambda message: message.role == "system", messages)))
        asked = f"Give your final answer as JSON alone, valid for this JSON Schema:\n{schema}"
        messages.insert(place, Message("system", asked))
    return messages


def _acceptable(message: Message, preset: Preset) -> Message:
    if message.calls:  # A name may come from a hand-written history, or from a model that made it up.
        return replace(message, calls=[replace(call, name=offered_name(call.name)) for call in message.calls])
    if message.role == "tool" and message.images and not preset.images:
        return replace(message, text=f"{message.text}\n{IMAGES_UNSEEN}", images=())
    return message


def _openai_schema(request: ChatRequest) -> Item | None:
    """The output schema, or None if OpenAI would refuse it. Its root must be an object, with no alternatives."""
    schema = request.output_schema or {}
    is_taken = schema.get("type") == "object" and schema.keys().isdisjoint(_NOT_AT_THE_ROOT)
    return schema if is_taken else None


# The rest of this module knows what particular models reject, as listed in pydantic-ai 2.82's `profiles/`
# in December 2026.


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


def tools_need_responses(model: str, effort: str | None) -> bool:
    """From GPT-5.4 on, Chat Completions rejects function tools while the model reasons."""
    return _version(_GPT, model) >= (5, 4) and _reasons(model, effort)


def _temperature(preset: Preset, effort: str | None) -> float | None:
    """The preset's temperature, unless the model would reject it."""
    # Ollama and others take an effort together with a temperature.
    is_openai = preset.provider in ("openai", "openai-responses", "azure")
    is_gpt = is_openai or bool(_GPT.search(preset.model)) or _reasons(preset.model, None)
    rejected = (is_gpt and _reasons(preset.model, effort)) or _version(_CLAUDE, preset.model) >= (4, 7)
    return None if rejected else preset.temperature
