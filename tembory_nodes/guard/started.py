"""An action whose tool has only started the work, and whose outcome is delivered later."""

from contextlib import suppress
from typing import Any

from tembory_nodes.contract.actions import Claim
from tembory_nodes.contract.errors import NotFound
from tembory_nodes.guard.failures import judge_error
from tembory_nodes.guard.guard import Guard

_RUNNING_SECONDS = 86_400


def keep_running(guard: Guard, claim: Claim) -> None:
    """Keep the claim for a day. After that the outcome is unknown and can be settled, but a late result counts."""
    if claim.action and claim.token:
        guard._store.renew_claim(claim.action, claim.token, _RUNNING_SECONDS)


def deliver(guard: Guard, claim: Any, result: Any, error: str | None, is_cut_off: bool) -> None:
    """Report the late outcome. An error is judged by its wording, just as for a tool that answers at once."""
    with suppress(NotFound):  # It was erased meanwhile.
        if error is None:
            guard.report(claim, result)
        else:
            guard.report(claim, error=error, unknown=is_cut_off or judge_error(error) == "unknown")
