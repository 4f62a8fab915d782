"""Joins memory's context with the history that a client sends, so that the model sees each turn once."""

from dataclasses import dataclass
from itertools import takewhile

from tembory_nodes.contract.context import Context
from tembory_nodes.gateway.proxy.dialects.base import item_of
from tembory_nodes.gateway.proxy.request import ClientRequest, Exchange
from tembory_nodes.messages.parts import text_of
from tembory_nodes.messages.types import Item

_CUT_MARK = "… [partial: "
# A shorter answer, such as "Done.", says nothing about which turn it ended.
_TELLING_CHARS = 20


@dataclass(frozen=True)
class Opening:
    input: str
    items: list[Item]
    """All that follows the system prompt."""


class _Said:
    """What one side says in a context. A message that memory has cut short is known by its start."""

    def __init__(self, messages: list[Item], role: str) -> None:
        texts = [text_of(message.get("content")).strip() for message in messages if message["role"] == role]
        self._whole = set(filter(None, texts))
        self._starts = tuple(text.partition(_CUT_MARK)[0] for text in texts if text.find(_CUT_MARK) > 0)

    def __contains__(self, text: str) -> bool:
        return text.strip() in self._whole or text.strip().startswith(self._starts)


class _Shown:
    """The turns in a context."""

    def __init__(self, messages: list[Item]) -> None:
        self.inputs, self._outputs = _Said(messages, "user"), _Said(messages, "assistant")
        self._call_ids = {message["tool_call_id"] for message in messages if message["role"] == "tool"}

    def holds(self, exchange: Exchange) -> bool:
        asked = [message.text for message in exchange.messages if message.role == "user"]
        if asked and (exchange.input in self.inputs or asked[-1] in self.inputs):
            return True
        # The rest identifies a turn whose input was redacted, or fell out of the client's window.
        telling = len(exchange.output) >= _TELLING_CHARS or not asked
        return (telling and exchange.output in self._outputs) or not self._call_ids.isdisjoint(
            exchange.results
        )


def opening(request: ClientRequest, context: Context[list[Item]]) -> Opening:
    """What memory lacks is kept: examples, and turns from before the proxy was put in."""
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
    asked = [message for message in live.messages if message.role == "user"]
    failed = {id(message) for message in asked[:-1] if message.text in shown.inputs}
    return Exchange([message for message in live.messages if id(message) not in failed])


def _items(exchanges: list[Exchange]) -> list[Item]:
    return [item_of(message) for exchange in exchanges for message in exchange.messages]
