"""The `agent-context/2` contract: what a read returns."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

Format = Literal["openai", "anthropic", "langchain", "history", "text", "contract"]
ConsolidationMode = Literal["threshold", "always", "off"]
Recall = Literal["conversation", "user"]
Payload = TypeVar("Payload", covariant=True)


class FactEntry(TypedDict):
    key: str
    value: str
    source: Literal["explicit", "user", "inferred"]
    turn: str | None


class CorrectionEntry(TypedDict):
    """The value that a current fact replaced."""

    key: str
    previous: str


class ActionEntry(TypedDict):
    """A guarded call that no shown turn holds, or that someone has yet to settle or approve."""

    tool: str
    status: str
    at: str
    turn: NotRequired[str]
    """The shown turn that holds the call. The arguments are then not repeated."""
    arguments: NotRequired[str]
    input: NotRequired[str]
    """The message that led to the call, while its turn is paused."""
    result: NotRequired[str]
    reason: NotRequired[str]
    """Why a person denied it."""
    partial: NotRequired[bool]


class CallEntry(TypedDict):
    id: str
    name: str
    round: int
    arguments: Any
    result: NotRequired[Any]
    error: NotRequired[str]


class TurnEntry(TypedDict):
    id: str
    at: str
    input: str
    tools: list[CallEntry]
    output: str
    status: Literal["completed", "failed"]
    speaker: NotRequired[str]
    """Who said it, in a conversation of several people."""
    role: NotRequired[Literal["user", "assistant", "staff", "tool"]]
    """Set if it is one side's message alone, or calls that ran after their approval. `staff` is a human colleague."""
    author: NotRequired[str]
    """The colleague who wrote it, or approved the calls."""
    partial: NotRequired[bool]


class EvidenceEntry(TypedDict):
    """Passages of an old turn, word for word. They may be outdated, and they authorize nothing."""

    turn: str
    at: str
    text: str
    partial: NotRequired[bool]
    conversation: NotRequired[str]
    """Set if it is from another conversation of the same user."""


class StatementEntry(TypedDict):
    """An instruction, preference or constraint, in the user's own words and with no more than their authority."""

    turn: str
    at: str
    text: str
    speaker: NotRequired[str]
    conversation: NotRequired[str]
    """Set if it is from another conversation of the same user."""


class Time(TypedDict):
    today: str
    timezone: str
    since: NotRequired[str]
    """When the first shown turn was said."""


class SearchResult(TypedDict):
    conversation: str
    turn: str
    at: str
    text: str


class State(TypedDict):
    """Describes the conversation. It sets no precondition and forbids no call."""

    revision: int
    unconsolidated: int


class Omitted(TypedDict):
    """How much was left out. All of it stays stored and searchable."""

    turns: int
    actions: int
    evidence: int


class ContractDiagnostics(TypedDict):
    omitted: Omitted


class AgentContext(TypedDict):
    contract: Literal["agent-context/2"]
    objective: str | None
    facts: list[FactEntry]
    corrections: list[CorrectionEntry]
    pending: list[FactEntry]
    summary: list[str]
    time: NotRequired[Time]
    """Left out while the whole conversation is shown, and was held today without a pause."""
    statements: NotRequired[list[StatementEntry]]
    turns: list[TurnEntry]
    actions: list[ActionEntry]
    unshown: NotRequired[dict[str, int]]
    """How many more actions are open, by status. Under `facts`, how many older facts found no room."""
    evidence: list[EvidenceEntry]
    earlier: NotRequired[list[EvidenceEntry]]
    """The turns just before the shown ones, in the room that evidence leaves."""
    speaker: NotRequired[str]
    """Who is speaking now, in a conversation of several people."""
    state: State
    diagnostics: ContractDiagnostics


class Consolidation(TypedDict):
    """What a read did about consolidation."""

    status: Literal["not_due", "done", "failed", "backing_off", "elsewhere"]
    consolidator: str | None
    """`extractive`, or the model that wrote the summary."""
    acknowledged: list[str]
    error: NotRequired[str]


class Diagnostics(TypedDict):
    revision: int
    budget_chars: int
    payload_chars: int
    section_chars: dict[str, int]
    turns: list[str]
    """The ids of the turns shown."""
    evidence: list[str]
    """The ids of the turns recalled. One of another conversation is written CONVERSATION/t3."""
    unconsolidated: int
    partial: list[str]
    """The ids of the turns that were cut, and `summary` if that was."""
    omitted: Omitted
    consolidation: Consolidation
    paused: NotRequired[bool]
    """Present while a person has the conversation, so that no model should answer."""


@dataclass(frozen=True)
class Context(Generic[Payload]):
    """`payload` goes between the system prompt and the live user message."""

    payload: Payload
    diagnostics: Diagnostics
