"""Takes a client's request apart.

Only headers, metadata and the system prompt can name a conversation. A user's text never does.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import takewhile
from typing import Any, cast, get_args

from tembory_nodes.channels import usable_id
from tembory_nodes.client.branches import is_part
from tembory_nodes.client.bursts import MOST_MERGE_SECONDS, around, check_merge_seconds
from tembory_nodes.contract.context import Recall
from tembory_nodes.contract.errors import InvalidInput, NoConversationId
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of
from tembory_nodes.gateway.proxy.dialects.pairing import has_no_id, matched
from tembory_nodes.messages.parts import framed, text_of, without
from tembory_nodes.messages.replies import without_thoughts
from tembory_nodes.messages.turns import exchanges
from tembory_nodes.messages.types import Call, Item, Message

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
    r"\[(conversation|session|tembory-user|tembory-message|tembory-(?:run|recall|merge|edits)):((?>[^\[\]\n]++|\[[^\[\]\n]*+\])*+)\]"
)
# n8n renders a missing value as nothing, which leaves just the prefix of "wa-{{ $json.phone }}".
_BARE_PREFIX = re.compile(r"[A-Za-z]{1,12}[-_./]|.*:")

Markers = defaultdict[str, list[str]]
"""The values of a request's markers, by what they name."""


@dataclass(frozen=True)
class Exchange:
    """One turn of the history that a client sent: the user's messages, and all that followed them."""

    messages: list[Message]

    @property
    def input(self) -> str:
        return "\n\n".join(message.text for message in self.messages if message.role == "user")

    @property
    def output(self) -> str:
        said = (message.text for message in reversed(self.messages) if message.role == "assistant")
        return without_thoughts(next(said, ""))

    @property
    def results(self) -> dict[str, Message]:
        return {message.call_id: message for message in self.messages if message.role == "tool"}

    @property
    def asked(self) -> list[Message]:
        return [message for message in self.messages if message.role == "user"]

    @property
    def unnamed_calls(self) -> list[Call]:
        """The calls that the client has kept without their ids."""
        return [call for message in self.messages for call in message.calls if has_no_id(call.id)]

    def results_for(self, sent: Sequence[Call], input: str) -> dict[str, Message]:
        """Returns its results for the calls that were `sent` in the turn with this input, by the calls' ids."""
        results = self.results
        found = {call.id: results[call.id] for call in sent if call.id in results}
        if (unnamed := self.unnamed_calls) and (not self.asked or is_part(self.asked[-1].text, input)):
            twins = matched(unnamed, [call for call in sent if call.id not in found])
            found |= {own: results[twin.id] for own, twin in twins.items() if twin.id in results}
        return found

    def as_turn(self) -> Turn:
        """Returns a turn with just enough in it to be recognized in the log."""
        calls = [ToolCall(name=call.name) for message in self.messages for call in message.calls]
        return Turn(input=self.input, output=self.output, tools=calls)

    def without_first(self, count: int) -> "Exchange":
        """Returns it without the user's first `count` messages."""
        left_out = set(map(id, self.asked[:count]))
        return Exchange([message for message in self.messages if id(message) not in left_out])

    def within(self, burst: str, dialect: Dialect) -> "Exchange":
        """Returns it with the other messages of its burst around its own. `burst` is the text of them all."""
        if burst == self.input or not self.asked:
            return self
        before, after = around(self.input, burst)
        first, last, messages = self.asked[0], self.asked[-1], []
        for message in self.messages:
            if message is first or message is last:
                texts = before * (message is first), after * (message is last)
                message = dialect.with_content(
                    message, framed(dialect.content(message), *texts, dialect.TEXT_TYPE)
                )
            messages.append(message)
        return Exchange(messages)


@dataclass(frozen=True)
class ClientRequest:
    dialect: Dialect
    body: Item
    """The body without the proxy's markers and metadata."""
    conversation: str
    user: str | None
    message_id: str | None
    recall: Recall
    merge_seconds: float | None
    notices_edits: bool
    is_resent: bool
    """OpenAI's and Anthropic's clients say so when they try again because they got no reply."""
    may_be_n8n: bool
    """False only for a provider's own client in a language other than JavaScript, which sends no marker."""
    digest: str
    """A hash of the whole request, with its markers."""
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
        return "\n\n".join(filter(None, texts))

    @property
    def agent(self) -> str:
        return sha256(ascii(self.system_prompt).encode()).hexdigest()

    def results_before(self, sent: Sequence[Call], input: str) -> dict[str, Message]:
        """The results for these calls in the turn before the live one, if that is the turn with this input."""
        if not self.history:
            return {}
        before = self.history[-1]
        # A client that leaves its history with the provider sends the results alone.
        return before.results_for(sent, input) if not before.input or before.input.endswith(input) else {}


def without_markers(dialect: Dialect, body: Item) -> Item:
    """Cleans a request that is only passed on to the provider."""
    system, rest = _split(dialect, body, Markers(list))
    return dialect.request(body, [item_of(message) for message in (*system, *rest)])


