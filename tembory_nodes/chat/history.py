"""The history variable: checking it, and turning it into messages that a provider takes."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import Moment
from tembory_nodes.messages.codecs.history import decode, timestamp
from tembory_nodes.messages.parts import read_arguments
from tembory_nodes.messages.types import Item, Message

_NO_RESULT = "This call has no recorded result."


class _Part(CamelModel):
    model_config = ConfigDict(extra="ignore")


class _ToolCall(_Part):
    name: str = Field(min_length=1)
    arguments: Annotated[Any, AfterValidator(read_arguments)] = Field(default_factory=dict)
    context_id: Any = None
    id: str = ""


class _Content(_Part):
    type: str = Field(default="text", pattern="^text$")
    text: str


class _Response(_Part):
    is_error: bool = False
    content: list[_Content]


class _ToolResponse(_Part):
    name: str = ""
    id: str = ""
    response: _Response


class _Entry(_Part):
    date_time: Moment | None = Field(default=None, exclude=True)


class _System(_Entry):
    text: str


class _User(_System):
    attachments: list[str] = Field(default_factory=list)
    attachments_texts: list[str] = Field(default_factory=list)


class _Assistant(_Entry):
    text: str = ""
    tool_calls: list[_ToolCall] = Field(default_factory=list)


class _Tool(_Entry):
    tool_responses: list[_ToolResponse]


_ROLES: dict[str, type[_Entry]] = {"system": _System, "user": _User, "assistant": _Assistant, "tool": _Tool}


def read_history(value: Any) -> list[Item]:
    """The entries, with what was optional filled in. Raises InvalidInput, naming a wrong one by its index."""
    try:
        for _ in range(2):  # A log often holds the JSON inside a JSON string.
            if isinstance(value, str):
                value = json.loads(value.strip().removeprefix("\ufeff") or "[]", strict=False)
    except (ValueError, RecursionError) as error:
        raise _malformed(f"The history is text, but not JSON: {error}. Paste all of it.") from None
    if not isinstance(value, list | None):
        raise _malformed("The history must be an array. To continue a chat, name its result's `history`.")
    return [_read_entry(index, given) for index, given in enumerate(value or [])]


def _read_entry(index: int, given: Any) -> Item:
    role = given.get("role") if isinstance(given, dict) else None
    if not isinstance(role, str) or role not in _ROLES:
        raise _malformed(f"History entry {index} needs a role: system, user, assistant or tool.", index=index)
    fields = {name: value for name, value in given.items() if value is not None}
    if role == "assistant" and not fields.keys() & {"text", "toolCalls"}:
        raise _malformed(f"History entry {index} needs text or toolCalls.", index=index)
    try:
        checked = _ROLES[role].parse(fields, f"history entry {index}")
    except InvalidInput as error:
        raise _malformed(str(error), index=index) from None
    entry = {"role": role, **checked.model_dump(by_alias=True), "dateTime": timestamp(checked.date_time)}
    return entry if role == "system" else entry | {"environment": "chat"}


def _malformed(message: str, **facts: Any) -> InvalidInput:
    return InvalidInput(message, code="invalid_history", **facts)


def to_messages(entries: Sequence[Item]) -> Iterator[Message]:
    """All but the system entry. A call without a response gets one that says so, as providers demand."""
    waiting: list[str] = []
    for index, entry in enumerate(entries):
        if entry["role"] == "user":
            entry = entry | {"text": "\n\n".join(filter(None, [entry["text"], *entry["attachmentsTexts"]]))}
        for message in decode([entry]) if entry["role"] != "system" else ():
            if message.role != "tool":
                yield from _unanswered(waiting)
                waiting = [call.id for call in message.calls]
            elif message.call_id in waiting:
                waiting.remove(message.call_id)
            else:
                problem = "answers a call that the assistant entry before it did not make"
                raise _malformed(f"History entry {index} {problem}.", index=index)
            yield message
    yield from _unanswered(waiting)


def _unanswered(call_ids: list[str]) -> list[Message]:
    return [Message("tool", _NO_RESULT, call_id=call_id, is_error=True) for call_id in call_ids]
