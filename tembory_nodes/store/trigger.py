"""When a consolidation is due. The store needs this too, to know how much room recall will have."""

from tembory_nodes.store.types import StoredTurn

TRIGGER_TURNS = 8


def trigger_chars(budget_chars: int) -> int:
    return max(1000, min(12_000, budget_chars * 30 // 100))


def is_due(unconsolidated: list[StoredTurn], budget_chars: int) -> bool:
    chars = sum([stored.chars for stored in unconsolidated])
    return len(unconsolidated) >= TRIGGER_TURNS or chars >= trigger_chars(budget_chars)
