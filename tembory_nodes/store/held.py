"""Spares a gateway's client the turns and the summary that it already got with a conversation's last window.

The client says in a header what it holds. The gateway still loads the whole window, and only leaves out of its answer
what is the same in both. So the client never sees anything that the database has not just confirmed.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

from tembory_nodes.store.types import Opening, StoredTurn, Summary, Window

HELD_HEADER = "x-tembory-held"
_HELD = re.compile(r"(?P<lineage>\w+) (?P<first>[0-9]{1,10}) (?P<last>[0-9]{1,10}) summary:(?P<summary>.*)")
_OWN_BYTES = 400


@dataclass(frozen=True)
class Held:
    header: str
    turns: dict[int, StoredTurn]
    summary: Summary
    size_bytes: int

    @classmethod
    def of(cls, window: Window) -> Self:
        turns, summary = {stored.revision: stored for stored in window.turns}, window.summary
        header = f"{window.lineage} {min(turns, default=1)} {max(turns, default=0)} summary:{_mark(window)}"
        return cls(header, turns, summary, _OWN_BYTES + window.turns_bytes + summary.size_bytes)

    def restore(self, answer: Any) -> None:
        """Put back into a parsed answer what `without_held` has left out."""
        if window := answer.get("window", answer):
            window["turns"] = [self.turns[one] if isinstance(one, int) else one for one in window["turns"]]
            window["summary"] = window["summary"] or self.summary


def window_in(result: object) -> Window | None:
    return result.window if isinstance(result, Opening) else result if isinstance(result, Window) else None


def without_held(result: Any, header: str) -> Any:
    """In the result's window, a revision stands for each turn that the client holds, and None for its summary."""
    window, held = window_in(result), _HELD.fullmatch(header)
    if not (window and held and held["lineage"] == window.lineage):
        return result
    revisions = range(int(held["first"]), int(held["last"]) + 1)
    rest = vars(window) | {
        "turns": [stored.revision if stored.revision in revisions else stored for stored in window.turns],
        "summary": None if held["summary"] and held["summary"] == _mark(window) else window.summary,
    }
    return rest if result is window else vars(result) | {"window": rest}


def _mark(window: Window) -> str:
    """A failure ends without a change to the summary's row, so a summary that has one is always sent."""
    return "" if window.summary.failure else window.summary_mark or ""
