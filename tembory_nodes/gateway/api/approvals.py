"""The Python client decides on its own claims. This keeps an agent key from deciding that it is approved."""

from dataclasses import replace

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import AccessDenied
from tembory_nodes.store.types import Call, CallHistory, Proposal

_NO_SUCH_ATTEMPT = 2**31 - 1


def claim_as_agent(tembory: Tembory, conversation: str, call: Call, proposal: Proposal) -> CallHistory | None:
    """`Store.claim`, unless the attempt asserts an approval that nobody gave, or runs without one that is due."""
    policy = tembory.settings.policies.get(call.tool)
    runs = proposal.status == "running"
    required = proposal.approved or (runs and policy is not None and policy.approval and not policy.shadow)
    if not required and not (runs and proposal.attempt > 1):
        return tembory.store.claim(conversation, call, proposal)

    history = _history(tembory, conversation, call, proposal)
    latest = history.attempts[0] if history.attempts else None
    withheld = latest is not None and latest.status in ("needs_approval", "denied")
    # An approval covers its exact arguments, and retries of them until one succeeds.
    granted = latest and history.approved and history.same_arguments and latest.status != "succeeded"
    if not withheld and (granted or not required):
        return tembory.store.claim(conversation, call, proposal)
    if latest and proposal.attempt <= latest.attempt:
        return history  # The client had not seen the ledger yet.
    raise _unapproved(call)


def _history(tembory: Tembory, conversation: str, call: Call, proposal: Proposal) -> CallHistory:
    """The store answers with the history when a proposal follows an attempt that is not there."""
    stray = replace(
        proposal, attempt=_NO_SUCH_ATTEMPT, after="superseded", status="needs_approval", approved=False
    )
    history = tembory.store.claim(conversation, replace(call, depth=max(1, call.depth)), stray)
    if history is None:
        raise _unapproved(call)
    return history


def _unapproved(call: Call) -> AccessDenied:
    return AccessDenied(
        f"This call of {call.tool} needs a person's approval, which an agent key can't give or skip. "
        "Declare the tool with approval=True here too, and approve the call with an operator key.",
        code="approval_required",
    )
