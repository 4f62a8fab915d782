"""A client's request, taken apart. Only the operator's parts of it name a conversation: never a user's text."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import takewhile
from typing import Any

from tembory_nodes.channels import usable_id
from tembory_nodes.contract.errors import InvalidInput, NoConversationId
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of, with_item
from tembory_nodes.messages.fitting import joined_prompt
from tembory_nodes.messages.parts import text_of, without
from tembory_nodes.messages.turns import exchanges
from tembory_nodes.messages.types import Item, Message

METADATA_KEYS = (
    "tembory_conversation",
    "conversation",
    "conversation_id",
    "conversationId",
    "session",
    "session_id",
    "sessionId",
)
# One level of brackets is allowed inside, so that "[object Object]" is seen whole, and refused.
_MARKER = re.compile(
    r"\[(conversation|session|tembory-user|tembory-message|tembory-run):((?:[^\[\]\n]++|\[[^\[\]\n]*+\])*+)\]"
)
# n8n renders a missing value as nothing, which leaves just the prefix of "wa-{{ $json.phone }}".
_BARE_PREFIX = re.compile(r"[A-Za-z]{1,12}[-_./]|.*:")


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
    ours = next(({key: metadata[key]} for key in METADATA_KEYS if key in metadata), {})
    cleaned = {
        "instructions": markers.strip(body.get("instructions")),
        # Chat Completions refuses metadata unless the completion is stored, so none is left for our sake.
        "metadata": without(metadata, *ours),
    }
    check_run(markers)
    if (conversation := _id_of("conversation", headers, markers, ours)) is None:
        raise NoConversationId(
            "The request names no conversation. Put [conversation:ID] in the system message, send the "
            "X-Tembory-Conversation header, or set metadata.conversation."
        )
    user, message_id = (_id_of(what, headers, markers, {}) for what in ("user", "message"))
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


class Markers:
    """Takes markers out of a system prompt, and remembers them."""

    def __init__(self) -> None:
        self.found: defaultdict[str, list[str]] = defaultdict(list)

    def strip(self, content: Any) -> Any:
        if isinstance(content, list):
            parts = [self._strip_part(part) for part in content]
            return [part for part in parts if not isinstance(part, dict) or part.get("text") != ""]
        if not isinstance(content, str):
            return content
        text, count = _MARKER.subn(self._take, content)
        return text.strip() if count else content

    def _strip_part(self, part: Any) -> Any:
        return (
            part | {"text": self.strip(part["text"])} if isinstance(part, dict) and "text" in part else part
        )

    def _take(self, marker: re.Match[str]) -> str:
        self.found["conversation" if marker[1] == "session" else marker[1].removeprefix("tembory-")].append(
            marker[2]
        )
        return ""


def _id_of(what: str, headers: Mapping[str, str], markers: Markers, metadata: Item) -> str | None:
    """The id of the conversation, the user or the message. Its header wins over all else."""
    if (header := _header(headers, name := f"X-Tembory-{what.title()}")) is not None:
        return _usable(header, f"the {name} header")
    marker = "the system message's marker" if what == "conversation" else f"the [tembory-{what}:ID] marker"
    named = {_usable(value, f"metadata.{key}") for key, value in metadata.items()}
    named |= {_usable(value, marker) for value in markers.found[what]}
    # A system message may quote a user, and a quoted marker must never win.
    if len(named) > 1:
        raise InvalidInput(
            f"The request's markers and metadata name more than one {what}. Name it in one place only.",
            code="ambiguous_id",
        )
    return next(iter(named), None)


def check_run(markers: Markers) -> None:
    """A marker that is the same for every run would pass a repeated message off as a retry."""
    if any(usable_id(value) is None for value in markers.found["run"]):
        raise InvalidInput(
            "The [tembory-run:ID] marker is empty or was not evaluated. In n8n, switch the field to Expression."
        )


def _header(headers: Mapping[str, str], name: str) -> str | None:
    """Headers arrive decoded as Latin-1. An id sent in UTF-8 must equal the same id in a marker."""
    value = headers.get(name.lower())
    try:
        return value and value.encode("latin-1").decode()
    except UnicodeError:
        return value


def _usable(value: Any, place: str) -> str:
    found = usable_id(value)
    if found is None or _BARE_PREFIX.fullmatch(found):
        raise NoConversationId(
            f"The id in {place} is empty, undefined or an expression that was not evaluated, so strangers "
            "would share it. In n8n, switch the field to Expression, and check that the value exists."
        )
    return found


def _without_markers(message: Message, markers: Markers) -> Message:
    item = item_of(message)
    return with_item(message, item | {"content": markers.strip(item.get("content"))})
