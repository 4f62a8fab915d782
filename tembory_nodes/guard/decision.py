"""The guard's decision: a pure function of a policy and a call's history."""

from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Literal
from uuid import uuid4

from tembory_nodes.contract.actions import Action, ToolPolicy
from tembory_nodes.store.types import CallHistory, Proposal

Blocked = Literal["repeat", "in_progress", "unknown", "needs_approval", "denied"]


@dataclass(frozen=True)
class Block:
    status: Blocked
    action: Action


def decide(
    policy: ToolPolicy, history: CallHistory, now: datetime, *, force: bool, token: str
) -> Block | Proposal:
    """Either the earlier action that blocks the call, or the attempt to add to the ledger."""
    block = None if policy.kind == "read" else _blocker(policy, history, now, force)
    if block and not policy.shadow:
        return block

    latest = history.attempts[0] if history.attempts else None
    if latest and latest.status == "approved" and history.same_arguments:
        return Proposal(latest.id, latest.attempt, "running", latest.idempotency_key, token, approved=True)
    is_retry = (
        latest is not None and latest.status not in ("succeeded", "denied") and _counts(policy, latest, now)
    )
    approved = is_retry and history.approved and history.same_arguments
    waits = policy.approval and not approved and policy.kind != "read"
    would_block = block.status if block else "needs_approval" if waits else None
    return Proposal(
        id=f"a1_{uuid4().hex[:20]}",
        attempt=latest.attempt + 1 if latest else 1,
        status="needs_approval" if waits and not policy.shadow else "running",
        idempotency_key=latest.idempotency_key if latest and is_retry else new_idempotency_key(),
        token=token,
        after=latest.status if latest else None,
        approved=approved,
        forced=force,
        would_block=would_block if policy.shadow else None,
    )


def new_idempotency_key() -> str:
    return f"k1_{uuid4().hex}"


def _blocker(policy: ToolPolicy, history: CallHistory, now: datetime, force: bool) -> Block | None:
    if recorded := _recorded_answer(history):
        return Block("repeat", recorded)
    if not history.attempts:
        return None
    latest = history.attempts[0]
    if latest.status == "running":
        return Block("in_progress", latest)
    if latest.status == "unknown" and not policy.idempotent:
        return Block("unknown", latest)
    if history.success and not history.reset and not force and _counts(policy, history.success, now):
        return Block("repeat", history.success)
    if history.same_arguments and latest.status == "needs_approval" and policy.approval:
        return Block("needs_approval", latest)
    if history.same_arguments and latest.status == "denied" and _counts(policy, latest, now):
        return Block("denied", latest)
    failures = takewhile(
        lambda action: action.status == "failed" and _counts(policy, action, now), history.attempts
    )
    if policy.max_failures and not force and len(list(failures)) >= policy.max_failures:
        return Block("denied", latest)
    return None


def _recorded_answer(history: CallHistory) -> Action | None:
    """A retried turn gets its earlier answers again. A failure that it never got past is tried anew."""
    if not history.recorded:
        return None
    action, *later = history.recorded
    return action if action.status == "succeeded" or (action.status == "failed" and later) else None


def _counts(policy: ToolPolicy, action: Action, now: datetime) -> bool:
    """An action counts until its window has passed. One that is not settled always does."""
    if policy.window_seconds is None or action.settled_at is None:
        return True
    return (now - action.settled_at).total_seconds() < policy.window_seconds
