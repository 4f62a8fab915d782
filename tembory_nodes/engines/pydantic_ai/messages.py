"""Reads Pydantic AI's messages, and finds the current turn among them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from tembory_nodes.contract.values import json_or
from tembory_nodes.messages.parts import read_arguments
from tembory_nodes.messages.types import Call, Message


def decode(messages: Iterable[ModelMessage]) -> Iterator[Message]:
    """What people, the model and tools have said. The framework's own parts are left out."""
    for message in messages:
        if isinstance(message, ModelResponse):
            calls = [
                Call(one.tool_call_id, one.tool_name, read_arguments(one.args)) for one in message.tool_calls
            ]
            yield Message("assistant", message.text or "", calls=calls)
            continue
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                yield Message("user", words_of(part.content))
            elif isinstance(part, ToolReturnPart):
                text, is_error = part.model_response_str(wrap_if_error=False), part.outcome != "success"
                data = "" if isinstance(value := value_of(part), str) else value
                yield Message("tool", text, call_id=part.tool_call_id, is_error=is_error, data=data)


def words_of(content: str | Sequence[UserContent]) -> str:
    items = [content] if isinstance(content, str) else content
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    return "\n".join(text for text in texts if isinstance(text, str))


def value_of(result: ToolReturnPart) -> Any:
    """The tool's result as a JSON value, without its images and files."""
    text = result.model_response_str(wrap_if_error=False)
    if result.content is None:
        return None
    return text if isinstance(result.content, str) else json_or(text, text)


def last_response(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, Sequence[ModelMessage]]:
    """The model's last response, and the requests after it."""
    for place in reversed(range(len(messages))):
        if isinstance(response := messages[place], ModelResponse):
            return response, messages[place + 1 :]
    return None, messages


def parts_of(messages: Iterable[ModelMessage], kind: type[Any]) -> list[Any]:
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


def waiting_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    """The calls of the last response that have no result."""
    response, later = last_response(messages)
    answered = {part.tool_call_id for part in parts_of(later, ToolReturnPart)}
    return [call for call in response.tool_calls if call.tool_call_id not in answered] if response else []


def unanswered_prompts(messages: Sequence[ModelMessage]) -> list[UserPromptPart]:
    """The user's prompts after the last response, without those that its run added, such as a tool's images."""
    response, later = last_response(messages)
    run_id = response.run_id if response else None
    return parts_of((one for one in later if run_id is None or one.run_id != run_id), UserPromptPart)


def last_prompt(
    messages: Sequence[ModelMessage], own_calls: Collection[tuple[str, str | None]]
) -> UserPromptPart | None:
    """The user's latest prompt. A prompt sent with the result of one of `own_calls` is inside the turn, and
    skipped.
    """
    for message in reversed(messages):
        results = {(part.tool_name, part.tool_call_id) for part in parts_of([message], ToolReturnPart)}
        if (prompts := parts_of([message], UserPromptPart)) and results.isdisjoint(own_calls):
            return prompts[-1]  # type: ignore[no-any-return]
    return None


def split(
    messages: Sequence[ModelMessage], began: datetime | None
) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """Split the messages into the earlier ones and those of the current turn.

    The turn's first prompt is found by its timestamp, `began`, which survives when a processor rewrites the
    text.
    """
    if began is None:
        return [], list(messages)
    starts = [
        (place, index, part.timestamp == began)
        for place, message in enumerate(messages)
        for index, part in enumerate(message.parts)
        if isinstance(part, UserPromptPart)
    ]
    if not starts:
        return [], list(messages)
    # A history processor may have trimmed that part away.
    place, index, _ = next((start for start in reversed(starts) if start[2]), starts[-1])
    request = messages[place]
    assert isinstance(request, ModelRequest)
    before, own = (replace(request, parts=parts) for parts in (request.parts[:index], request.parts[index:]))
    return [*messages[:place], before], [own, *messages[place + 1 :]]
