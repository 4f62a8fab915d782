"""What a project has done: turns, tokens, actions, and the repeats that the guard stopped."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from tembory_nodes.contract.values import Moment, Name
from tembory_nodes.store.postgres.base import Subject


class DayFigures(NamedTuple):
    start: Moment
    turns: int
    conversations: int
    repeats_stopped: int


class ToolFigures(NamedTuple):
    tool: str
    ran: int
    failed: int
    repeats_stopped: int
    unknown: int
    running: int


class TokenFigures(NamedTuple):
    calls: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cache_writes: int = 0


@dataclass(frozen=True)
class Figures:
    conversations: int
    """The conversations that have a turn in the period."""
    turns: int
    failed_turns: int
    """These are included in `turns`."""
    rewound_turns: int
    """These are not included in `turns`, but their tokens and actions count."""
    tokens: TokenFigures
    summary_tokens: TokenFigures
    """The part of `tokens` that summaries used."""
    models: dict[str, TokenFigures]
    """The model with the most tokens comes first."""
    tools: list[ToolFigures]
    """The tool with the most stopped repeats comes first. Reads are missing, as the ledger does not hold them."""
    days: list[DayFigures]


class Counting(Subject):
    def figures(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        conversation: Name | None = None,
        user: Name | None = None,
        day_starts: list[Moment] | None = None,
    ) -> Figures:
        """Count turns, tokens and actions from `since` until just before `until`, and per day for `day_starts`."""
        starts = day_starts or []
        row = self._one(
            "figures", since=since, until=until, conversation=conversation, user=user, starts=starts
        )
        said, stopped = {day: counts for day, *counts in row.pop("said")}, dict(row.pop("stopped"))
        days = [
            DayFigures._make([start, *said.get(day, (0, 0)), stopped.get(day, 0)])
            for day, start in enumerate(starts, 1)
        ]
        used, tools = row.pop("models"), _tools(row.pop("tools"))
        models = {name: _sum([one for one in used if one[0] == name]) for name, *_ in sorted(used)}
        return Figures(
            **row,
            tokens=_sum(used),
            summary_tokens=_sum([one for one in used if one[1]]),
            models=dict(sorted(models.items(), key=lambda pair: -pair[1].input - pair[1].output)),
            tools=tools,
            days=days,
        )


def _sum(rows: list[list[Any]]) -> TokenFigures:
    return TokenFigures(*map(sum, zip(*(row[2:] for row in rows), strict=True)))


def _tools(rows: list[list[Any]]) -> list[ToolFigures]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for tool, status, calls in rows:
        counts[tool][status] = calls
    tools = (
        ToolFigures(tool, of["succeeded"], of["failed"], of["stopped"], of["unknown"], of["running"])
        for tool, of in counts.items()
    )
    return sorted(tools, key=lambda one: (-one.repeats_stopped, -sum(one[1:]), one.tool))
