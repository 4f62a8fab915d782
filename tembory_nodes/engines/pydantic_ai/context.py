"""Puts memory's context in place of a request's earlier messages, fitted to the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from tembory_nodes.engines.pydantic_ai.messages import decode, parts_of, split
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.types import Item, Message

# The other parts of a request are system prompts, or say which instructions and tools are in force.
_SPOKEN = {"user-prompt", "tool-return", "retry-prompt", "retry-feedback", "compaction", "speech"}
_OWN = "(the message)"
"""Stands for the user's message while the context is fitted."""


def with_memory(
    request: ModelRequestContext, context: list[Item], began: datetime | None
) -> list[ModelMessage]:
    """The request's messages, with the context in place of the earlier turns.

    The current turn's messages remain the framework's objects, so they keep their images and reasoning.
    """
    earlier, own = split(request.messages, began)
    kept = [
        part
        for message in earlier
        if isinstance(message, ModelRequest)
        for part in message.parts
        if part.part_kind not in _SPOKEN and not part.part_kind.endswith("-return")
    ]
    model, parameters = request.model, request.model_request_parameters
    has_prompt = kept or parameters.instruction_parts or parameters.prompted_output_instructions
    rest = {
        # Anthropic takes any number of system prompts.
        "instructions": has_prompt and model.system != "anthropic",
        "tools": [{"name": tool.name} for tool in (*parameters.function_tools, *parameters.output_tools)],
    }

    def fitted(*later: Item) -> list[Item]:
        items = [*context, {"role": "user", "content": _OWN}, *later]
        return fit(items, "pydantic-ai", model.model_name, model.system, rest)

    *history, last = chat_completions.decode(fitted())
    if rounds := [one for one in decode(own) if one.calls or one.role == "tool"]:
        own = _with_ids(own, fitted(*chat_completions.encode(rounds)))
    # If the model's roles must alternate, fitting has merged the end of the context into the user's message.
    lead = last.text.removesuffix(_OWN)
    messages = _joined([*kept, *_parts(history)], _led_by(lead, own))
    replies = sum(isinstance(one, ModelResponse) for one in own)
    return _marked(messages, replies) if _takes_our_cache_mark(request) else messages


def _takes_our_cache_mark(request: ModelRequestContext) -> bool:
    """Whether to add a cache mark: only for Anthropic, and not if the user sets marks, which may clash with
    ours.
    """
    settings = {**(request.model.settings or {}), **(request.model_settings or {})}
    items = (item for part in parts_of(request.messages, UserPromptPart) for item in part.content)
    return (
        request.model.system == "anthropic"
        and not any("cache" in name for name in settings)
        and not any(isinstance(item, CachePoint) for item in items)
    )


def _marked(messages: list[ModelMessage], own_replies: int) -> list[ModelMessage]:
    """Add a cache mark after the context's last reply, which is where its stable prefix ends."""
    replies = [place for place, one in enumerate(messages) if isinstance(one, ModelResponse)]
    for place in replies[: len(replies) - own_replies][-1:]:
        after = messages[place + 1]
        if (
            isinstance(after, ModelRequest)
            and after.parts
            and isinstance(said := after.parts[0], UserPromptPart)
        ):
            content = [said.content] if isinstance(said.content, str) else said.content
            parts = [replace(said, content=[CachePoint(), *content]), *after.parts[1:]]
            messages[place + 1] = replace(after, parts=parts)
    return messages


def _parts(history: Sequence[Message]) -> Iterator[Any]:
    names: dict[str, str] = {}
    for message in history:
        if message.role == "tool":
            yield ToolReturnPart(names.get(message.call_id, ""), message.text, message.call_id)
        elif message.text:
            yield {"system": SystemPromptPart, "user": UserPromptPart, "assistant": TextPart}[message.role](
                message.text
            )
        for call in message.calls:
            names[call.id] = call.name
            yield ToolCallPart(call.name, call.arguments, call.id)


def as_messages(history: Sequence[Message]) -> list[ModelMessage]:
    return _grouped(_parts(history))


def _grouped(parts: Iterable[Any]) -> list[ModelMessage]:
    return [
        ModelResponse(list(group)) if is_reply else ModelRequest(list(group))
        for is_reply, group in groupby(parts, lambda part: isinstance(part, TextPart | ToolCallPart))
    ]


def _joined(parts: list[Any], own: list[ModelMessage]) -> list[ModelMessage]:
    messages = _grouped(parts)
    if messages and isinstance(before := messages[-1], ModelRequest) and isinstance(own[0], ModelRequest):
        return [*messages[:-1], replace(own[0], parts=[*before.parts, *own[0].parts]), *own[1:]]
    return messages + own


def _led_by(lead: str, own: list[ModelMessage]) -> list[ModelMessage]:
    first = own[0]
    if not lead:
        return own
    if isinstance(first, ModelRequest) and first.parts and isinstance(said := first.parts[0], UserPromptPart):
        return [replace(first, parts=[framed(said, lead, ""), *first.parts[1:]]), *own[1:]]
    return [ModelRequest([UserPromptPart(lead.rstrip())]), *own]


def framed(part: UserPromptPart, before: str, after: str) -> UserPromptPart:
    if isinstance(part.content, str):
        return replace(part, content=before + part.content + after)
    first, last = ([text.strip("\n")] if text else [] for text in (before, after))
    return replace(part, content=[*first, *part.content, *last])


def _with_ids(own: list[ModelMessage], fitted: list[Item]) -> list[ModelMessage]:
    """Give the turn's calls the ids that fitting chose for them, which don't collide with those in the
    context.
    """
    count = len(parts_of(own, ToolCallPart))
    ids = [call["id"] for item in fitted for call in item.get("tool_calls", ())]
    if len(ids) < count:  # Fitting dropped the calls, because it takes this model to support none.
        return own
    new, given = iter(ids[len(ids) - count :]), dict[str, list[str]]()

    def renamed(part: Any) -> Any:
        if isinstance(part, ToolCallPart):
            given.setdefault(part.tool_call_id, []).append(id := next(new))
        elif isinstance(part, ToolReturnPart) and given.get(part.tool_call_id):
            id = given[part.tool_call_id].pop(0)
        else:
            return part
        return part if id == part.tool_call_id else replace(part, tool_call_id=id)

    messages: list[Any] = own
    return [replace(message, parts=list(map(renamed, message.parts))) for message in messages]
