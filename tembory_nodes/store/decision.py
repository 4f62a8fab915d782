"""The guard's decision: a pure function of a policy and a call's history."""

from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from itertools import takewhile
from typing import Literal

from tembory_nodes.contract.actions import Action, ActionStatus, ToolPolicy
from tembory_nodes.store.claims import Blocked, ClaimRequest
from tembory_nodes.store.holding import Candidate, Hold, held_for


@dataclass(frozen=True)
class CallHistory:
    now: datetime
    conversation: str = ""
    """Its own id, not an alias."""
    attempts: list[Action] = field(default_factory=list)
    """The latest ones, newest first."""
    same_arguments: bool = False
    """The latest attempt had exactly these arguments."""
    approved: bool = False
    """A person approved the latest attempt."""
    is_ours: bool = False
    """This very request made the latest attempt, and its answer was lost."""
    open: Action | None = None
    """An attempt that is running or unknown. After a link or an import it need not be the latest."""
    approvals: list[Action] = field(default_factory=list)
    """The attempts that a person has approved and that have yet to run, newest first."""
    approval: str | None = None
    """The id of the one among them with exactly these arguments."""
    success: Action | None = None
    reset: bool = False
    """A resetting tool has succeeded since that success."""
    recorded: list[Action] = field(default_factory=list)
    """What answered this call in an earlier try of the turn, then what answered the next identical one."""
    candidates: list[Candidate] = field(default_factory=list)
    """What the call may repeat in other words, newest first."""
    is_former: bool = False
    """Whether this history was found under the call's `former_hashes`."""


@dataclass(frozen=True)
class Attempt:
    """The next row of the ledger."""

    id: str
    attempt: int
    status: Literal["running", "needs_approval"]
    idempotency_key: str
    after: ActionStatus | None = None
    """The status that the attempt before must still have."""
    approved: bool = False
    would_block: str | None = None
    seen: list[str] = field(default_factory=list)
    """The candidates that it was found not to repeat. If there is a new one, the store asks again."""


def decide(call: ClaimRequest, history: CallHistory) -> Blocked | Attempt:
    """Either the earlier action that blocks the call, or the attempt to add to the ledger."""
    policy, now = call.policy, call.at or history.now
    latest = history.attempts[0] if history.attempts else None
    seen = [each.action.id for each in history.candidates]
    if latest and history.is_ours and latest.status == "running":
        key = latest.idempotency_key
        return Attempt(latest.id, latest.attempt, "running", key, approved=history.approved, seen=seen)
    block = None if policy.kind == "read" else _blocker(call, history, now) or _hold(call, history, now)
    if block and not policy.shadow:
        return block

    number = latest.attempt + 1 if latest else 1
    after = latest.status if latest else None
    if given := next((each for each in history.approvals if each.id == history.approval), None):
        number, after = (given.attempt, None) if given == latest else (number, after)
        return Attempt(given.id, number, "running", given.idempotency_key, after, approved=True, seen=seen)
    is_retry = (
        latest is not None
        and latest.status not in ("succeeded", "denied")
        and _is_in_window(policy, latest, now)
    )
    retried = history.open or (latest if is_retry else None)
    approved = is_retry and history.approved and history.same_arguments
    waits = policy.approval and not approved and policy.kind != "read"
    would_block = block.status if block else "needs_approval" if waits else None
    # Made from the token, so that a request that is sent again proposes the very same attempt.
    unique = sha256(f"{call.token}:{number}".encode()).hexdigest()
    return Attempt(
        id=f"a1_{unique[:20]}",
        attempt=number,
        status="needs_approval" if waits and not policy.shadow else "running",
        idempotency_key=retried.idempotency_key if retried else f"k1_{unique[32:]}",
        after=after,
        approved=approved,
        would_block=would_block if policy.shadow else None,
        seen=seen,
    )


def _blocker(call: ClaimRequest, history: CallHistory, now: datetime) -> Blocked | None:
    policy, force, recorded = call.policy, call.force, _recorded_answer(history)
    # The same words after the tool's window, as from a daily job, are a new request.
    if recorded and (not call.is_turn_inferred or _is_in_window(policy, recorded, now)):
        return Blocked("repeat", recorded)
    if not history.attempts:
        return None
    latest = history.attempts[0]
    if history.open and history.open.status == "running":
        return Blocked("in_progress", history.open)
    if history.open and not policy.idempotent:
        return Blocked("unknown", history.open)
    if history.success and not history.reset and not force and _is_in_window(policy, history.success, now):
        return Blocked("repeat", history.success)
    if history.approval:
        return None
    if history.same_arguments and latest.status == "needs_approval" and policy.approval:
        return Blocked("needs_approval", latest, next(iter(history.approvals), None))
    if history.same_arguments and latest.status == "denied" and _is_in_window(policy, latest, now):
        return Blocked("denied", latest)
    failures = takewhile(
        lambda action: action.status == "failed" and _is_in_window(policy, action, now), history.attempts
    )
    if policy.max_failures and not force and len(list(failures)) >= policy.max_failures:
        return Blocked("denied", latest)
    return None


def _hold(call: ClaimRequest, history: CallHistory, now: datetime) -> Blocked | None:
    if not history.candidates or call.force or history.approval or history.open:
        return None
    candidates = [each for each in history.candidates if _is_in_window(call.policy, each.action, now)]
    action = held_for(call, Hold.of(call, history.conversation, now), candidates)
    return Blocked("similar", action) if action else None


def _recorded_answer(history: CallHistory) -> Action | None:
    """The action that answered this call in the turn's earlier try. If that try ended at a failure, the call
    runs anew.
    """
    if not history.recorded:
        return None
    action, *later = history.recorded
    return action if action.status == "succeeded" or (action.status == "failed" and later) else None


def _is_in_window(policy: ToolPolicy, action: Action, now: datetime) -> bool:
    """An action counts until its window has passed. One that is not settled always does."""
    if policy.window_seconds is None or action.settled_at is None:
        return True
    return (now - action.settled_at).total_seconds() < policy.window_seconds
