"""What has been said and done in one run of the node, from the history that it was given to its result."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from tembory_nodes.chat.documents import Document
from tembory_nodes.chat.tools.tool_list import ToolAnswer
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import Moment
from tembory_nodes.memory.formats import layout_for
from tembory_nodes.memory.shown import shown_turns
from tembory_nodes.messages.codecs import history
from tembory_nodes.messages.parts import present, read_arguments
from tembory_nodes.messages.replies import ParsedReply, parse_reply
from tembory_nodes.messages.turns import stored_call
from tembory_nodes.messages.types import Call, ChatReply, FinishReason, Item, Message
from tembory_nodes.store.types import StoredTurn


@dataclass
class Transcript:
    """It grows as the run goes, so an error's result still shows which tools ran."""

    system: Item | None = None
    entries: list[Item] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    """The entries as the model gets them."""
    calls: list[Item] = field(default_factory=list)
    ran: list[ToolCall] = field(default_factory=list)
    """The answered calls, as memory stores them."""
    text: str = ""
    parsed: ParsedReply | None = None
    finish_reason: FinishReason = "stop"
    used: list[Usage] = field(default_factory=list)
    """The tokens of each model call, whether or not its reply was used."""
    report: Callable[[Usage], None] = lambda _: None
    """Reports a call's tokens to the turn that it belongs to."""
    duplicate: bool = False
    unanswered: Literal["paused", "merged"] | None = None
    """Why no model was asked."""

    def resume(self, given: Any) -> None:
        earlier = _read_history(given)
        self.messages += _to_messages(earlier)
        self.entries += [entry for entry in earlier if entry["role"] != "system"]
        if texts := [entry for entry in earlier if entry["role"] == "system"]:
            self.system = texts[0] | {"text": "\n".join(dict.fromkeys(entry["text"] for entry in texts))}

    def instruct(self, system_prompt: str) -> None:
        """The node's own system prompt replaces the one in the history."""
        if system_prompt and system_prompt != self.system_prompt:
            self.system = _entry(Message("system", system_prompt))

    @property
    def system_prompt(self) -> str:
        return self.system["text"] if self.system else ""

    def ask(self, text: str, documents: Sequence[Document] = ()) -> None:
        ids, texts = [document.id for document in documents], [document.quoted() for document in documents]
        self.entries.append(_entry(Message("user", text)) | {"attachments": ids, "attachmentsTexts": texts})
        images = [document.image for document in documents if document.image]
        self.messages += [replace(said, images=images) for said in _to_messages(self.entries[-1:])]

    def take_back(self) -> None:
        """Undo the last `ask`."""
        del self.entries[-1], self.messages[-1]

    def count(self, used: Usage) -> None:
        self.used.append(used)
        self.report(used)

    def hear(self, reply: ChatReply) -> None:
        self.text, self.finish_reason = reply.text, reply.finish_reason
        self.messages.append(reply.message)
        self.entries.append(_entry(reply.message))
        self.calls += self.entries[-1]["toolCalls"]

    def answer(self, call: Call, answer: ToolAnswer, round: int) -> None:
        message = Message("tool", answer.text, answer.images, call_id=call.id, is_error=answer.is_error)
        outcome: dict[str, Any] = {"result": answer.value} if answer.returned else {"error": answer.text}
        # The message that asked for a round's calls stands directly before the first answer.
        opaque = self.messages[-1].opaque
        metadata = present(opaque=opaque or None, guard=answer.blocked)
        self.ran.append(ToolCall.parse(stored_call(call, round) | outcome | {"metadata": metadata}))
        self.messages.append(message)
        if self.entries[-1]["role"] != "tool":
            self.entries.append(_entry(message) | {"toolResponses": []})
        self.entries[-1]["toolResponses"].append(history.tool_response(call.name, message))

    def repeat(self, first: Turn) -> None:
        """Answer a redelivered message as it was answered the first time."""
        entries = layout_for("history").turn(*shown_turns([StoredTurn(0, 0, first)]))
        replies = [entry for entry in entries if entry["role"] != "user"]
        self.entries += replies
        self.calls += [call for entry in replies for call in entry.get("toolCalls", ())]
        self.text, self.duplicate = first.output, True

    def result(self, error: TemboryError | None = None) -> dict[str, Any]:
        """The node's result. Nothing is parsed out of a failed answer, so that no part of it can pass for the whole."""
        parsed = ParsedReply([], [], []) if error else self.parsed or parse_reply(self.text)
        tokens = {
            "input": sum(one.input for one in self.used),
            "output": sum(one.output for one in self.used),
        }
        return {
            "finishReason": self.finish_reason,
            "tokens": {**tokens, "total": sum(tokens.values())},
            "parsed": {"json": parsed.json, "xml": parsed.xml, "code": parsed.code},
            "text": self.text,
            "history": [self.system, *self.entries] if self.system else list(self.entries),
            "toolCalls": list(self.calls),
            **({"duplicate": True} if self.duplicate else {}),
            **({self.unanswered: True} if self.unanswered else {}),
            **({"error": error.to_json()} if error else {}),
        }


def _entry(message: Message) -> Item:
    return history.encode([replace(message, at=history.timestamp())])[0]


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


def _read_history(value: Any) -> list[Item]:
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
    entry = {
        "role": role,
        **checked.model_dump(by_alias=True),
        "dateTime": history.timestamp(checked.date_time),
    }
    return entry if role == "system" else entry | {"environment": "chat"}


def _malformed(message: str, **facts: Any) -> InvalidInput:
    return InvalidInput(message, code="invalid_history", **facts)


def _to_messages(entries: Sequence[Item]) -> Iterator[Message]:
    """All but the system entry. A call without a response gets one that says so, as providers demand."""
    waiting: list[str] = []
    for index, entry in enumerate(entries):
        if entry["role"] == "user":
            entry = entry | {"text": "\n\n".join(filter(None, [entry["text"], *entry["attachmentsTexts"]]))}
        for message in history.decode([entry]) if entry["role"] != "system" else ():
            if message.role != "tool":
                yield from map(_no_result, waiting)
                waiting = [call.id for call in message.calls]
            elif message.call_id in waiting:
                waiting.remove(message.call_id)
            else:
                problem = "answers a call that the assistant entry before it did not make"
                raise _malformed(f"History entry {index} {problem}.", index=index)
            yield message
    yield from map(_no_result, waiting)


def _no_result(call_id: str) -> Message:
    return Message("tool", "This call has no recorded result.", call_id=call_id, is_error=True)
