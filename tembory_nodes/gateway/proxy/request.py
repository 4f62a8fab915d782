"""A client's request, taken apart."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import takewhile
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.gateway.proxy.dialects.base import Dialect, Entry, Object, text_of, without
from tembory_nodes.gateway.proxy.identity import METADATA_KEYS, Markers, check_run, conversation_of, user_of


@dataclass(frozen=True)
class Exchange:
    """One turn of the history that a client sent: the user's messages, and all that followed them."""

    entries: list[Entry]

    @property
    def input(self) -> str:
        return "\n\n".join(entry.text for entry in self.entries if entry.role == "user")

    @property
    def output(self) -> str:
        return next((entry.text for entry in reversed(self.entries) if entry.role == "assistant"), "")

    @property
    def results(self) -> dict[str, Entry]:
        return {entry.call_id: entry for entry in self.entries if entry.role == "result"}


@dataclass(frozen=True)
class ClientRequest:
    dialect: Dialect
    body: Object
    """Without the proxy's markers and metadata."""
    conversation: str
    user: str | None
    digest: str
    """Equal only for the same request, markers and all."""
    system: list[Entry]
    history: list[Exchange]
    live: Exchange

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @property
    def system_prompt(self) -> str:
        texts = [text_of(self.body.get("instructions")), *(entry.text for entry in self.system)]
        return "\n\n".join(filter(None, texts))

    @property
    def agent(self) -> str:
        return sha256(ascii(self.system_prompt).encode()).hexdigest()

    def results_before(self, input: str) -> dict[str, Entry]:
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
    entries = dialect.entries(body)
    leading = list(takewhile(lambda entry: entry.role == "system", entries))
    markers = Markers()
    system = [_without_markers(entry, markers) for entry in leading]
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    cleaned = {
        "instructions": markers.strip(body.get("instructions")),
        # Chat Completions refuses metadata unless the completion is stored, so none is left for our sake.
        "metadata": without(metadata, *[key for key in METADATA_KEYS if key in metadata][:1]),
    }
    check_run(markers)
    conversation, user = conversation_of(headers, metadata, markers), user_of(headers, markers)
    *history, live = _exchanges(entries[len(leading) :])
    return ClientRequest(
        dialect,
        body=without(body, *cleaned) | {name: value for name, value in cleaned.items() if value},
        conversation=conversation,
        user=user,
        digest=sha256(ascii((dialect.PATH, conversation, user)).encode() + content).hexdigest(),
        system=[entry for entry in system if entry.text],
        history=history,
        live=live,
    )


def _without_markers(entry: Entry, markers: Markers) -> Entry:
    content = markers.strip(entry.item.get("content"))
    return replace(entry, item=entry.item | {"content": content}, text=text_of(content))


def _exchanges(entries: list[Entry]) -> list[Exchange]:
    groups: list[list[Entry]] = [[]]
    answered = False
    for entry in entries:
        if entry.role == "user" and answered:
            groups.append([])
        if entry.role != "system":
            answered = entry.role != "user"
        groups[-1].append(entry)
    return [Exchange(group) for group in groups]
