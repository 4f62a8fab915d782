"""What is written to a conversation, and the answer to a write."""

import re
from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import Json, JsonObject, Moment, Name, as_text

Role = Literal["user", "assistant", "staff", "tool"]
_PARTS = {
    "user": ("input", "attachments"),
    "assistant": ("output",),
    "staff": ("output",),
    "tool": ("tools",),
}


class ToolCall(Model):
    """One call of a tool. Leaving `result` out means that there was none, which differs from null."""

    name: str
    arguments: Json = Field(default_factory=dict)
    result: Json = None
    error: str | None = None
    id: str | None = None
    """The provider's call id. It may be missing or repeat."""
    round: int = Field(default=0, ge=0, lt=2**31)
    """Calls that the model asked for together share a round. Rounds count from 0."""
    provider_fields: JsonObject = Field(default_factory=dict)
    """Opaque keys of the provider's own tool call, such as a thought signature, to send back unchanged."""
    metadata: JsonObject = Field(default_factory=dict)

    @property
    def has_result(self) -> bool:
        return "result" in self.model_fields_set

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ToolCall) and vars(self) == vars(other) and self.has_result == other.has_result
        )

    @model_serializer(mode="wrap")
    def _omit_missing_result(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # A return annotation would replace the fields in the JSON Schema.
        fields = serialize(self)
        if not self.has_result:
            fields.pop("result", None)
        return fields


class Attachment(Model):
    """A document that came with the input."""

    name: str
    id: str | None = None
    media_type: str | None = None
    text: str | None = None


class Turn(Model):
    """One input, the tools that ran for it, and the output."""

    input: str = ""
    output: str = ""
    tools: list[ToolCall] = Field(default_factory=list)
    at: Moment | None = None
    """Filled in by the store when left out. A time without a zone is taken as UTC."""
    status: Literal["completed", "failed"] = "completed"
    user: Name | None = None
    attachments: list[Attachment] = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    role: Role | None = None
    """Set if it is no exchange, but one side's message alone, or calls that ran after their approval."""
    author: Name | None = None
    """The colleague who wrote the message, or approved the calls."""
    tokens: list[Usage] = Field(default_factory=list)
    """What its model calls used. A stored turn has one sum for each model. They are no part of its content hash."""

    @model_validator(mode="after")
    def _has_one_side(self) -> Self:
        for part in ("input", "attachments", "tools", "output") if self.role else ():
            if self.role and getattr(self, part) and part not in _PARTS[self.role]:
                raise ValueError(f"a turn with the role {self.role} has no {part}. Leave one of the two out")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Turn) and vars(self) == vars(other)

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values, exactly: lone surrogates and NaN stay. `Turn.parse` reverses it."""
        tools = [
            {name: value for name, value in vars(call).items() if name != "result" or call.has_result}
            for call in self.tools
        ]
        attachments = [dict(vars(attachment)) for attachment in self.attachments]
        at = self.at.isoformat() if self.at else None
        fields = {**vars(self), "tools": tools, "attachments": attachments, "at": at}
        fields["tokens"] = [used.model_dump(exclude_none=True) for used in self.tokens] or None
        # These are left out when empty, so that stored content hashes stay valid.
        for name in ("role", "author", "tokens"):
            if fields[name] is None:
                del fields[name]
        return fields

    def texts(self) -> list[str]:
        """Everything that was said, attached or returned, in order."""
        texts = [self.input]
        for attachment in self.attachments:
            texts += [attachment.name, attachment.text or ""]
        for call in self.tools:
            result = as_text(call.result) if call.has_result else ""
            texts += [call.name, as_text(call.arguments), result, call.error or ""]
        return [text for text in (*texts, self.output) if text]


class Receipt(Model):
    """Proof that a turn is stored."""

    conversation: str
    turn_id: str
    revision: int
    content_hash: str
    duplicate: bool = False
    """The key was written before. This is that first receipt, and nothing was stored now."""
    error: str | None = None
    """Why a best-effort write stored nothing. The revision is then 0."""


class Pause(Model):
    """While it lasts, a conversation's messages are stored and not answered."""

    at: Moment
    until: Moment | None = None
    """None if it lasts until someone resumes."""
    by: Name | None = None
    """None while the agent has asked for a person, and nobody has taken over."""
    reason: str | None = None
    """Why the agent asked."""


def turn_id(revision: int) -> str:
    return f"t{revision}"


def revision_of(turn: object) -> int | None:
    """The number in a turn's id, such as t12, or None if it is no such id."""
    named = re.fullmatch(r"t?([1-9][0-9]{0,8})", str(turn).strip())
    return int(named[1]) if named else None
