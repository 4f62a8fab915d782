"""Reads the envelope of each API's reply: how it ended, and what it cost."""

from typing import Any

from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import new_call_id
from tembory_nodes.messages.parts import blocks_of
from tembory_nodes.messages.types import ChatReply, FinishReason, Item, Message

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


def chat_reply(body: Item) -> ChatReply:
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


def responses_reply(body: Item) -> ChatReply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ValueError(f"the response is {status}")
    ending: FinishReason | None = "length" if status == "incomplete" else None
    refused = any(blocks_of(item.get("content"), "refusal") for item in body["output"])
    if refused or (body.get("incomplete_details") or {}).get("reason") == "content_filter":
        ending = "contentFilter"
    message = responses.decode_reply(body["output"])
    return _reply(message, ending, _tokens(body, "input_tokens"), _tokens(body, "output_tokens"))


def anthropic_reply(body: Item) -> ChatReply:
    message, ending = anthropic.decode_reply(body["content"]), _CUT_SHORT.get(body.get("stop_reason"))
    read = _tokens(body, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return _reply(message, ending, read, _tokens(body, "output_tokens"))


def _reply(message: Message, ending: FinishReason | None, read: int, written: int) -> ChatReply:
    for call in message.calls:
        call.id = call.id or new_call_id()  # Some local servers send none.
    return ChatReply(message, ending or ("toolCalls" if message.calls else "stop"), read, written)


def _tokens(body: Item, *names: str) -> int:
    usage = body.get("usage")
    counts = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    return sum(number for number in counts if isinstance(number, int))
