"""What the store takes and gives. The bounds are checked where these cross HTTP."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from tembory_nodes.contract.actions import Action, ActionStatus, Scope
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.contract.values import Json, Moment, Name

Count = Annotated[int, Field(ge=0, lt=2**31 - 1)]
Seconds = Annotated[float, Field(gt=0, le=1e10)]
Budget = Annotated[int, Field(ge=1, le=100_000_000)]
FactKind = Literal["fact", "pending"]
FactSource = Literal["explicit", "user", "inferred"]
Language = Literal[
    "mixed", "none", "arabic", "danish", "dutch", "english", "finnish", "french", "german", "indonesian",
    "italian", "norwegian", "portuguese", "romanian", "russian", "spanish", "swedish", "turkish",
]  # fmt: skip


class ProjectSettings(Model):
    """Kept in the database, so that every process agrees on them."""

    budget_chars: Annotated[Budget, Field(ge=500)] = 20_000
    """The budget of a read that names none. Facts may take half of it."""
    language: Language = "mixed"
    """How search stems words. `mixed` serves English, Portuguese and German at once."""
    retention_seconds: Seconds | None = None
    """How long turns and settled actions are kept. None keeps everything."""


@dataclass(frozen=True)
class ConversationInfo:
    id: str
    user: str | None
    revision: int
    turns: int
    last_at: Moment | None
    aliases: list[str]
    unsettled: int
    """Actions that are unknown or wait for approval."""


@dataclass(frozen=True)
class StoredTurn:
    revision: Count
    chars: Count
    """Its length as text."""
    turn: Turn


@dataclass(frozen=True)
class Opening:
    status: Literal["granted", "waiting", "duplicate"]
    receipt: Receipt | None = None
    first: Turn | None = None
    """On a duplicate, the turn that was written under the key, unless it has expired."""


@dataclass(frozen=True)
class Fact:
    kind: FactKind
    key: Name
    value: str | None
    source: FactSource
    """Set by code or an agent, drawn from the user's own words, or inferred from anything else."""
    revision: Count
    """The turn it came from. For an explicit fact, the turn that was current."""
    at: Moment
    user: Name | None = None
    """Set if the fact follows this user across conversations."""
    previous: str | None = None
    current: bool = True


@dataclass(frozen=True)
class FactChange:
    """What a consolidation drew from a turn. No value closes the fact or pending item."""

    kind: FactKind
    key: Name
    value: str | None
    source: Literal["user", "inferred"]
    revision: Count


class Note(NamedTuple):
    """One line of an extractive summary, taken word for word from one turn."""

    revision: int
    kind: Literal["ids", "text"]
    label: str
    text: str


@dataclass(frozen=True)
class Summary:
    through: Count = 0
    """Every turn up to this revision is acknowledged."""
    part_chars: Count = 0
    """So much of the next turn has been read, if it is too large for one call."""
    text: str = ""
    notes: list[Note] = field(default_factory=list)
    consolidator: Name | None = None
    version: Count = 0
    failure: str | None = None
    """Why the last consolidation failed, while reads are backing off."""


@dataclass(frozen=True)
class Window:
    """All that one context is made from, read in one snapshot."""

    budget_chars: int
    language: Language = "mixed"
    revision: int = 0
    turn_count: int = 0
    summary: Summary = Summary()
    turns: list[StoredTurn] = field(default_factory=list)
    """The last consolidated turns, then the unconsolidated ones."""
    backlog: bool = False
    """More unconsolidated turns follow, beyond what any context could hold."""
    facts: list[Fact] = field(default_factory=list)
    unsettled: list[Action] = field(default_factory=list)
    done: list[Action] = field(default_factory=list)
    """The latest successes, newest first."""
    ranked: list[int] = field(default_factory=list)
    """Revisions for the query, best first."""
    matching: list[int] = field(default_factory=list)
    """Those of them that match on their own, and not as a neighbour."""
    recalled: list[StoredTurn] = field(default_factory=list)
    """The best of them that `turns` lacks."""

    @property
    def unconsolidated(self) -> list[StoredTurn]:
        return [stored for stored in self.turns if stored.revision > self.summary.through]

    def after(self, summary: Summary) -> "Window":
        """What a load would give once this summary is saved. It mirrors `window_json` in sql/."""
        first, budget = sum(stored.revision <= summary.through for stored in self.turns), self.budget_chars
        reach = budget * 87 // 100 - min(12_000, budget * 3 // 10)
        while first > 0 and reach > 0:
            first -= 1
            reach -= min(self.turns[first].chars + 50, budget // 4 + 1)
        return replace(
            self, summary=summary, turns=self.turns[first:], recalled=[*self.recalled, *self.turns[:first]]
        )


@dataclass(frozen=True)
class Vectors:
    space: Name
    chunks: list[list[float]]


@dataclass(frozen=True)
class Call:
    """A call that asks to be claimed."""

    tool: Name
    arguments: Json
    call_hash: Name
    exact_hash: Name
    scope: Scope
    user: Name | None
    reset_by: list[Name]
    depth: Count
    """How many of the latest attempts the decision needs."""
    lease_seconds: Seconds
    undeclared: bool = False
    at: Moment | None = None
    turn_key: str | None = None
    occurrence: Count = 0
    """How many identical calls the turn made before this one."""
    lease_token: Name | None = None


@dataclass(frozen=True)
class Proposal:
    """The next attempt at a call."""

    id: Name
    attempt: Count
    status: Literal["running", "needs_approval"]
    idempotency_key: Name
    token: Name
    after: ActionStatus | None = None
    """The status that the attempt before must still have."""
    approved: bool = False
    forced: bool = False
    would_block: Name | None = None


@dataclass(frozen=True)
class CallHistory:
    now: Moment
    attempts: list[Action] = field(default_factory=list)
    """The latest ones, newest first."""
    same_arguments: bool = False
    """The latest attempt had exactly these arguments."""
    approved: bool = False
    """A person approved the latest attempt."""
    success: Action | None = None
    reset: bool = False
    """A resetting tool has succeeded since that success."""
    recorded: list[Action] = field(default_factory=list)
    """What answered this call in an earlier try of the turn, then what answered the next identical one."""


@dataclass(frozen=True)
class Record:
    kind: str
    key: str
    value: Json
    version: int
    age_seconds: float
    conversation: str | None
