"""A project's figures by the days of its time zone, for `tembory stats` and the inspector."""

from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any

from tembory_nodes.store import Store
from tembory_nodes.store.postgres.figures import Figures


def start_of(day: date, zone: tzinfo | None) -> datetime:
    """Midnight in that zone. It is computed here because the database's list of zones may differ from ours."""
    return datetime.combine(day, time(), zone)


def last_days(days: int, now: datetime) -> list[datetime]:
    """The start of each of the last days, followed by the end of today, in the zone of `now`."""
    return [start_of(now.date() + timedelta(days=offset), now.tzinfo) for offset in range(1 - days, 2)]


def figures_of(store: Store, days: int, now: datetime) -> Figures:
    *starts, until = last_days(days, now)
    return store.figures(starts[0], until, day_starts=starts)


def figures_json(figures: Figures) -> dict[str, Any]:
    return {
        "turns": figures.turns,
        "failed_turns": figures.failed_turns,
        "rewound_turns": figures.rewound_turns,
        "conversations": figures.conversations,
        "tokens": figures.tokens._asdict(),
        "summary_tokens": figures.summary_tokens._asdict(),
        "models": {model: tokens._asdict() for model, tokens in figures.models.items()},
        "tools": {one.tool: dict(zip(one._fields[1:], one[1:], strict=True)) for one in figures.tools},
    }
