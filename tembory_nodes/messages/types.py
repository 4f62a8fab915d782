"""The one message model. Each provider converts it to its own format at the edge."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from tembory_nodes.contract.values import DEPTH_CEILING, check_depth

FinishReason = Literal["stop", "toolCalls", "length", "contentFilter"]


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True)
class Call:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: Any
    """An object, or the model's own text if that is no JSON object."""
    provider_fields: dict[str, Any] = field(default_factory=dict)
    """Further keys of a Chat Completions tool call, such as a thought signature."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: Sequence[Image] = ()
    calls: Sequence[Call] = ()
    call_id: str = ""
    """The call that a tool message answers."""
    is_error: bool = False
    opaque: dict[str, Any] = field(default_factory=dict)
    """What must go back unchanged, such as reasoning items, under the name of the API that sent it."""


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


def read_arguments(arguments: Any) -> Any:
    """A call's arguments as an object. Text that is no JSON object stays as it is."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        value = json.loads(arguments.strip() or "{}", parse_constant=int)  # int refuses NaN and Infinity.
        check_depth(value, DEPTH_CEILING // 2)
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments
