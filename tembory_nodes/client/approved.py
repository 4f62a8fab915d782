"""Runs the calls that people have approved, and records each in its conversation."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client.memory import Memory
from tembory_nodes.client.oversize import store_whole_or_cut
from tembory_nodes.contract.actions import Action, Claim
from tembory_nodes.contract.errors import InvalidInput, NotFound, StoreError, StoreUnavailable, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.guard.approved import ApprovedCall, Toolbox
from tembory_nodes.guard.failures import with_doubt
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.store import Store

logger = logging.getLogger(__name__)

_Unconcluded = deque[tuple[ApprovedCall, Claim]]
# They are kept per project and not per client, because a program may make a new client for each pass.
_unconcluded: defaultdict[tuple[Any, ...], _Unconcluded] = defaultdict(deque)


@dataclass
class ApprovedWork:
    """One pass over a project's approved calls, oldest first."""

    store: Store
    settings: Settings
    memory_of: Callable[[Action], Memory]
    tools: Toolbox
    ran: list[Action] = field(default_factory=list)

    def run(self) -> list[Action]:
        with self._keeping_what_ran():
            self._catch_up()
            for call, claim in self._claimed():
                with _logging_failure(call):
                    call.run(claim)
                self._conclude(call, claim)
        return self.ran

    async def arun(self) -> list[Action]:
        claimed = self._claimed()
        with self._keeping_what_ran():
            await in_thread(self._catch_up)
            while taken := await in_thread(partial(next, claimed, None), undo=_give_back):
                call, claim = taken
                with _logging_failure(call):
                    await call.arun(claim)
                await in_thread(partial(self._conclude, call, claim))
        return self.ran

    def _claimed(self) -> Iterator[tuple[ApprovedCall, Claim]]:
        """Claim the calls one at a time, as they are asked for, so that other workers can take the rest."""
        for due in self.store.approved_calls():
            if due.has_run:  # Its worker may have died before it could record that.
                self._record(due.action)
            elif tool := self.tools.find(due.tool):
                for action in self.store.actions(statuses=["approved"], action=due.action):
                    try:
                        call = ApprovedCall.of(self.memory_of(action).guard, action, due, tool)
                    except InvalidInput as problem:
                        _warn_once(
                            f"Action {action.id} ({action.tool}) is left for the agent to ask for. {problem}"
                        )
                        continue
                    if claim := self._claim(call):
                        yield call, claim

    def _claim(self, call: ApprovedCall) -> Claim | None:
        token, settings = uuid4().hex, call.guard._settings
        with suppress(NotFound), changing(settings.project):  # It may have been erased meanwhile.
            if self.store.claim_approved(call.action.id, token, settings.lease_seconds):
                return call.claim(token)
        return None

    @property
    def _unconcluded(self) -> _Unconcluded:
        """The calls that this process has run but could not conclude, because the store was unreachable."""
        return _unconcluded[self.settings.url, self.settings.api_key, self.settings.project]

    def _catch_up(self) -> None:
        with suppress(IndexError):  # Another thread may empty the queue at any moment.
            while True:
                self._conclude(*self._unconcluded.popleft())

    def _conclude(self, call: ApprovedCall, claim: Claim) -> None:
        """Report the outcome to the ledger if that is still to do, then record it in the conversation."""
        action = call.action
        try:
            if call.unreported:
                with suppress(NotFound):  # It has been erased meanwhile.
                    self.memory_of(action).guard.report(claim, **call.unreported)
            self.ran += self._record(action.id)
        except StoreUnavailable:
            self._unconcluded.append((call, claim))
            _warn_once(
                f"Action {action.id} ({action.tool}) has run, and the store is away. "
                "A later pass of this process will report its outcome."
            )
            raise

    def _record(self, id: str) -> list[Action]:
        """Write the action as a turn. Any worker can do that from the ledger, and the key stops a second write."""
        began = time.monotonic()
        found = self.store.actions(action=id)
        for action in (each for each in found if each.status != "running"):
            memory, key = self.memory_of(action), f"approved:{action.id}:{action.status}"
            try:
                if action.status in ("succeeded", "failed", "unknown") and not action.expired:
                    write = partial(memory.write, key=key, began=began)
                    store_whole_or_cut(write, _as_turn(action), memory.settings, memory.redacted)
            except TemboryError as error:
                if error.code not in ("key_reused", "erased"):
                    logger.warning("Action %s has run. The next pass will record it: %s", action.id, error)
                    continue
            with suppress(StoreError):  # The next pass then writes the same key again.
                self.store.mark_recorded(action.id)
        return found

    @contextmanager
    def _keeping_what_ran(self) -> Iterator[None]:
        """Once a call has run, a store error is only logged: the caller needs the results to tell its customers."""
        try:
            yield
        except StoreError as error:
            if not self.ran:
                raise
            logger.warning("The other approved calls wait for the next pass: %s", error)


@contextmanager
def _logging_failure(call: ApprovedCall) -> Iterator[None]:
    """A tool's exception is already in the ledger, and must not stop the other calls."""
    try:
        yield
    except Exception as error:
        logger.warning("Action %s (%s) raised %s.", call.action.id, call.action.tool, type(error).__name__)


def _give_back(taken: tuple[ApprovedCall, Claim] | None) -> None:
    if taken:
        taken[0].guard.withdraw(taken[1])


def _as_turn(action: Action) -> Turn:
    outcome: dict[str, Any] = {"result": action.result}
    if action.status == "unknown":
        outcome = {"error": with_doubt(action.error or action.result or "")}
    elif action.status == "failed" and (action.error or action.result is None):
        outcome = {"error": action.error or "It had no effect."}
    call = ToolCall(name=action.tool, arguments=action.arguments, **outcome)
    approver = next((each.by for each in reversed(action.decisions) if each.status == "approved"), None)
    return Turn(role="tool", author=approver, tools=[call], metadata={"action": action.id})


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    """A worker meets the same call on every pass, and would otherwise repeat the warning."""
    logger.warning("%s", message)
