"""What the store takes and gives. The bounds are checked where these cross HTTP."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ActionEntry, Recall
from tembory_nodes.contract.turns import Pause, Receipt, Turn
from tembory_nodes.contract.values import Json, Moment, Name, check_timezone
from tembory_nodes.store.search.passages import Passage

Count = Annotated[int, Field(ge=0, lt=2**31 - 1)]
Cursor = Annotated[int, Field(ge=0, lt=2**63 - 1)]
Seconds = Annotated[float, Field(gt=0, le=1e10)]
Budget = Annotated[int, Field(ge=1, le=100_000_000)]
Verdict = Literal["approved", "denied", "succeeded", "failed"]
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
    timezone: Annotated[str, AfterValidator(check_timezone)] = "UTC"
    """An IANA name, such as Europe/Berlin. Dates in contexts and queries are in this zone."""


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
    cursor: int = field(default=0, compare=False)
    """Pass it to a listing by cursor, to go on after this conversation."""
    pause: Pause | None = None


@dataclass(frozen=True)
class SetAside:
    """When a rewind took a turn out of the conversation, and who asked for that."""

    at: Moment
    by: Name


@dataclass(frozen=True)
class StoredTurn:
    revision: Count
    chars: Count
    """Its length as text."""
    turn: Turn
    set_aside: SetAside | None = None


@dataclass(frozen=True)
class Rewind:
    """A request to set a turn aside, with the later ones."""

    revision: Count
    by: Name
    only: list[Count] | None = None
    """Just these turns, and not all later ones."""
    frees_keys: bool = True


@dataclass(frozen=True)
class WaitingMessage:
    """A message of a burst that has no answer yet."""

    key_hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    token: Name
    """The same for all of one burst."""
    status: Literal["waiting", "abandoned", "failed"]
    """A failed one is in the log, as part of a failed turn, and is kept for a retry."""
    turn: Turn


@dataclass(frozen=True)
class Draft:
    """A turn that is not in the log yet, as it was last saved."""

    id: Name
    token: Name
    """Of the lease that it last ran under."""
    status: Literal["running", "paused", "abandoned", "ended"]
    """One that has ended is in the log, and is kept a little longer for late or repeated requests."""
    key: str
    turn: Turn
    calls_key: str
    counts: dict[str, int]
    """How often it has made each guarded call, which a retry finds under `calls_key`."""
    cues: list[Name] = field(default_factory=list)
    """Hashes of what a request that continues it brings along, such as call ids."""
    state: Json = None
    """What its entry needs to go on, beyond the turn."""
    waiting: list[ActionEntry] = field(default_factory=list)
    """What other turns' contexts say of it while it is paused."""
    keep_seconds: Seconds | None = None
    """How long it may go without a lease before it is abandoned, or is deleted if it has ended."""
    age_seconds: float = 0
    quotes: Json = None
    """What its entry keeps of the context. It is gone once any user of the conversation has been erased."""
    trace: Name | None = None
    """Where and when its first span began, if it was traced."""


@dataclass(frozen=True)
class Lease:
    """A request to hold a conversation."""

    key: str
    token: Name
    seconds: Seconds
    holder: str | None = None
    """An earlier try of the same holder and key gives up its place to this one."""
    replaces: Name | None = None
    """So does the lease with this token."""
    draft: Name | None = None
    """The draft to go on with, if there is one."""
    overtake: bool = False
    """Wait no longer, and run beside whoever holds the conversation."""
    user: Name | None = None
    merge_seconds: Seconds | None = None
    """Wait until its sender has been quiet for so long."""
    message: Turn | None = None
    """What it adds to the burst. Only the first question brings it."""
    unless_cue: Name | None = None
    """If a draft is open or has this cue, nothing is done and the answer is `has_drafts`."""

    @property
    def most_merge_seconds(self) -> float:
        return 5 * (self.merge_seconds or 0)


@dataclass(frozen=True)
class Underway:
    """The work that a change is part of. The store refuses the change if an erasure has overtaken that work."""

    token: Name | None = None
    """Of the open turn around it."""
    age_seconds: Annotated[float, Field(ge=0, le=1e10)] = 0
    """How long ago it began."""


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
    set_by: Name | None = None
    """The user in whose name it was set explicitly. It is erased with that user."""


@dataclass(frozen=True)
class FactChange:
    """What a consolidation drew from a turn. No value closes the fact or pending item."""

    kind: FactKind
    key: Name
    value: str | None
    source: Literal["user", "inferred"]
    revision: Count
    budget_chars: Budget | None = None
    """Of the read that consolidated. Facts must leave room in it."""


