"""The one message model. A codec converts it to each format at the edge."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from tembory_nodes.contract.usage import Usage, reported

Item = dict[str, Any]
"""A message, or a part of one, as some format spells it."""
Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "toolCalls", "length", "contentFilter"]


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass
class Call:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: Any
    """An object, or the model's own text if that is no JSON object."""
    provider_fields: dict[str, Any] = field(default_factory=dict)
    """Further keys of a Chat Completions tool call, such as a thought signature."""
    kind: str = "function"
    """Or `custom`, whose arguments are free text, or the type of a provider's own call, such as a click."""


@dataclass
class Message:
    """Change one with `dataclasses.replace`. It is not frozen only because every read builds dozens."""

    role: Role
    text: str = ""
    images: Sequence[Image] = ()
    calls: Sequence[Call] = ()
    call_id: str = ""
    """The call that a tool message answers."""
    is_error: bool = False
    opaque: dict[str, Any] = field(default_factory=dict)
    """What must go back unchanged, such as reasoning items, under the name of the API that sent it."""
    data: Any = ""
    """A tool's result, if that is other JSON than a text."""
    at: str | None = None
    """When it was said, in ISO 8601."""
    source: tuple[str, Sequence[Item]] = field(default=("", ()), init=False, repr=False, compare=False)
    """The format and the items that it was read from, to be passed on as they are. A changed copy has none."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ChatRequest:
    """One call of a model. An option that is None is taken from the preset."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    """Asks for JSON of this shape. Not every server enforces it, so validate the reply."""
    reasoning_effort: str | None = None
    deadline_seconds: float | None = None
    """How long the call may take in all, retries included."""
    connect_timeout_seconds: float | None = None


@dataclass(frozen=True)
class ChatReply:
    message: Message
    finish_reason: FinishReason = "stop"
    """A refusal is `contentFilter`, with the model's words as the text."""
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning: str = ""
    """As far as the provider shows it in a field of its own."""
    warnings: Sequence[str] = ()
    """Sentences for the user, such as that a parameter was left out."""
    cached_tokens: int = 0
    """The part of `input_tokens` that came from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was put into that cache."""

    def usage(self, model: str) -> Usage:
        counts = (self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens)
        return reported(model, *counts)

    @property
    def text(self) -> str:
        return self.message.text


@runtime_checkable
class ChatModel(Protocol):
    @property
    def name(self) -> str:
        """The provider's name for the model."""

    def complete(self, request: ChatRequest) -> ChatReply:
        """Raises ModelError. A reply that was cut off or refused is returned, with its finish reason."""
