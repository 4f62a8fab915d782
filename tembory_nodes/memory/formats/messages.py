"""The formats that are lists of messages, each valid for its provider as it is.

The stable head is a system message. The tail is a user message: it quotes old tool results, which must
not gain the system's authority, and several providers take a system message only at the start.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from tembory_nodes.contract.context import AgentContext
from tembory_nodes.memory.formats import prose
from tembory_nodes.memory.formats.layout import Layout
from tembory_nodes.memory.shown import ShownTurn
from tembory_nodes.messages.codecs.history import timestamp
from tembory_nodes.messages.parts import is_flat
from tembory_nodes.messages.turns import messages_from
from tembory_nodes.messages.types import Item, Message, Role


class MessageLayout(Layout):
    turn_overhead_chars = 260

    def __init__(self, encode: Callable[[list[Message]], list[Item]]) -> None:
        self._encode = encode

    def turn(self, shown: ShownTurn) -> list[Any]:
        return self._encode(messages_from(shown.turn, shown.call_ids))

    def render(self, shown: ShownTurn) -> tuple[list[Any], int]:
        """pydantic's encoder is four times as fast as Python's, and they differ only on floats."""
        try:
            if self._has_no_floats(shown):
                elements = self.turn(shown)
                return elements, len(to_json(elements).decode()) - 1
        except PydanticSerializationError:  # A lone surrogate.
            pass
        return super().render(shown)

    def _has_no_floats(self, shown: ShownTurn) -> bool:
        return all(is_flat(call.arguments) for call in shown.turn.tools)

    def assemble(self, context: AgentContext, turns: list[Any]) -> Any:
        return [*self._said("system", prose.head(context)), *turns, *self._said("user", prose.tail(context))]

    def _said(self, role: Role, text: str) -> list[Item]:
        return self._encode([Message(role, text)]) if text else []


class OpenAiLayout(MessageLayout):
    def _has_no_floats(self, shown: ShownTurn) -> bool:
        return not any(call.provider_fields for call in shown.turn.tools)  # Arguments are text here.


class AnthropicLayout(MessageLayout):
    def assemble(self, context: AgentContext, turns: list[Any]) -> Any:
        return {"system": prose.head(context), "messages": [*turns, *self._said("user", prose.tail(context))]}


class HistoryLayout(MessageLayout):
    turn_overhead_chars = 620

    def turn(self, shown: ShownTurn) -> list[Any]:
        entries, at = super().turn(shown), timestamp(shown.turn.at)
        for entry in entries:
            entry["dateTime"] = at
        return entries
