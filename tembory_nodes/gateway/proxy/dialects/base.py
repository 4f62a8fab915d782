"""What a dialect provides, and the pieces that all share. A dialect only translates, and decides nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import strict_json
from tembory_nodes.messages.parts import MALFORMED, sourced, text_of
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.providers.presets import Preset


class Relay(ABC):
    """Makes one stream for the client from any number of the upstream's."""

    media_type = "text/event-stream"

    @abstractmethod
    def feed(self, event: Item) -> list[bytes]:
        """What the client may see of this event now. Tool calls and the ending are held back."""

    @abstractmethod
    def gathered(self) -> Item | None:
        """The reply that the events since the last call add up to, or None if they broke off."""

    @abstractmethod
    def close(self, body: Item) -> list[bytes]:
        """The rest of the final reply, which the client has yet to see, and the stream's ending."""

    @abstractmethod
    def fail(self, error: Item) -> bytes:
        """An error as an event, for when the status line has already been sent."""


class Dialect(ABC):
    NAME: ClassVar[str]
    """Drafts store this name, so it must not change."""
    FORMAT: ClassVar[str]
    """The format of its items, as the codecs and the fitting name it."""
    PROVIDER: ClassVar[str | None] = None
    """If set, only a preset of this provider speaks the dialect."""
    CONTENT: ClassVar[str] = "content"
    TEXT_TYPE: ClassVar[str] = "text"
    """The type of a block of text in a user's message."""
    USAGE: ClassVar[str] = "usage"
    PASSED_HEADERS: ClassVar[tuple[str, ...]] = ()
    """The client's headers that are passed on to the provider."""
    PAGING: ClassVar[tuple[str, ...]] = ()
    """The query parameters of its list of models."""

    # The client's request.

    def normalized(self, body: Item, address: Mapping[str, str]) -> Item:
        """The body with each field in one spelling, and with the `model` and `stream` that the address names."""
        return body | {"model": address["model"]} if "model" in address else body

    @abstractmethod
    def messages(self, body: Item) -> list[Message]:
        """The system prompt and the history. Raises InvalidInput for a request that can't be guarded."""

    @abstractmethod
    def decode(self, item: Item) -> list[Message]: ...

    def read(self, items: Any, name: str) -> list[Message]:
        """Decodes the items. One that can't be read is still passed on, for the provider to judge."""
        if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
            raise InvalidInput(f"`{name}` must be a list of objects, with at least one in it.")
        messages = []
        for item in items:
            try:
                messages += self.decode(item)
            except MALFORMED:
                messages.append(sourced(Message("assistant"), "", item))
        return messages

    def content(self, message: Message) -> Any:
        return item_of(message).get(self.CONTENT)

    def with_content(self, message: Message, content: Any) -> Message:
        return self.decode(item_of(message) | {self.CONTENT: content})[-1]

    def result_content(self, message: Message) -> Any:
        return self.content(message)

    def attachment_name(self, block: Any) -> str:
        """The text that stands for an image, a sound or a file in memory. It is empty for any other block."""
        return "" if text_of([block]) else text_of([block], name_attachments=True)

    def is_credential_test(self, body: Item) -> bool:
        return False

    @abstractmethod
    def tools(self, body: Item) -> Iterator[Item]:
        """Each tool has `name`, `description` and `parameters`. `built_in` marks one that the provider defines."""

    @abstractmethod
    def is_forced(self, body: Item) -> bool:
        """Whether the model must call a tool."""

    @abstractmethod
    def unforced(self, body: Item) -> Item: ...

    def kept_under(self, body: Item) -> list[str]:
        """The ids under which the provider would have kept the history that comes before this request."""
        return []

    def keeps_under(self, body: Item, reply: Item) -> list[str]:
        """The ids under which the provider would keep this request."""
        return []

    # The provider's request.

    def path(self, body: Item) -> str:
        return self.NAME

    def with_usage(self, request: Item) -> Item:
        """Changes the request so that the reply reports its tokens, even if the client did not ask for them."""
        return request

    def counting(
        self, body: Item, address: Mapping[str, str], cleaned: Callable[[Item], Item]
    ) -> tuple[str, Item]:
        """The path and body that count a request's tokens. `cleaned` takes the markers out of a request."""
        return f"{self.NAME}/count_tokens", cleaned(body)

    @abstractmethod
    def encode(self, messages: list[Message]) -> list[Item]:
        """Items for the messages of a context."""

    @abstractmethod
    def said(self, body: Item, request: Item) -> list[Item]:
        """A reply as items of the next request."""

    @abstractmethod
    def result(self, call: Call, answer: Message) -> Item:
        """The item that answers a call. It is the client's own, if the answer was read from one."""

    @abstractmethod
    def request(self, body: Item, items: list[Item]) -> Item:
        """The client's request, with these items as its whole history."""

    # The reply.

    @abstractmethod
    def reply(self, body: Item) -> Message: ...

    @abstractmethod
    def usage(self, body: Item, model: str) -> Usage: ...

    def reasoning(self, reply: Message) -> Item:
        """What is stored with the reply's calls, for the later turns of a model that wants it back."""
        return reply.opaque

    def is_unfinished(self, body: Item) -> bool:
        """Whether the model will go on once this reply is sent back to it."""
        return False

    def is_cut_off(self, body: Item) -> bool:
        """Whether the reply ended in a way after which this API's clients run none of its calls."""
        return False

    @abstractmethod
    def with_calls(self, body: Item, ids: Sequence[str | None]) -> Item:
        """The reply with each of its calls under a new id, or left out where that is None."""

    @abstractmethod
    def answer(self, text: str, name: str, model: str) -> Item:
        """A reply with this text, for when the proxy answers without a model."""

    @abstractmethod
    def relay(self, request: Item) -> Relay: ...

    @abstractmethod
    def models(self, preset: Preset) -> Item:
        """A list with the preset's model, for a server that has none of its own."""

    @abstractmethod
    def error(self, status: int, details: Item) -> Item:
        """`details` has a `message` and a `code`, and perhaps our `type` and `facts`."""

    @abstractmethod
    def is_error(self, body: Item) -> bool:
        """Whether it is an error in this API's shape."""


def item_of(message: Message) -> Item:
    """The message as the client sent it."""
    return message.source[1][0]


def with_text(message: Message, text: str) -> Message:
    return sourced(replace(message, text=text), message.source[0], *message.source[1])


def with_attachments_named(message: Message, content: Any) -> Message:
    """Images, sound and files are named in the text, since memory keeps nothing else."""
    return with_text(message, text_of(content, name_attachments=True))


def split_system(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Splits the leading system items off, for an API that has a field of its own for the system prompt."""
    count = next((at for at, item in enumerate(items) if item.get("role") != "system"), len(items))
    return items[:count], items[count:]


def objects_in(value: Any) -> list[Item]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def unsupported(what: str, remedy: str, **facts: Any) -> InvalidInput:
    return InvalidInput(f"The proxy cannot guard {what}. {remedy}", code="unsupported_request", **facts)


def frame(data: Item, name: str | None = None) -> bytes:
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + strict_json(data) + b"\n\n"
