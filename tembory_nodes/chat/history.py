"""The history variable: reading it, turning it into messages, and adding to it."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from tembory_nodes.chat.documents.attached import Document
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import Moment
from tembory_nodes.messages.types import Call, Message, read_arguments
from tembory_nodes.providers import context_ids

Entry = dict[str, Any]
_NO_RESULT = "This call has no recorded result."


class _Part(CamelModel):
    model_config = ConfigDict(extra="ignore")


class _Call(_Part):
    name: str = Field(min_length=1)
    arguments: Any = Field(default_factory=dict)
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
    tool_calls: list[_Call] = Field(default_factory=list)

    @field_validator("tool_calls")
    @classmethod
    def _read_arguments(cls, calls: list[_Call]) -> list[_Call]:
        return [call.model_copy(update={"arguments": read_arguments(call.arguments)}) for call in calls]


class _Tool(_Entry):
    tool_responses: list[_ToolResponse]


_ROLES: dict[str, type[_Entry]] = {"system": _System, "user": _User, "assistant": _Assistant, "tool": _Tool}


def entry(role: str, at: datetime | None = None, /, **fields: Any) -> Entry:
    moment = (at or datetime.now(UTC)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    environment = {} if role == "system" else {"environment": "chat"}
    return {"role": role, **fields, "dateTime": moment, **environment}


def user_entry(text: str, documents: Sequence[Document]) -> Entry:
    ids, texts = [document.id for document in documents], [document.quoted() for document in documents]
    return entry("user", text=text, attachments=ids, attachmentsTexts=texts)


def assistant_entry(message: Message) -> Entry:
    calls = []
    for index, call in enumerate(message.calls):
        context_id = context_ids.pack(call.id, call.provider_fields, None if index else message.opaque)
        calls.append({"name": call.name, "arguments": call.arguments, "contextId": context_id, "id": call.id})
    return entry("assistant", text=message.text, toolCalls=calls)


def tool_response(call: Call, answer: Message) -> Entry:
    response = {"isError": answer.is_error, "content": [{"type": "text", "text": answer.text}]}
    return {"name": call.name, "id": call.id, "response": response}


def read_history(value: Any) -> list[Entry]:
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


def _read_entry(index: int, given: Any) -> Entry:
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
    return entry(role, checked.date_time, **checked.model_dump(by_alias=True))


def _malformed(message: str, **facts: Any) -> InvalidInput:
    return InvalidInput(message, code="invalid_history", **facts)


def to_messages(entries: Sequence[Entry]) -> Iterator[Message]:
    """All but the system entry. A call without a response gets one that says so, as providers demand."""
    waiting: list[Call] = []
    for index, given in enumerate(entries):
        if given["role"] == "tool":
            yield from (_answer(index, response, waiting) for response in given["toolResponses"])
        elif given["role"] != "system":
            yield from _unanswered(waiting)
            message = _said(given)
            waiting = list(message.calls)
            yield message
    yield from _unanswered(waiting)


def _said(given: Entry) -> Message:
    if given["role"] == "user":
        return Message("user", "\n\n".join(filter(None, [given["text"], *given["attachmentsTexts"]])))
    calls: list[Call] = []
    opaque: dict[str, Any] = {}
    for call in given["toolCalls"]:
        provider_fields, of_message = context_ids.unpack(call["contextId"])
        opaque |= of_message
        calls.append(Call(call["id"], call["name"], call["arguments"], provider_fields))
    return Message("assistant", given["text"], calls=calls, opaque=opaque)


def _answer(index: int, given: Entry, waiting: list[Call]) -> Message:
    call = next((call for call in waiting if call.id == given["id"]), None)
    if call is None:
        message = f"History entry {index} answers a call that the assistant entry before it did not make."
        raise _malformed(message, index=index)
    waiting.remove(call)
    text = "\n".join(part["text"] for part in given["response"]["content"])
    return Message("tool", text, call_id=call.id, is_error=given["response"]["isError"])


def _unanswered(waiting: list[Call]) -> list[Message]:
    return [Message("tool", _NO_RESULT, call_id=call.id, is_error=True) for call in waiting]
