"""What a project has done in its last days: turns, actions, and the repeats that the guard stopped."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from tembory_nodes.store.postgres import PostgresStore


class DayFigures(NamedTuple):
    date: date
    turns: int
    conversations: int
    repeats_stopped: int


class ToolFigures(NamedTuple):
    tool: str
    ran: int
    failed: int
    repeats_stopped: int


@dataclass(frozen=True)
class Figures:
    conversations: int
    """Those with a turn in these days."""
    days: list[DayFigures]
    """Oldest first, and none left out."""
    tools: list[ToolFigures]
    """The one with the most stopped repeats first. The ledger holds no reads."""


def figures_of(store: PostgresStore, days: int, now: datetime) -> Figures:
    """Up to the end of today. Days are those of the zone that `now` is in."""
    dates = [now.date() + timedelta(days=offset) for offset in range(1 - days, 2)]
    # Worked out here, since the server's list of zones may differ from ours.
    *starts, until = (datetime.combine(day, time(), now.tzinfo) for day in dates)
    row = store.database.one("project_figures", project=store.project, starts=starts, until=until)
    said, stopped = {number: counts for number, *counts in row["said"]}, dict(row["stopped"])
    return Figures(
        row["conversations"],
        [
            DayFigures._make([day, *said.get(number, (0, 0)), stopped.get(number, 0)])
            for number, day in enumerate(dates[:-1], 1)
        ],
        list(map(ToolFigures._make, row["tools"])),
    )
