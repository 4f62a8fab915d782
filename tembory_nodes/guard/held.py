"""Decisions on a call that waits for approval, when they come through an agent's framework."""

from contextlib import suppress
from uuid import uuid4

from tembory_nodes.contract.actions import MAX_REASON_CHARS
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.guard.requests import redacted
from tembory_nodes.memory.snapshots import changing


def settled_meanwhile(guard: Guard, action: str) -> Outcome | None:
    """The outcome of a held call that a worker has run or a person has denied meanwhile, even outside the window."""
    for held in guard._store.actions(statuses=["succeeded", "denied"], action=action):
        return Outcome.blocked("repeat" if held.status == "succeeded" else "denied", held)
    return None


def approve_held(guard: Guard, action: str, by: str | None, in_place_of: str | None) -> None:
    """Approve the call, unless it has been denied. `in_place_of` is the action from before the person edited it."""
    if in_place_of not in (None, action):
        deny_held(guard, str(in_place_of), by, "It was approved with other arguments.")
    with suppress(Conflict), changing(guard._settings.project):
        guard._store.decide(action, "approved", by or "operator", None, None, "needs_approval", uuid4().hex)


def deny_held(guard: Guard, action: str, by: str | None, reason: str) -> None:
    """Deny the call, unless it has started meanwhile."""
    stored = (redacted("denial", error=reason).error or "")[:MAX_REASON_CHARS] or None
    with suppress(Conflict), changing(guard._settings.project):
        guard._store.decide(action, "denied", by or "operator", None, stored, None, uuid4().hex)