class Note(NamedTuple):
    """One line of an extractive summary, taken word for word from one turn."""

    revision: int
    kind: Literal["ids", "text"]
    label: str
    text: str
    at: Annotated[int, Field(ge=-62_135_596_800, lt=253_402_300_800)] | None = None
    """Of its turn, in seconds since 1970. Format 1 did not keep it."""
    speaker: str | None = None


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


class Origin(NamedTuple):
    """The turn that some words come from."""

    conversation: str | None
    """None for the one that is being read."""
    revision: int
    at: datetime
    """In the project's zone."""
    speaker: str | None
    """Only in a conversation of several people."""
    passages: int = 0
    """How many the turn has."""


class Recalled(NamedTuple):
    origin: Origin
    number: int
    passage: Passage
    matches: bool
    """Its turn matches on its own, and not as a neighbour."""


class Statement(NamedTuple):
    """A sentence in which a user said something for good."""

    origin: Origin
    text: str


@dataclass(frozen=True)
class Vectors:
    space: Name
    chunks: list[list[float]]


@dataclass(frozen=True)
class WindowRequest:
    user: Name | None = None
    budget_chars: Budget | None = None
    """None means the project's."""
    query: str | None = None
    vectors: Vectors | None = None
    """The query's."""
    recall: Recall = "conversation"
    now: Moment | None = None
    """What "yesterday" counts from, if not from the present."""


@dataclass(frozen=True)
class Window:
    """All that one context is made from, read in one snapshot."""

    budget_chars: int
    timezone: str = "UTC"
    is_group: bool = False
    is_paused: bool = False
    has_others: bool = False
    """It draws on other conversations of the user's too."""
    revision: int = 0
    turn_count: int = 0
    id: int = 0
    """The conversation's number in the store. One that is erased and begun again has another."""
    summary: Summary = Summary()
    turns: list[StoredTurn] = field(default_factory=list)
    """The last consolidated turns, then the unconsolidated ones."""
    turns_bytes: int = 0
    """About what those turns take in memory."""
    backlog: bool = False
    """More unconsolidated turns follow, beyond what any context could hold."""
    facts: list[Fact] = field(default_factory=list)
    fact_chars: int = 10_000
    """The room that the project allows facts."""
    unsettled: list[Action] = field(default_factory=list)
    """The latest open actions, newest first. Here and in `done`, long values are cut."""
    open_counts: dict[str, int] = field(default_factory=dict)
    """How many actions are open in all, by status."""
    done: list[Action] = field(default_factory=list)
    """The latest successes, newest first."""
    paused: list[ActionEntry] = field(default_factory=list)
    """Some of the calls that paused turns wait to make."""
    paused_count: int = 0
    statements: list[Statement] = field(default_factory=list)
    """Newest first."""
    recalled: list[Recalled] = field(default_factory=list)
    """The passages for the query, best first."""
    matching: int = 0
    """How many turns match the query, as far as they were counted."""
    lineage: str = field(default="", compare=False)
    """Windows of one lineage agree on the turns that both reach, and on the summary if `summary_mark` is equal."""
    summary_mark: str | None = field(default=None, compare=False)

    @property
    def unconsolidated(self) -> list[StoredTurn]:
        return [stored for stored in self.turns if stored.revision > self.summary.through]

    def after(self, summary: Summary) -> "Window":
        """What a load would give once this summary is saved. It mirrors `window_json` in sql/."""
        first, budget = sum(stored.revision <= summary.through for stored in self.turns), self.budget_chars
        reach = budget - min(12_000, budget * 3 // 10)
        while first > 0 and reach > 0:
            first -= 1
            reach -= min(self.turns[first].chars + 50, budget // 4 + 1)
        return replace(self, summary=summary, turns=self.turns[first:])


@dataclass(frozen=True)
class Opening:
    status: Literal["granted", "waiting", "duplicate", "merged", "has_drafts"]
    receipt: Receipt | None = None
    first: Turn | None = None
    """On a duplicate, the turn that was written under the key, unless it has expired."""
    draft: Draft | None = None
    has_abandoned: bool = False
    """Drafts or bursts of this conversation wait to be stored as failed."""
    answered: int = 0
    """The revision of the last completed turn, if the lease named a draft."""
    is_paused: bool = False
    has_joined: bool = False
    """This delivery put the message in the inbox."""
    burst: list[WaitingMessage] = field(default_factory=list)
    """The messages that this turn is to answer, oldest first."""
    window: Window | None = None
    """If it was asked for, and the turn was granted."""


@dataclass(frozen=True)
class Record:
    value: Json
    age_seconds: float
