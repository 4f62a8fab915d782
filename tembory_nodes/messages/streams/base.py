"""The interface for reading a stream, which each API's module implements."""

from typing import Literal, NamedTuple, Protocol

from tembory_nodes.messages.types import Item

DONE: Item = {"type": "[DONE]"}
"""Stands for the line `data: [DONE]`, which is no JSON."""


class Piece(NamedTuple):
    kind: Literal["text", "reasoning"]
    text: str


class Gathering(Protocol):
    """One reply, as its events come in. An event of another shape raises one of `MALFORMED`."""

    def add(self, event: Item) -> list[Piece]:
        """Returns the words that the event brought."""

    def body(self) -> Item | None:
        """The reply as it would have come without a stream, or None if the events broke off."""
