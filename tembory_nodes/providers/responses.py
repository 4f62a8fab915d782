"""OpenAI's Responses format, without state on the server."""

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
from tembory_nodes.providers.wire import call_id, present, tokens

PATH = "responses"


def encode(request: ChatRequest, preset: Preset) -> dict[str, Any]:
    effort = request.reasoning_effort
    schema = request.output_schema
    return present(
        model=preset.model,
        input=[item for message in request.messages for item in _items(message)],
        tools=[{"type": "function", **vars(tool), "strict": False} for tool in request.tools] or None,
        text=schema
        and {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}},
        reasoning=effort and {"effort": effort},
        include=["reasoning.encrypted_content"] if quirks.reasons(preset.model, effort) else None,
        temperature=quirks.temperature(preset, effort),
        max_output_tokens=preset.max_output_tokens,
        store=False,
    )


def _items(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    if message.images:
        images = [
            {"type": "input_image", "image_url": image.url, "detail": "auto"} for image in message.images
        ]
        return [{"role": message.role, "content": [{"type": "input_text", "text": message.text}, *images]}]
    calls = [_call(call) for call in message.calls]
    if original := message.opaque.get("responses"):
        # A reasoning item is valid only before the very item that it led to.
        ours = iter(calls)
        return [item | next(ours, {}) if item.get("type") == "function_call" else item for item in original]
    said = [{"role": message.role, "content": message.text}] if message.text or not calls else []
    return said + calls


def _call(call: Call) -> dict[str, Any]:
    arguments = as_text(call.arguments)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def decode(body: dict[str, Any]) -> ChatReply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ValueError(f"the response is {status}")
    items = body["output"]
    said = [item for item in items if item["type"] == "message"]
    answers = [item for item in said if item.get("phase") != "commentary"] or said
    parts = [part for item in answers for part in item["content"]]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    calls = [
        Call(call_id(item.get("call_id")), str(item["name"]), read_arguments(item.get("arguments")))
        for item in items
        if item["type"] == "function_call"
    ]
    ending: FinishReason = "toolCalls" if calls else "stop"
    reason = (body.get("incomplete_details") or {}).get("reason")
    if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
        ending = "contentFilter"
    elif status == "incomplete":
        ending = "length"
    reasoned = any(item["type"] == "reasoning" or item.get("phase") for item in items)
    message = Message("assistant", text, calls=calls, opaque={"responses": items} if reasoned else {})
    usage = body.get("usage")
    return ChatReply(message, ending, tokens(usage, "input_tokens"), tokens(usage, "output_tokens"))
