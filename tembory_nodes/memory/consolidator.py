"""The interface between a read and whatever summarizes for it."""

from dataclasses import dataclass, field
from typing import Protocol

from tembory_nodes.store.types import Fact, FactChange, StoredTurn, Summary


@dataclass(frozen=True)
class Job:
    summary: Summary
    facts: list[Fact]
    turns: list[StoredTurn]
    """Unconsolidated turns, oldest first. A consolidator may take only the first few."""
    summary_chars: int
    timeout_seconds: float


@dataclass(frozen=True)
class Consolidated:
    summary: Summary
    facts: list[FactChange] = field(default_factory=list)


class Consolidator(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_costly(self) -> bool:
        """Racing readers then take a lease, so that only one of them pays."""

    def consolidate(self, job: Job) -> Consolidated:
        """Make some progress, or raise. It stores nothing, so it is safe to repeat."""
