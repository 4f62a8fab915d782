"""The request for a claim, and the two answers that it can get."""

from dataclasses import dataclass, field
from typing import Literal

from tembory_nodes.contract.actions import Action, ToolPolicy
from tembory_nodes.contract.values import Json, Moment, Name
from tembory_nodes.store.types import Count, Seconds


@dataclass(frozen=True)
class Likeness:
    """What it takes to ask whether a call repeats another in other words."""

    values_hash: Name
    is_redacted: bool = False
    """The request's arguments lack some values, so only the hash can tell that those are the same."""
    round: int | None = None
    turn_counts: dict[str, Count] = field(default_factory=dict)
    """How often this try of the turn has made each call before."""


@dataclass(frozen=True)
class ClaimRequest:
    """A call that asks to run."""

    tool: Name
    arguments: Json
    call_hash: Name
    exact_hash: Name
    policy: ToolPolicy
    user: Name | None
    token: Name
    """Picked before the first try, so that the same request again gets the same claim."""
    lease_seconds: Seconds
    force: bool = False
    undeclared: bool = False
    at: Moment | None = None
    turn_key: str | None = None
    is_turn_inferred: bool = False
    """The turn has no message id, and is taken for a retry by its text."""
    occurrence: Count = 0
    """How many identical calls the turn made before this one."""
    lease_token: Name | None = None
    age_seconds: float | None = None
    """The age of a turn that has no lease. If there has been an erasure since it began, the turn is over."""
    likeness: Likeness | None = None
    former_hashes: tuple[Name, Name] | None = None
    """The call hash and the exact hash as format 1 stored them, from the arguments as the model wrote them."""
    argument_types: list[Name] = field(default_factory=list)
    """The Python types that the arguments lost as JSON, which a worker has to give them back."""


@dataclass(frozen=True)
class DueCall:
    """An approved action that a worker has yet to run, or else to record in its conversation."""

    action: Name
    tool: Name
    exact_hash: Name
    argument_types: list[Name]
    has_run: bool


@dataclass(frozen=True)
class Granted:
    action: Name
    idempotency_key: Name


@dataclass(frozen=True)
class Blocked:
    status: Literal["repeat", "similar", "in_progress", "unknown", "needs_approval", "denied"]
    action: Action
    approved: Action | None = None
    """A person has approved the same call with other uncompared arguments, and that has yet to run."""
