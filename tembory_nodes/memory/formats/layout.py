"""What the projection needs from a format: to render a part, and to know what each part costs."""

import json
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from tembory_nodes.contract.context import AgentContext
from tembory_nodes.contract.values import compact, has_surrogate, payload_chars, sendable
from tembory_nodes.memory.formats.prose import lines_of
from tembory_nodes.memory.shown import ShownTurn

_strict = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_SAMPLES = {
    "summary": "",
    "actions": {"tool": "", "turn": "", "status": "succeeded", "at": ""},
    "evidence": {"turn": "", "at": "", "text": ""},
}


def empty_context() -> AgentContext:
    return {
        "contract": "agent-context/2",
        "objective": None,
        "facts": [],
        "corrections": [],
        "pending": [],
        "summary": [],
        "turns": [],
        "actions": [],
        "evidence": [],
        "state": {"revision": 0, "unconsolidated": 0},
        "diagnostics": {"omitted": {"turns": 0, "actions": 0, "evidence": 0}},
    }


class Layout(ABC):
    """The costs add up to at least the size of the payload that `assemble` makes from the same parts."""

    turn_overhead_chars: int
    """About how much a turn with one call grows when rendered."""

    @abstractmethod
    def turn(self, shown: ShownTurn) -> list[Any]:
        """The turn as elements of the payload's list."""

    @abstractmethod
    def assemble(self, context: AgentContext, turns: list[Any]) -> Any: ...

    def render(self, shown: ShownTurn) -> tuple[list[Any], int]:
        """The turn's elements, fit to send, and their cost with a comma each."""
        elements = self.turn(shown)
        try:
            if not has_surrogate(text := _strict(elements)):
                return elements, len(text) - 1
        except ValueError:
            pass
        elements = sendable(elements)
        return elements, len(compact(elements)) - 1

    def payload_chars(self, context: AgentContext, turns_chars: int) -> int:
        """The size of the assembled payload, without serializing its turns a second time."""
        placeholder = [0] if turns_chars else []
        return payload_chars(self.assemble(context, placeholder)) - len("0,") * len(placeholder) + turns_chars

    def entry_chars(self, section: str, *entries: Any) -> int:
        """What these entries add to their section."""
        # The two quotes pay for the last escaped line break.
        return len(compact(lines_of(section, entries))) if entries else 0

    @cached_property
    def opening_chars(self) -> dict[str, int]:
        """What an optional section costs before its first entry."""
        openings = {}
        for section, sample in _SAMPLES.items():
            with_one: Any = empty_context() | {section: [sample]}
            growth = payload_chars(self.assemble(with_one, [])) - payload_chars(
                self.assemble(empty_context(), [])
            )
            openings[section] = growth - self.entry_chars(section, sample) + 4  # Separators from a neighbour.
        return openings
