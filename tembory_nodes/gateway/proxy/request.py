"""A client's request: taken apart, and put together again around memory's context.

Only the operator's parts of it name a conversation: never a user's text.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import takewhile
from typing import Any, cast, get_args

from tembory_nodes.channels import usable_id
from tembory_nodes.client.branches import TELLING_CHARS, is_part
from tembory_nodes.client.bursts import MOST_MERGE_SECONDS, around, check_merge_seconds
from tembory_nodes.contract.context import Context, Recall
from tembory_nodes.contract.errors import InvalidInput, NoConversationId
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of, with_item
from tembory_nodes.messages.fitting import joined_prompt
from tembory_nodes.messages.parts import framed, text_of, without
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
    r"\[(conversation|session|tembory-user|tembory-message|tembory-(?:run|recall|merge|edits)):((?:[^\[\]\n]++|\[[^\[\]\n]*+\])*+)\]"
)
# n8n renders a missing value as nothing, which leaves just the prefix of "wa-{{ $json.phone }}".
_BARE_PREFIX = re.compile(r"[A-Za-z]{1,12}[-_./]|.*:")
_TIME_OR_SPEAKER = re.compile(r"\A\[[^\]\n]*\]\s+")
_CUT_MARK = "… [partial: "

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
        return next((message.text for message in reversed(self.messages) if message.role == "assistant"), "")

    @property
    def results(self) -> dict[str, Message]:
        return {message.call_id: message for message in self.messages if message.role == "tool"}

    @property
    def asked(self) -> list[Message]:
        return [message for message in self.messages if message.role == "user"]

    def as_turn(self) -> Turn:
        """Enough to know it by."""
        calls = [ToolCall(name=call.name) for message in self.messages for call in message.calls]
        return Turn(input=self.input, output=self.output, tools=calls)

    def without_first(self, count: int) -> "Exchange":
        """Less so many of the user's messages."""
        left_out = set(map(id, self.asked[:count]))
        return Exchange([message for message in self.messages if id(message) not in left_out])

    def within(self, burst: str, dialect: Dialect) -> "Exchange":
        """With the other messages of its burst, whose joined text that is, around its own."""
        if burst == self.input or not self.asked:
            return self
        before, after = around(self.input, burst)
        first, last, messages = self.asked[0], self.asked[-1], []
        for message in self.messages:
            if message is first or message is last:
                item, texts = item_of(message), (before * (message is first), after * (message is last))
                content = framed(item.get("content"), *texts, dialect.TEXT_TYPE)
                message = with_item(message, item | {"content": content})
            messages.append(message)
        return Exchange(messages)


@dataclass(frozen=True)
class ClientRequest:
    dialect: Dialect
    body: Item
    """Without the proxy's markers and metadata."""
    conversation: str
    user: str | None
    message_id: str | None
    recall: Recall
    merge_seconds: float | None
    notices_edits: bool
    is_resent: bool
    """OpenAI's clients say so when they try again because they got no reply."""
    may_be_n8n: bool
    """Only OpenAI's clients in other languages rule that out, and not if they pass n8n's markers on."""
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
    markers = Markers(list)
    system = [_without_markers(message, markers) for message in leading]
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    ours = next(({key: metadata[key]} for key in METADATA_KEYS if key in metadata), {})
    cleaned = {
        "instructions": _strip(body.get("instructions"), markers),
        # Chat Completions refuses metadata unless the completion is stored, so none is left for our sake.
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
    *history, live = map(Exchange, exchanges(messages[len(leading) :]))
    place = (dialect.PATH, conversation, user, *filter(None, [message_id]))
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
        may_be_n8n=any(markers.values()) or headers.get("x-stainless-lang", "js") == "js",
        digest=sha256(ascii(place).encode() + content).hexdigest(),
        system=[message for message in system if message.text],
        history=history,
        live=live,
        secret=headers.get("authorization", "").partition(" ")[2].strip(),
    )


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


def _without_markers(message: Message, markers: Markers) -> Message:
    item = item_of(message)
    return with_item(message, item | {"content": _strip(item.get("content"), markers)})


@dataclass(frozen=True)
class Opening:
    input: str
    items: list[Item]
    """All that follows the system prompt."""


class _Said:
    """What one side says in a context. A message that memory has cut short is known by its start."""

    def __init__(self, messages: list[Item], role: str) -> None:
        texts = [text_of(message.get("content")).strip() for message in messages if message["role"] == role]
        if role == "user":
            texts += [_TIME_OR_SPEAKER.sub("", text) for text in texts]
        self._whole = set(filter(None, texts))
        self._starts = tuple(text.partition(_CUT_MARK)[0] for text in texts if text.find(_CUT_MARK) > 0)

    def __contains__(self, text: str) -> bool:
        return text.strip() in self._whole or text.strip().startswith(self._starts)

    def has_part(self, text: str) -> bool:
        return any(is_part(text, whole) for whole in self._whole)


class _Shown:
    """The turns in a context."""

    def __init__(self, messages: list[Item]) -> None:
        self.inputs, self._outputs = _Said(messages, "user"), _Said(messages, "assistant")
        self._call_ids = {message["tool_call_id"] for message in messages if message["role"] == "tool"}

    def holds(self, exchange: Exchange) -> bool:
        asked = [message.text for message in exchange.asked]
        if asked and (exchange.input in self.inputs or asked[-1] in self.inputs):
            return True
        is_answer_known = not exchange.output.strip() or exchange.output in self._outputs
        if asked and is_answer_known and self.inputs.has_part(asked[-1]):  # One message of a burst.
            return True
        # The rest identifies a turn whose input was redacted, or fell out of the client's window.
        telling = len(exchange.output) >= TELLING_CHARS or not asked
        return (telling and exchange.output in self._outputs) or not self._call_ids.isdisjoint(
            exchange.results
        )


def opening(request: ClientRequest, context: Context[list[Item]]) -> Opening:
    """Shows each turn once. What memory lacks is kept: examples, and turns from before the proxy was put in."""
    shown = _Shown(context.payload)
    older, newer = _missing(request.history, shown, hidden=context.diagnostics["omitted"]["turns"])
    live = _without_failed_inputs(request.live, shown)
    head = list(takewhile(lambda message: message["role"] == "system", context.payload))
    from_memory = request.dialect.from_memory
    items = [
        *from_memory(head),
        *_items(older),
        *from_memory(context.payload[len(head) :]),
        *_items([*newer, live]),
    ]
    return Opening(live.input, items)


def _missing(history: list[Exchange], shown: _Shown, hidden: int) -> tuple[list[Exchange], list[Exchange]]:
    """The client's turns that memory lacks, before and after the first one that it shows."""
    held = [shown.holds(exchange) for exchange in history]
    if not any(held):
        return history, []
    first = held.index(True)
    # The turns just before it are those that memory has summarized.
    for index in range(max(0, first - hidden), first):
        held[index] = True
    kept = [_instructions(one) if is_held else one for one, is_held in zip(history, held, strict=True)]
    return kept[:first], kept[first:]


def _instructions(exchange: Exchange) -> Exchange:
    """Memory stores no system messages."""
    return Exchange([message for message in exchange.messages if message.role == "system"])


def _without_failed_inputs(live: Exchange, shown: _Shown) -> Exchange:
    """A message that got no answer stands right before the new one, and memory has it as a failed turn."""
    failed = {id(message) for message in live.asked[:-1] if message.text in shown.inputs}
    return Exchange([message for message in live.messages if id(message) not in failed])


def _items(exchanges: list[Exchange]) -> list[Item]:
    return [item_of(message) for exchange in exchanges for message in exchange.messages]
