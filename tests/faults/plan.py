"""What a run is to suffer, and what its processes need to know."""

from dataclasses import dataclass

from tembory_nodes import ToolPolicy
from tests.faults.journal import Journal
from tests.faults.script import ENTRIES, messages

LEASE_SECONDS = 0.75
POLICIES = {"book": ToolPolicy(reset_by=["cancel"]), "cancel": ToolPolicy(reset_by=["book"])}
# So short that calls give up during a freeze, and the server may still carry them out after it.
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "statement_timeout_seconds": 1,
    "lock_timeout_seconds": 1,
    "connect_timeout_seconds": 1,
    "reconnect_seconds": 2,
}
FREEZE_SECONDS = 3
# So small that contexts soon hold summaries and recalled passages.
BUDGET_CHARS = 5000


@dataclass(frozen=True)
class Plan:
    seed: int
    turns: int
    kills: int = 0
    pauses: int = 0
    cancellations: int = 0
    crashes: int = 0
    freezes: int = 0
    erasures: int = 0
    cut_rate: float = 0.01
    workers: int = 4
    entries: tuple[str, ...] = ENTRIES
    guard: bool = True
    write_key: bool = True
    fencing: bool = True
    erasure_fences: bool = True
    fresh_contexts: bool = True

    @property
    def project(self):
        return f"faults-{self.seed}"

    def messages(self):
        return messages(self.seed, self.turns, self.entries, self.erasures)


@dataclass(frozen=True)
class Setup:
    plan: Plan
    journal: Journal
    database_url: str
    gateway_url: str
    gateway_key: str
    model_url: str
