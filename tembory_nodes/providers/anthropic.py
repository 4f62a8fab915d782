"""Anthropic's Messages format."""

from collections.abc import Sequence
from typing import Any

from tembory_nodes.messages.types import (
    Call,
    ChatReply,
    ChatRequest,
    FinishReason,
    Message,
    read_arguments,
)
from tembory_nodes.providers import quirks
from tembory_nodes.providers.presets import Preset
from tembory_nodes.providers.wire import call_id, present, tokens, with_one_system_prompt

PATH = "messages"
DEFAULT_MAX_TOKENS = 8192
_EFFORTS = {"none": None, "minimal": "low"}
_CUT_SHORT: dict[Any, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "schema_enforcement_failed": "length",
    "refusal": "contentFilter",
}


def encode(request: ChatRequest, preset: Preset) -> dict[str, Any]:
    # `output_config.format` takes only a subset of JSON Schema, and only on some models.
    messages = with_one_system_prompt(request)
    effort = _EFFORTS.get(request.reasoning_effort or "none", request.reasoning_effort)
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    # Calls in the history need declared tools, even when the model is to call none.
    called = dict.fromkeys(call.name for message in messages for call in message.calls)
    former = [{"name": name, "input_schema": {"type": "object"}} for name in called]
    return present(
        model=preset.model,
        max_tokens=preset.max_output_tokens or DEFAULT_MAX_TOKENS,
        system=next((message.text for message in messages if message.role == "system"), None),
        messages=_alternating(messages),
        tools=tools or former or None,
        tool_choice={"type": "none"} if former and not tools else None,
        output_config=effort and {"effort": effort},
        temperature=quirks.temperature(preset, effort),
    )


def _alternating(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Merging neighbours puts all results of a round into the one user message that follows it."""
    merged: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "system" or not (blocks := _blocks(message)):
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if merged and merged[-1]["role"] == role:
            merged[-1]["content"] += blocks
        else:
            merged.append({"role": role, "content": blocks})
    return merged


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = present(content=message.text or None, is_error=message.is_error or None)
        return [{"type": "tool_result", "tool_use_id": message.call_id, **result}]
    calls = [_call(call) for call in message.calls]
    if original := message.opaque.get("anthropic"):
        ours = iter(calls)
        return [block | next(ours, {}) if block.get("type") == "tool_use" else block for block in original]
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
        for image in message.images
    ]
    text = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return [*images, *text, *calls]


def _call(call: Call) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def decode(body: dict[str, Any]) -> ChatReply:
    blocks = body["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [
        Call(call_id(block.get("id")), str(block["name"]), read_arguments(block.get("input")))
        for block in blocks
        if block["type"] == "tool_use"
    ]
    thought = any(block["type"] not in ("text", "tool_use") for block in blocks)
    message = Message("assistant", text, calls=calls, opaque={"anthropic": blocks} if thought else {})
    ending = _CUT_SHORT.get(body.get("stop_reason")) or ("toolCalls" if calls else "stop")
    usage = body.get("usage")
    read = tokens(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return ChatReply(message, ending, read, tokens(usage, "output_tokens"))
