"""Reads the envelope of each API's reply: how it ended, and what the model thought."""

import re
from typing import Any

from tembory_nodes.messages.codecs import anthropic, chat_completions, responses
from tembory_nodes.messages.fitting import new_call_id
from tembory_nodes.messages.parts import blocks_of, text_of
from tembory_nodes.messages.streams.chat import reasoning_of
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
# Gemini appends its own reason, as in `content_filter: RECITATION`. Some routers pass on only that reason.
_FILTERED = re.compile("(?i)content_filter|recitation|safety|prohibited_content|blocklist|spii")
_FAILED = re.compile("(?i).*error|abort(?:ed)?|insufficient_system_resource|.*malformed_function_call")


class BrokeOff(Exception):
    """The server ended the reply early, and gave no error that says why."""


def chat_reply(body: Item) -> ChatReply:
    choice = body["choices"][0]
    reason = str(choice.get("finish_reason"))
    if _FAILED.fullmatch(reason):
        raise BrokeOff
    ending = "contentFilter" if _FILTERED.match(reason) else _CUT_SHORT.get(reason)
    sent = (choice.get("message") or {}) if ending else choice["message"]
    message = chat_completions.decode_reply(sent)
    if refusal := sent.get("refusal"):
        message, ending = Message("assistant", str(refusal)), "contentFilter"
    return _reply(message, ending, [reasoning_of(sent)])


def responses_reply(body: Item) -> ChatReply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ValueError(f"the response is {status}")
    ending: FinishReason | None = "length" if status == "incomplete" else None
    refused = any(blocks_of(item.get("content"), "refusal") for item in body["output"])
    if refused or (body.get("incomplete_details") or {}).get("reason") == "content_filter":
        ending = "contentFilter"
    message = responses.decode_reply(body["output"])
    thoughts = [
        text_of(one.get("content") or one.get("summary")) for one in blocks_of(body["output"], "reasoning")
    ]
    return _reply(message, ending, thoughts)


def anthropic_reply(body: Item) -> ChatReply:
    message, ending = anthropic.decode_reply(body["content"]), _CUT_SHORT.get(body.get("stop_reason"))
    thoughts = [text_of(block.get("thinking")) for block in blocks_of(body["content"], "thinking")]
    return _reply(message, ending, thoughts)


def _reply(message: Message, ending: FinishReason | None, thoughts: list[str]) -> ChatReply:
    for call in message.calls:
        call.id = call.id or new_call_id()  # Some local servers send none.
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return ChatReply(message, ending or ("toolCalls" if message.calls else "stop"), reasoning=reasoning)
