"""OpenAI's Chat Completions format, which most other servers speak too."""

from typing import Any

from tembory_nodes.contract.values import as_text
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

PATH = "chat/completions"
_CALL_KEYS = frozenset({"id", "type", "function", "index"})
_MESSAGE_KEYS = frozenset(
    {"role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio"}
)
_CUT_SHORT: dict[Any, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "contentFilter",
}


def encode(request: ChatRequest, preset: Preset) -> dict[str, Any]:
    effort = request.reasoning_effort
    is_openai = preset.provider in ("openai", "azure")
    # OpenAI's reasoning models reject the older name, and Ollama reads no other.
    modern = is_openai or quirks.reasons(preset.model, None)
    # Other servers turn a schema into a grammar, which the model never sees and which rules out tool calls.
    messages = request.messages if is_openai else with_one_system_prompt(request)
    schema = request.output_schema if is_openai or not request.tools else None
    return present(
        model=preset.model,
        messages=[_message(message) for message in messages],
        tools=[{"type": "function", "function": vars(tool)} for tool in request.tools] or None,
        response_format=schema
        and {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        reasoning_effort=effort,
        temperature=quirks.temperature(preset, effort),
        **{"max_completion_tokens" if modern else "max_tokens": preset.max_output_tokens},
    )


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    sent = {**message.opaque.get("chat", {}), "role": message.role, "content": message.text}
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
        sent["content"] = [{"type": "text", "text": message.text}, *images]
    if message.calls:
        sent |= {"content": message.text or None, "tool_calls": [_call(call) for call in message.calls]}
    return sent


def _call(call: Call) -> dict[str, Any]:
    # Servers that parse the history reject arguments that are no JSON, even their own model's.
    arguments = as_text(call.arguments) if isinstance(call.arguments, dict) else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {**call.provider_fields, "id": call.id, "type": "function", "function": function}


def decode(body: dict[str, Any]) -> ChatReply:
    choice = body["choices"][0]
    ending = _CUT_SHORT.get(choice.get("finish_reason"))
    if choice.get("error") or choice.get("finish_reason") == "error":
        raise ValueError("the reply broke off")
    sent = (choice.get("message") or {}) if ending else choice["message"]
    message = read_message(sent)
    if refusal := sent.get("refusal"):
        message, ending = Message("assistant", str(refusal)), "contentFilter"
    usage = body.get("usage")
    read = tokens(usage, "prompt_tokens")
    # Gemini counts thinking only in the total.
    written = max(tokens(usage, "completion_tokens"), tokens(usage, "total_tokens") - read)
    return ChatReply(message, ending or ("toolCalls" if message.calls else "stop"), read, written)


def read_message(sent: dict[str, Any]) -> Message:
    """A message of any role, as the server or memory's `openai` format gives it."""
    content = sent.get("content") or ""
    if not isinstance(content, str):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    if sent.get("role") == "tool":
        return Message("tool", content, call_id=sent["tool_call_id"])
    legacy = [{"function": sent["function_call"]}] if sent.get("function_call") else []
    calls = [_read_call(call) for call in sent.get("tool_calls") or legacy]
    further = {key: value for key, value in sent.items() if key not in _MESSAGE_KEYS and value}
    opaque = {"chat": further} if further and calls else {}
    return Message(sent.get("role") or "assistant", content, calls=calls, opaque=opaque)


def _read_call(call: dict[str, Any]) -> Call:
    function = call["function"]
    further = {key: value for key, value in call.items() if key not in _CALL_KEYS}
    arguments = read_arguments(function.get("arguments"))
    return Call(call_id(call.get("id")), str(function.get("name") or ""), arguments, further)
