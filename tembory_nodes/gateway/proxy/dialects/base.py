"""What a dialect provides, and the pieces that both share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import compact, sendable

Object = dict[str, Any]
Role = Literal["system", "user", "assistant", "result"]


@dataclass(frozen=True)
class Entry:
    """One item of a request's history."""

    role: Role
    item: Object
    text: str = ""
    call_id: str = ""
    """The call that a result answers."""


@dataclass(frozen=True)
class Call:
    """A model's request that the client run a tool."""

    id: str
    name: str
    arguments: Any
    kind: str = "function"
    provider_fields: Object = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    body: Object
    text: str
    calls: list[Call]


class Relay(Protocol):
    """Makes one stream for the client from any number of the upstream's."""

    def feed(self, event: Object) -> list[bytes]:
        """What the client may see of this event now. Tool calls and the ending are held back."""

    def gathered(self) -> Object | None:
        """The reply that the events since the last call add up to, or None if they broke off."""

    def close(self, body: Object) -> list[bytes]:
        """Whatever of the final reply the client has yet to see, and the ending."""

    def fail(self, error: Object) -> bytes:
        """An error, once the status line has gone."""


class Dialect(Protocol):
    PATH: str

    def entries(self, body: Object) -> list[Entry]:
        """Raises InvalidInput for a request that the proxy could not guard."""

    def from_memory(self, messages: list[Object]) -> list[Object]:
        """Items for a context, which comes in the Chat Completions format."""

    def request(self, body: Object, items: list[Object]) -> Object:
        """The client's request, with these items as its whole history."""

    def reply(self, body: Object) -> Reply: ...

    def with_calls(self, body: Object, ids: Sequence[str | None]) -> Object:
        """The reply with each of its calls under a new id, or left out where that is None."""

    def said(self, body: Object, request: Object) -> list[Object]:
        """A reply as items of the next request."""

    def result(self, call_id: str, kind: str, content: str | Object) -> Object:
        """The item that answers a call, from a text or from the client's own item."""

    def relay(self, request: Object) -> Relay: ...


def objects(value: Any, name: str) -> list[Object]:
    if not isinstance(value, list) or not value or not all(isinstance(item, dict) for item in value):
        raise InvalidInput(f"`{name}` must be a list of objects, with at least one in it.")
    return value


def unsupported(what: str, remedy: str) -> InvalidInput:
    return InvalidInput(f"The proxy cannot guard {what}. {remedy}", code="unsupported_request")


def role_of(item: Object) -> Role:
    role = item.get("role")
    return "system" if role in ("system", "developer") else "user" if role == "user" else "assistant"


def text_of(content: Any) -> str:
    """The words of a message. Images, sound and files are named, since memory keeps text only."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_part_text, content)))
    return content if isinstance(content, str) else "" if content is None else compact(content)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return text_of(part)
    if "text" in part or "refusal" in part:
        return text_of(part.get("text") or part.get("refusal"))
    kind = str(part.get("type", "attachment")).removeprefix("input_").removesuffix("_url")
    return "" if kind == "thinking" else f"[{kind}]"


def without(mapping: Object, *names: str) -> Object:
    return {name: value for name, value in mapping.items() if name not in names}


def encode(value: Any) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except ValueError:
        return compact(sendable(value)).encode()


def frame(data: Object, name: str | None = None) -> bytes:
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + encode(data) + b"\n\n"
