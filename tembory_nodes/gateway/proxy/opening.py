"""The history that a turn begins with: memory's context, and what only the client's own history has."""

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tembory_nodes.client.branches import TELLING_CHARS, is_part
from tembory_nodes.gateway.proxy.dialects.base import Dialect, item_of
from tembory_nodes.gateway.proxy.request import ClientRequest, Exchange
from tembory_nodes.messages.turns import exchanges
from tembory_nodes.messages.types import Item, Message

_TIME_OR_SPEAKER = re.compile(r"\A\[[^\]\n]*\]\s+")
_CUT_MARK = "… [partial: "


@dataclass(frozen=True)
class Opening:
    input: str
    items: list[Item]
    """All that follows the system prompt."""


class _Said:
    """The texts of one role in a context. A message that memory has cut short is recognized by its start."""

    def __init__(self, messages: list[Message], role: str) -> None:
        texts = [message.text.strip() for message in messages if message.role == role]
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

    def __init__(self, messages: list[Message]) -> None:
        self.inputs, self._outputs = _Said(messages, "user"), _Said(messages, "assistant")
        self._call_ids = {message.call_id for message in messages if message.role == "tool"}

    def holds(self, exchange: Exchange) -> bool:
        asked = [message.text for message in exchange.asked]
        if asked and (exchange.input in self.inputs or asked[-1] in self.inputs):
            return True
        is_answer_known = not exchange.output.strip() or exchange.output in self._outputs
        if asked and is_answer_known and self.inputs.has_part(asked[-1]):  # It was one message of a burst.
            return True
        # If the input was redacted, or the client has dropped it, the output or a call's id identifies the turn.
        telling = len(exchange.output) >= TELLING_CHARS or not asked
        return (telling and exchange.output in self._outputs) or not self._call_ids.isdisjoint(
            exchange.results
        )


def opening(request: ClientRequest, context: list[Message], hidden: int) -> Opening:
    """Shows each turn once. What memory lacks is kept, such as examples and turns from before the proxy.

    `hidden` is the number of turns that the context leaves out.
    """
    older: list[Exchange] = []
    newer, live = older, request.live
    if request.history or len(live.asked) > 1:
        shown = _Shown(context)
        older, newer = _missing(request.history, shown, hidden)
        live = _without_failed_inputs(live, shown)
    head = list(takewhile(lambda message: message.role == "system", context))
    turns = _with_attachments(context[len(head) :], request.history, request.dialect)
    encode = request.dialect.encode
    items = [*encode(head), *_items(older), *encode(turns), *_items([*newer, live])]
    return Opening(live.input, items)


def _missing(history: list[Exchange], shown: _Shown, hidden: int) -> tuple[list[Exchange], list[Exchange]]:
    """Returns the client's turns that memory lacks: those before the first turn in the context, and those after."""
    held = [shown.holds(exchange) for exchange in history]
    if not any(held):
        return history, []
    first = held.index(True)
    # Memory has summarized the turns just before that one.
    for index in range(max(0, first - hidden), first):
        held[index] = True
    kept = [_instructions(one) if is_held else one for one, is_held in zip(history, held, strict=True)]
    return kept[:first], kept[first:]


def _instructions(exchange: Exchange) -> Exchange:
    """Keeps only the system messages of a turn that memory has, since memory stores none."""
    return Exchange([message for message in exchange.messages if message.role == "system"])


def _without_failed_inputs(live: Exchange, shown: _Shown) -> Exchange:
    """Drops unanswered messages before the new one, if the context shows them as failed turns."""
    failed = {id(message) for message in live.asked[:-1] if message.text in shown.inputs}
    return Exchange([message for message in live.messages if id(message) not in failed])


def _items(exchanges: list[Exchange]) -> list[Item]:
    return [item_of(message) for exchange in exchanges for message in exchange.messages]


def _with_attachments(messages: list[Message], history: list[Exchange], dialect: Dialect) -> list[Message]:
    """Puts back the images and files that the client still has. Memory keeps only their names."""
    if not any(_attachments(message, dialect) for exchange in history for message in exchange.messages):
        return messages
    turns = [(turn, _Shown(turn.messages)) for turn in map(Exchange, exchanges(messages))]
    restored: dict[int, Message] = {}
    # Turns are matched in order from the end, because two messages that hold only an image read alike.
    for exchange in reversed(history):
        same = [place for place, (_, shown) in enumerate(turns) if shown.holds(exchange)]
        if same:
            place = max(same, key=lambda place: (turns[place][0].output == exchange.output, place))
            restored |= _restored(turns[place][0], exchange, dialect)
            del turns[place:]
    return [restored.get(id(message), message) for message in messages]


def _restored(turn: Exchange, exchange: Exchange, dialect: Dialect) -> dict[int, Message]:
    """Returns replacements for the turn's messages, by the `id()` of each."""
    restored = {}
    attached = [block for message in exchange.asked for block in _attachments(message, dialect)]
    if attached and turn.asked:
        text, blocks = turn.asked[-1].text, []
        for block in attached:
            before, _, text = text.partition(dialect.attachment_name(block))
            blocks += [*_text_blocks(before, dialect), block]
        content = [*blocks, *_text_blocks(text, dialect)]
        restored[id(turn.asked[-1])] = dialect.with_content(exchange.asked[-1], content)
    ours, theirs = turn.messages[-1], exchange.messages[-1]
    if ours.role == theirs.role == "assistant" and _attachments(theirs, dialect):
        restored[id(ours)] = theirs
    calls = {call.id: call for message in turn.messages for call in message.calls}
    for call_id, result in exchange.results_for(list(calls.values()), exchange.input).items():
        if _attachments(result, dialect) and call_id in turn.results:
            restored[id(turn.results[call_id])] = dialect.decode(dialect.result(calls[call_id], result))[0]
    return restored


def _attachments(message: Message, dialect: Dialect) -> list[Any]:
    content = dialect.result_content(message) if message.role == "tool" else dialect.content(message)
    blocks = content if isinstance(content, list) and message.role != "system" else []
    if message.role == "assistant":  # Only a picture counts. The model's other blocks are thoughts and calls.
        return [
            block for block in blocks if not message.calls and dialect.attachment_name(block) == "[image]"
        ]
    return list(filter(dialect.attachment_name, blocks))


def _text_blocks(text: str, dialect: Dialect) -> list[Item]:
    return [{"type": dialect.TEXT_TYPE, "text": text.strip()}] if text.strip() else []
