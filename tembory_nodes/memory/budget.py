"""How a budget is shared out."""

from dataclasses import dataclass

from tembory_nodes.store.types import Window

TRIGGER_TURNS = 8


@dataclass(frozen=True)
class Shares:
    budget_chars: int

    @property
    def trigger(self) -> int:
        """Unconsolidated turns of this size, as text, are consolidated."""
        return max(1000, min(12_000, self.budget_chars * 30 // 100))

    @property
    def objective(self) -> int:
        return self.budget_chars * 10 // 100

    @property
    def summary(self) -> int:
        return self.budget_chars * 10 // 100

    @property
    def older_beside_evidence(self) -> int:
        return self.budget_chars * 15 // 100

    @property
    def actions(self) -> int:
        return max(500, self.budget_chars * 8 // 100)

    def reserve(self, turn_overhead_chars: int) -> int:
        """What the stable part leaves free, so that new turns can follow it until the next consolidation."""
        return min(self.trigger + (TRIGGER_TURNS - 1) * turn_overhead_chars, self.budget_chars * 55 // 100)


def is_due(window: Window) -> bool:
    turns = window.unconsolidated
    chars = sum(stored.chars for stored in turns)
    return len(turns) >= TRIGGER_TURNS or chars >= Shares(window.budget_chars).trigger
