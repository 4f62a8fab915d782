"""The three APIs: the options of a request, and the envelope of a reply. The codecs do the messages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tembory_nodes.contract.values import compact
from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import joined_prompt, new_call_id
from tembory_nodes.messages.parts import blocks_of, present, without
from tembory_nodes.messages.types import ChatReply, ChatRequest, FinishReason, Item, Message
from tembory_nodes.providers import quirks
from tembory_nodes.providers.presets import Preset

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


class Api(NamedTuple):
    path: str
    request: Callable[[ChatRequest, Preset], Item]
    reply: Callable[[Item], ChatReply]


def _chat_request(request: ChatRequest, preset: Preset) -> Item:
    effort = request.reasoning_effort
    is_openai = preset.provider in ("openai", "azure")
    # OpenAI's reasoning models reject the older name, and Ollama reads no other.
    modern = is_openai or quirks.reasons(preset.model, None)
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
        temperature=quirks.temperature(preset, effort),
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
        include=["reasoning.encrypted_content"] if quirks.reasons(preset.model, effort) else None,
        temperature=quirks.temperature(preset, effort),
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
        temperature=quirks.temperature(preset, effort),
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


APIS = {
    "chat": Api("chat/completions", _chat_request, _chat_reply),
    "responses": Api("responses", _responses_request, _responses_reply),
    "anthropic": Api("messages", _anthropic_request, _anthropic_reply),
}
