"""The body of a request in each API. The codecs do the messages."""

import re

from tembory_nodes.contract.values import compact
from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import joined_prompt
from tembory_nodes.messages.parts import present, without
from tembory_nodes.messages.types import ChatRequest, Item, Message
from tembory_nodes.providers.presets import Preset

_ANTHROPIC_MAX_TOKENS = 8192
_ANTHROPIC_EFFORTS = {"none": None, "minimal": "low"}
_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?![\d])")
_CLAUDE = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d)(?!\d))?(?!\d)")


def chat_request(request: ChatRequest, preset: Preset) -> Item:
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


def responses_request(request: ChatRequest, preset: Preset) -> Item:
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


def anthropic_request(request: ChatRequest, preset: Preset) -> Item:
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


def _system_apart(request: ChatRequest) -> tuple[str, list[Message]]:
    """Many chat templates take one system message only. It also spells out the output schema."""
    parts = [message.text for message in request.messages if message.role == "system"]
    if request.output_schema:
        schema = compact(request.output_schema)
        parts.append(f"Give your final answer as JSON alone, valid for this JSON Schema:\n{schema}")
    return joined_prompt(parts), [message for message in request.messages if message.role != "system"]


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


def tools_need_responses(model: str, effort: str | None) -> bool:
    """From GPT-5.4 on, Chat Completions rejects function tools while the model reasons."""
    return _version(_GPT, model) >= (5, 4) and _reasons(model, effort)


def _temperature(preset: Preset, effort: str | None) -> float | None:
    """The preset's temperature, unless the model would reject it."""
    rejected = _reasons(preset.model, effort) or _version(_CLAUDE, preset.model) >= (4, 7)
    return None if rejected else preset.temperature
