"""What a dialect provides, and the pieces that both share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import strict_json
from tembory_nodes.messages.parts import MALFORMED, sourced, text_of
from tembory_nodes.messages.types import Item, Message


class Relay(Protocol):
    """Makes one stream for the client from any number of the upstream's."""

    def feed(self, event: Item) -> list[bytes]:
        """What the client may see of this event now. Tool calls and the ending are held back."""

    def gathered(self) -> Item | None:
        """The reply that the events since the last call add up to, or None if they broke off."""

    def close(self, body: Item) -> list[bytes]:
        """Whatever of the final reply the client has yet to see, and the ending."""

    def fail(self, error: Item) -> bytes:
        """An error, once the status line has gone."""


class Dialect(Protocol):
    PATH: str
    TEXT_TYPE: str
    """Of a block of text in a user's message."""

    def messages(self, body: Item) -> list[Message]:
        """Raises InvalidInput for a request that the proxy could not guard."""

    def from_memory(self, messages: list[Item]) -> list[Item]:
        """Items for a context, which comes in the Chat Completions format."""

    def request(self, body: Item, items: list[Item]) -> Item:
        """The client's request, with these items as its whole history."""

    def reply(self, body: Item) -> Message: ...

    def answer(self, text: str, name: str, model: str) -> Item:
        """A reply that no model was asked for."""

    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        """The reply with each of its calls under a new id, or left out where that is None."""

    def said(self, body: Item, request: Item) -> list[Item]:
        """A reply as items of the next request."""

    def result(self, call_id: str, kind: str, content: str | Item) -> Item:
        """The item that answers a call, from a text or from the client's own item."""

    @property
    def Stream(self) -> Callable[[Item], Relay]:
        """Its relay, made from the client's request."""


def read_items(decode: Callable[[list[Item]], list[Message]], items: Any, name: str) -> list[Message]:
    """One message for each item. What can't be read is passed on too, for the provider to judge."""
    if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
        raise InvalidInput(f"`{name}` must be a list of objects, with at least one in it.")
    messages = []
    for item in items:
        try:
            message = decode([item])[0]
        except MALFORMED:
            message = sourced(Message("assistant"), "", item)
        messages.append(with_item(message, item))
    return messages


def with_item(message: Message, item: Item) -> Message:
    """Images, sound and files are named in the text, since memory keeps nothing else."""
    content = item.get("content") if "role" in item else item.get("output") if message.call_id else None
    text = text_of(content, name_attachments=True)
    return sourced(replace(message, text=text), message.source[0], item)


def item_of(message: Message) -> Item:
    """As the client sent it."""
    return message.source[1][0]


def unsupported(what: str, remedy: str) -> InvalidInput:
    return InvalidInput(f"The proxy cannot guard {what}. {remedy}", code="unsupported_request")


def frame(data: Item, name: str | None = None) -> bytes:
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + strict_json(data) + b"\n\n"
