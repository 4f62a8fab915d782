"""What a script is given and what it answers, and the little that all the APIs share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as text are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    provider_fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """One answer. With a `status` other than 200 it is an error, and `text` is its message."""

    text: str = ""
    calls: Sequence[Call] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    delay_seconds: float = 0
    """`math.inf` hangs until the server stops."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    """Bytes, a JSON value or an iterator of bytes, to send in place of the generated body."""
    piece_seconds: float = 0
    """The pause after each event of a stream."""
    input_tokens: int = 10
    """This includes `cached_tokens` and `cache_write_tokens`. Each API reports them in its own way."""
    output_tokens: int = 5
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    """Gemini's API has no such figure."""


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The request's `messages`, the `input` of a Responses request, or Gemini's `contents`."""
        messages = self.body.get("messages", self.body.get("input", self.body.get("contents", [])))
        return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def arguments_of(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def pieces(text: str) -> list[str]:
    return [text[start : start + 8] for start in range(0, len(text), 8)]