def _split(dialect: Dialect, body: Item, markers: Markers) -> tuple[list[Message], list[Message]]:
    """The leading system messages, whose markers move to `markers`, and the other messages."""
    messages = dialect.messages(body)
    leading = list(takewhile(lambda message: message.role == "system", messages))
    system = (dialect.with_content(one, _strip(dialect.content(one), markers)) for one in leading)
    return [message for message in system if message.text], messages[len(leading) :]


def read_request(
    dialect: Dialect, body: Item, content: bytes, headers: Mapping[str, str], secret: str
) -> ClientRequest:
    """`body` is `content`, parsed and normalized."""
    markers = Markers(list)
    system, messages = _split(dialect, body, markers)
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    ours = next(({key: metadata[key]} for key in METADATA_KEYS if key in metadata), {})
    cleaned = {
        "instructions": _strip(body.get("instructions"), markers),
        # Chat Completions refuses metadata unless the completion is stored, so our own entry is taken out.
        "metadata": without(metadata, *ours),
    }
    # A marker that is the same for every run would pass a repeated message off as a retry.
    if any(usable_id(value) is None for value in markers["run"]):
        raise InvalidInput(
            "The [tembory-run:ID] marker is empty or was not evaluated. In n8n, switch the field to Expression."
        )
    if (conversation := _id_of("conversation", headers, markers, ours)) is None:
        raise NoConversationId(
            "The request names no conversation. Put [conversation:ID] in the system message, send the "
            "X-Tembory-Conversation header, or set metadata.conversation."
        )
    user, message_id = (_id_of(what, headers, markers, {}) for what in ("user", "message"))
    *history, live = map(Exchange, exchanges(messages))
    place = (dialect.NAME, body.get("model"), conversation, user, *filter(None, [message_id]))
    return ClientRequest(
        dialect,
        body=without(body, *cleaned) | {name: value for name, value in cleaned.items() if value},
        conversation=conversation,
        user=user,
        message_id=message_id,
        recall=_recall(headers, markers, user),
        merge_seconds=_merge_seconds(headers, markers),
        notices_edits=_notices_edits(headers, markers),
        is_resent=headers.get("x-stainless-retry-count", "0") != "0",
        may_be_n8n=any(markers.values()) or _may_be_javascript(headers),
        digest=sha256(ascii(place).encode() + content).hexdigest(),
        system=system,
        history=history,
        live=live,
        secret=secret,
    )


def _may_be_javascript(headers: Mapping[str, str]) -> bool:
    is_googles_other = re.search(r"gl-(?!node|js|web)", headers.get("x-goog-api-client", ""))
    return headers.get("x-stainless-lang", "js") == "js" and not is_googles_other


def _strip(content: Any, markers: Markers) -> Any:
    """A system prompt without its markers, which are added to `markers`."""
    if isinstance(content, list):
        parts = [
            part | {"text": _strip(part["text"], markers)}
            if isinstance(part, dict) and "text" in part
            else part
            for part in content
        ]
        return [part for part in parts if not isinstance(part, dict) or part.get("text") != ""]
    if not isinstance(content, str) or not (found := _MARKER.findall(content)):
        return content
    for name, value in found:
        markers["conversation" if name == "session" else name.removeprefix("tembory-")].append(value)
    return _MARKER.sub("", content).strip()


def _id_of(what: str, headers: Mapping[str, str], markers: Markers, metadata: Item) -> str | None:
    """The id of the conversation, the user or the message. Its header wins over all else."""
    if (header := _header(headers, name := f"X-Tembory-{what.title()}")) is not None:
        return _usable(header, f"the {name} header")
    marker = "the system message's marker" if what == "conversation" else f"the [tembory-{what}:ID] marker"
    named = {_usable(value, f"metadata.{key}") for key, value in metadata.items()}
    named |= {_usable(value, marker) for value in markers[what]}
    # A system message may quote a user, and a quoted marker must never win.
    if len(named) > 1:
        raise InvalidInput(
            f"The request's markers and metadata name more than one {what}. Name it in one place only.",
            code="ambiguous_id",
        )
    return next(iter(named), None)


def _recall(headers: Mapping[str, str], markers: Markers, user: str | None) -> Recall:
    named = _id_of("recall", headers, markers, {}) or "conversation"
    if named not in get_args(Recall):
        raise InvalidInput("X-Tembory-Recall and the [tembory-recall:…] marker take user or conversation.")
    if named == "user" and user is None:
        raise InvalidInput("Recall by user needs the X-Tembory-User header or a [tembory-user:ID] marker.")
    return cast(Recall, named)


def _merge_seconds(headers: Mapping[str, str], markers: Markers) -> float | None:
    try:
        return check_merge_seconds(float(_id_of("merge", headers, markers, {}) or 0))
    except ValueError:
        raise InvalidInput(
            f"X-Tembory-Merge and the [tembory-merge:…] marker take up to {MOST_MERGE_SECONDS} seconds, such as 1.5."
        ) from None


def _notices_edits(headers: Mapping[str, str], markers: Markers) -> bool:
    if (named := _id_of("edits", headers, markers, {}) or "notice") not in ("notice", "ignore"):
        raise InvalidInput("X-Tembory-Edits and the [tembory-edits:…] marker take notice or ignore.")
    return named == "notice"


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
