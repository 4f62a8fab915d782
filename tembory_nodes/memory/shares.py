"""Divides a budget among the parts of a context."""

from tembory_nodes.store.trigger import TRIGGER_TURNS, trigger_chars


class Shares:
    """The characters that each part of a context may take."""

    def __init__(self, budget_chars: int) -> None:
        self.budget_chars = budget_chars
        # A consolidation is due once the new turns have this many characters.
        self.trigger = trigger_chars(budget_chars)
        self.objective = self.summary = budget_chars * 10 // 100
        # A summary keeps this much room for sentences, however many identifiers it has.
        self.sentences = max(300, budget_chars * 3 // 100)
        self.statements = budget_chars * 20 // 100
        # The next three apply when recalled passages need room too. Consolidated turns then get only this much.
        self.older_beside_evidence = budget_chars * 10 // 100
        # The newest of them is an exception: it is shown whole up to the first size, or else cut to the second.
        self.newest_whole = max(2000, budget_chars * 45 // 100)
        self.newest_cut = max(1000, budget_chars * 20 // 100)
        self.actions = max(500, budget_chars * 8 // 100)
        self.open_actions = max(500, budget_chars * 15 // 100)

    def reserve(self, turn_overhead_chars: int) -> int:
        """The room that the context's stable part leaves free for new turns until the next consolidation."""
        return min(self.trigger + (TRIGGER_TURNS - 1) * turn_overhead_chars, self.budget_chars * 55 // 100)
