"""A client's request, taken apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import takewhile
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of, with_item
from tembory_nodes.gateway.proxy.identity import (
    METADATA_KEYS,
    Markers,
    check_run,
    conversation_of,
    optional_id,
)
from tembory_nodes.messages.fitting import joined_prompt
from tembory_nodes.messages.parts import text_of, without
from tembory_nodes.messages.turns import exchanges
from tembory_nodes.messages.types import Item, Message


@dataclass(frozen=True)
class Exchange:
    """One turn of the history that a client sent: the user's messages, and all that followed them."""

    messages: list[Message]

    @property
    def input(self) -> str:
        return "\n\n".join(message.text for message in self.messages if message.role == "user")

    @property
    def output(self) -> str:
        return next((message.text for message in reversed(self.messages) if message.role == "assistant"), "")

    @property
    def results(self) -> dict[str, Message]:
        return {message.call_id: message for message in self.messages if message.role == "tool"}


@dataclass(frozen=True)
class ClientRequest:
    dialect: Dialect
    body: Item
    """Without the proxy's markers and metadata."""
    conversation: str
    user: str | None
    message_id: str | None
    digest: str
    """Equal only for the same request, markers and all."""
    system: list[Message]
    history: list[Exchange]
    live: Exchange
    secret: str = field(repr=False)
    """The client's key, which the database does not hold."""

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @property
    def system_prompt(self) -> str:
        texts = [text_of(self.body.get("instructions")), *(message.text for message in self.system)]
        return str(joined_prompt(texts))

    @property
    def agent(self) -> str:
        return sha256(ascii(self.system_prompt).encode()).hexdigest()

    def results_before(self, input: str) -> dict[str, Message]:
        """The results in the turn before the live one, if that is the turn with this input."""
        if not self.history:
            return {}
        before = self.history[-1]
        # A client that leaves its history with the provider sends the results alone.
        return before.results if not before.input or before.input.endswith(input) else {}


def read_request(dialect: Dialect, body: Any, content: bytes, headers: Mapping[str, str]) -> ClientRequest:
    """`body` is `content`, parsed."""
    if not isinstance(body, dict):
        raise InvalidInput("The body must be a JSON object.")
    messages = dialect.messages(body)
    leading = list(takewhile(lambda message: message.role == "system", messages))
    markers = Markers()
    system = [_without_markers(message, markers) for message in leading]
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    cleaned = {
        "instructions": markers.strip(body.get("instructions")),
        # Chat Completions refuses metadata unless the completion is stored, so none is left for our sake.
        "metadata": without(metadata, *[key for key in METADATA_KEYS if key in metadata][:1]),
    }
    check_run(markers)
    conversation, user = conversation_of(headers, metadata, markers), optional_id("user", headers, markers)
    message_id = optional_id("message", headers, markers)
    *history, live = map(Exchange, exchanges(messages[len(leading) :]))
    place = (dialect.PATH, conversation, user, *filter(None, [message_id]))
    return ClientRequest(
        dialect,
        body=without(body, *cleaned) | {name: value for name, value in cleaned.items() if value},
        conversation=conversation,
        user=user,
        message_id=message_id,
        digest=sha256(ascii(place).encode() + content).hexdigest(),
        system=[message for message in system if message.text],
        history=history,
        live=live,
        secret=headers.get("authorization", "").partition(" ")[2].strip(),
    )


def _without_markers(message: Message, markers: Markers) -> Message:
    item = item_of(message)
    return with_item(message, item | {"content": markers.strip(item.get("content"))})
