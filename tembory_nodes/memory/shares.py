"""How a budget is shared out, and when new turns have used up their share."""

from tembory_nodes.store.types import Window

TRIGGER_TURNS = 8


class Shares:
    def __init__(self, budget_chars: int) -> None:
        self.budget_chars = budget_chars
        # Unconsolidated turns of this size, as text, are consolidated.
        self.trigger = max(1000, min(12_000, budget_chars * 30 // 100))
        self.objective = self.summary = budget_chars * 10 // 100
        self.sentences = max(300, budget_chars * 3 // 100)
        """What a summary keeps for sentences, however many identifiers it has."""
        self.statements = budget_chars * 20 // 100
        self.older_beside_evidence = budget_chars * 10 // 100
        # Beside evidence, the newest turn is shown whole up to the first size, and else cut to the second.
        self.newest_whole = max(2000, budget_chars * 45 // 100)
        self.newest_cut = max(1000, budget_chars * 20 // 100)
        self.actions = max(500, budget_chars * 8 // 100)
        self.open_actions = max(500, budget_chars * 15 // 100)

    def reserve(self, turn_overhead_chars: int) -> int:
        """What the stable part leaves free, so that new turns can follow it until the next consolidation."""
        return min(self.trigger + (TRIGGER_TURNS - 1) * turn_overhead_chars, self.budget_chars * 55 // 100)


def is_due(window: Window) -> bool:
    turns = window.unconsolidated
    chars = sum(stored.chars for stored in turns)
    return len(turns) >= TRIGGER_TURNS or chars >= Shares(window.budget_chars).trigger
