"""Ties work that is done inside a turn's `with` block to that turn, so that erasing the turn stops the work too."""

import time
from dataclasses import replace

from tembory_nodes.contract.errors import Conflict
from tembory_nodes.guard.decorator import current_guard
from tembory_nodes.guard.guard import Guard, Reconciler
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.store.claims import ClaimRequest
from tembory_nodes.store.types import Underway


def underway(began: float | None = None) -> Underway:
    """Describe the current work to the store: its enclosing turn, and its age. `began` is a `time.monotonic()`."""
    guard = current_guard.get()
    token = guard._log.lease_token if guard and guard._log else None
    return Underway(token, 0 if began is None else time.monotonic() - began)


class EnclosedGuard(Guard):
    """A conversation's own guard. Its calls are not stored with the enclosing turn, and may outlive that turn."""

    def _ask(self, call: ClaimRequest, reconcile: Reconciler | None) -> Outcome:
        around = current_guard.get()
        if call.lease_token is None and around and around._conversation == self._conversation:
            try:
                return super()._ask(replace(call, lease_token=underway().token), reconcile)
            except Conflict as conflict:
                if conflict.code != "lease_lost":
                    raise
        return super()._ask(call, reconcile)
