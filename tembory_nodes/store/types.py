"""The types that the store takes and returns. Their bounds are checked when they cross HTTP."""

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
    """How many actions are unknown or wait for approval."""
    cursor: int = field(default=0, compare=False)
    """Pass this to a listing to continue after this conversation."""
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
    """The turn's length as text."""
    turn: Turn
    set_aside: SetAside | None = None


@dataclass(frozen=True)
class Rewind:
    """A request to set a turn aside, with the later ones."""

    revision: Count
    by: Name
    only: list[Count] | None = None
    """If given, only these turns are set aside."""
    frees_keys: bool = True


@dataclass(frozen=True)
class WaitingMessage:
    """A message of a burst that has no answer yet."""

    key_hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    token: Name
    """All messages of one burst have the same token."""
    status: Literal["waiting", "abandoned", "failed"]
    """A failed message is in the log as part of a failed turn, and is kept here for a retry."""
    turn: Turn


@dataclass(frozen=True)
class Draft:
    """A turn that is not in the log yet, as it was last saved."""

    id: Name
    token: Name
    """The token of the lease that the turn last ran under."""
    status: Literal["running", "paused", "abandoned", "ended"]
    """An ended turn is in the log. Its draft is kept a little longer for late or repeated requests."""
    key: str
    turn: Turn
    calls_key: str
    counts: dict[str, int]
    """How often the turn has made each guarded call. A retry finds those calls under `calls_key`."""
    cues: list[Name] = field(default_factory=list)
    """Hashes by which a later request finds this draft, such as those of call ids."""
    state: Json = None
    """What the entry needs in order to continue, besides the turn."""
    waiting: list[ActionEntry] = field(default_factory=list)
    """The calls that other turns' contexts show as waiting, while this turn is suspended."""
    keep_seconds: Seconds | None = None
    """How long the draft is kept without a lease. Then it is abandoned, or deleted if it has ended."""
    age_seconds: float = 0
    quotes: Json = None
    """What the entry keeps of the context. Erasing any user of the conversation clears it."""
    trace: Name | None = None
    """Where and when the turn's first span began, if it was traced."""


@dataclass(frozen=True)
class Lease:
    """A request to hold a conversation."""

    key: str
    token: Name
    seconds: Seconds
    holder: str | None = None
    """This request takes over the lease of an earlier try with the same holder and key."""
    replaces: Name | None = None
    """The token of another lease that this request takes over."""
    draft: Name | None = None
    """The id of the draft to continue, if it exists."""
    overtake: bool = False
    """Stop waiting, and run beside the turn that holds the conversation."""
    user: Name | None = None
    merge_seconds: Seconds | None = None
    """Wait until the sender has been quiet for this long."""
    message: Turn | None = None
    """The message to add to the burst. Only the first request carries it."""
    unless_cue: Name | None = None
    """If a draft is open or has this cue, nothing is done and the answer is `has_drafts`."""

    @property
    def most_merge_seconds(self) -> float:
        return 5 * (self.merge_seconds or 0)


@dataclass(frozen=True)
class Underway:
    """The work that a change belongs to. The store refuses the change if an erasure came after that work began."""

    token: Name | None = None
    """The lease token of the open turn, if the work is part of one."""
    age_seconds: Annotated[float, Field(ge=0, le=1e10)] = 0
    """How long ago the work began."""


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
    """A change that a consolidation drew from a turn. A value of None closes the fact or pending item."""

    kind: FactKind
    key: Name
    value: str | None
    source: Literal["user", "inferred"]
    revision: Count
    budget_chars: Budget | None = None
    """The budget of the read that consolidated. Facts must leave room in it."""


class Note(NamedTuple):
    """One line of an extractive summary, taken word for word from one turn."""

    revision: int
    kind: Literal["ids", "text"]
    label: str
    text: str
    at: Annotated[int, Field(ge=-62_135_596_800, lt=253_402_300_800)] | None = None
    """The turn's time, in seconds since 1970. Format 1 did not store it."""
    speaker: str | None = None


@dataclass(frozen=True)
class Summary:
    through: Count = 0
    """The summary covers every turn up to this revision."""
    part_chars: Count = 0
    """How much of the next turn the summary covers, if that turn is too large for one model call."""
    text: str = ""
    notes: list[Note] = field(default_factory=list)
    consolidator: Name | None = None
    version: Count = 0
    failure: str | None = None
    """Why the last consolidation failed, while reads are backing off."""

    @property
    def size_bytes(self) -> int:
        """About what it takes in memory."""
        return 2 * len(self.text) + 400 * len(self.notes)


class Origin(NamedTuple):
    """The turn that some words come from."""

    conversation: str | None
    """None for the conversation that is being read."""
    revision: int
    at: datetime
    """The turn's time, in the project's zone."""
    speaker: str | None
    """Set only in a group."""
    passages: int = 0
    """How many passages the turn has."""


class Recalled(NamedTuple):
    origin: Origin
    number: int
    passage: Passage
    matches: bool
    """True if the passage's turn matches the query itself, and is not only the neighbour of a match."""


class Statement(NamedTuple):
    """A lasting statement: a sentence of the user's that stays true, such as a standing instruction."""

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
    """The query's embedding."""
    recall: Recall = "conversation"
    now: Moment | None = None
    """The time that words such as "yesterday" count from. None means the present."""


@dataclass(frozen=True)
class Window:
    """All that one context is made from, read in one snapshot."""

    budget_chars: int
    timezone: str = "UTC"
    is_group: bool = False
    is_paused: bool = False
    has_others: bool = False
    """True if the window also draws on the user's other conversations."""
    revision: int = 0
    turn_count: int = 0
    id: int = 0
    """The conversation's row id. A conversation that is erased and begun again gets a new one."""
    summary: Summary = Summary()
    turns: list[StoredTurn] = field(default_factory=list)
    """The last consolidated turns, then the unconsolidated ones."""
    turns_bytes: int = 0
    """About what those turns take in memory."""
    backlog: bool = False
    """True if more unconsolidated turns follow than any context could hold."""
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
    """Some of the calls that suspended turns wait to make."""
    paused_count: int = 0
    statements: list[Statement] = field(default_factory=list)
    """The lasting statements, newest first."""
    recalled: list[Recalled] = field(default_factory=list)
    """The passages for the query, best first."""
    matching: int = 0
    """How many turns match the query, as far as they were counted."""
    lineage: str = field(default="", compare=False)
    """Windows with the same lineage agree on the turns that both hold, and on a summary with the same mark."""
    summary_mark: str | None = field(default=None, compare=False)

    @property
    def unconsolidated(self) -> list[StoredTurn]:
        return [stored for stored in self.turns if stored.revision > self.summary.through]

    def after(self, summary: Summary) -> "Window":
        """The window that a load would return once this summary is saved. This mirrors `window_json` in sql/."""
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
    """True if the conversation has abandoned drafts or bursts, which are to be stored as failed turns."""
    answered: int = 0
    """The revision of the last completed turn, if the lease named a draft."""
    is_paused: bool = False
    has_joined: bool = False
    """True if this request added the message to a burst."""
    burst: list[WaitingMessage] = field(default_factory=list)
    """The messages that this turn is to answer, oldest first."""
    window: Window | None = None
    """Set if the request asked for a window and the lease was granted."""


@dataclass(frozen=True)
class Record:
    value: Json
    age_seconds: float
