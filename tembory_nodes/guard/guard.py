"""Claim a call, run it, and report what came of it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Literal
from uuid import uuid4

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.background.heartbeat import Renewal
from tembory_nodes.contract.actions import (
    Action,
    Claim,
    ToolPolicy,
    declared_policy,
    offered_name,
    policy_in_force,
)
from tembory_nodes.contract.arguments import python_types
from tembory_nodes.contract.cutting import cut_to_bytes
from tembory_nodes.contract.errors import Conflict, InvalidInput, NotFound, StoreError, ToolFailed
from tembory_nodes.contract.secrets import hide_keys
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import check_depth, check_name, in_utc, to_json_value
from tembory_nodes.guard.canonical import as_json
from tembory_nodes.guard.failures import Verdict, describe, judge_exception, judge_result, with_doubt
from tembory_nodes.guard.outcome import Outcome, Started
from tembory_nodes.guard.requests import AskedCall, redacted
from tembory_nodes.guard.turn_log import TurnLog
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.store import Store
from tembory_nodes.store.claims import Blocked, ClaimRequest
from tembory_nodes.telemetry.tools import ToolSpan, tool_call, tool_report
from tembory_nodes.telemetry.turns import TurnTrace

Reconciler = Callable[[Action], Any]

_NO_RESULT: Any = object()
_LOOKUP = ToolPolicy.trusted({"kind": "read"})


@dataclass(frozen=True, repr=False)
class Guard:
    _store: Store
    _settings: Settings
    _conversation: str
    _user: str | None
    _log: TurnLog | None = None
    _is_per_user: bool = False
    """Whether the tool can see which user it acts for. Its calls without arguments then differ between users."""

    def run(
        self,
        tool: str,
        arguments: Any,
        function: Callable[[Claim], Any],
        *,
        policy: ToolPolicy | None = None,
        force: bool = False,
        reconcile: Reconciler | None = None,
        **options: Any,
    ) -> Outcome:
        """Run `function` unless the call is blocked. Its exception is recorded, then raised again.

        If the store can't be reached, the function does not run. `reconcile` is asked about an unknown
        outcome: it returns the result, raises ToolFailed if nothing happened, or returns None if it can't tell.
        """
        running = Running(self, tool, function, policy, options.pop("not_started", ()))
        with running.traced(arguments, options.get("call_id")):
            outcome = running.claim(arguments, force=force, reconcile=reconcile, **options)
            return running.run(outcome.claim, may_await=False) if outcome.claim else outcome

    async def arun(
        self,
        tool: str,
        arguments: Any,
        function: Callable[[Claim], Any],
        *,
        policy: ToolPolicy | None = None,
        force: bool = False,
        reconcile: Reconciler | None = None,
        **options: Any,
    ) -> Outcome:
        """`run` for a function that is async, or that blocks and so goes to a thread.

        If the task is cancelled, a call that has not started is taken back, and one that blocks is still
        recorded when it ends. Only an async function that is interrupted leaves its outcome unknown.
        """
        running = Running(self, tool, function, policy, options.pop("not_started", ()))
        claiming = partial(running.claim, arguments, force=force, reconcile=reconcile, **options)
        with running.traced(arguments, options.get("call_id")):
            outcome = await in_thread(claiming, undo=lambda unused: self.withdraw(unused.claim))
            return await running.arun(outcome.claim) if outcome.claim else outcome

    def claim(
        self,
        tool: str,
        arguments: Any,
        *,
        policy: ToolPolicy | None = None,
        force: bool = False,
        reconcile: Reconciler | None = None,
        call_id: str | None = None,
        round: int | None = None,
        timeout_seconds: float = 300,
        at: datetime | None = None,
        undeclared: bool = False,
        as_sent: Any = None,
    ) -> Outcome:
        """The first half of `run`. If the status is `claimed`, run the tool and report within the timeout.

        `arguments` are those that reach the tool. If the model wrote them differently, that is `as_sent`.
        """
        check_name(tool, "tool's name")
        undeclared = undeclared and policy is None and not declared_policy(self._settings.policies, tool)
        policy = self._policy(tool, policy, undeclared)
        given = as_sent if isinstance(as_sent, Mapping) else arguments
        arguments = as_json(tool, arguments, policy)
        check_depth(arguments, self._settings.max_json_depth)
        as_sent = self._as_sent(as_sent)
        with tool_call(self._trace, tool, arguments, call_id, runs_here=False) as span:
            if policy.kind == "read" and not self._resets_another(tool):
                unrecorded = Claim(
                    tool=tool, idempotency_key=f"k1_{uuid4().hex}", failed_when=policy.failed_when
                )
                outcome = Outcome("claimed", claim=unrecorded)
            else:
                acts_for = self._user if self._is_per_user else None
                asked = AskedCall(tool, arguments, as_sent, policy, call_id, round, acts_for)
                call = asked.as_request(self._user, self._log, timeout_seconds)
                call = replace(call, force=force, undeclared=undeclared, at=at and in_utc(at))
                if policy.approval and isinstance(given, Mapping):
                    kept = {name: value for name, value in given.items() if name in arguments}
                    call = replace(call, argument_types=sorted(python_types(kept)))
                with changing(self._settings.project):
                    outcome = self._ask(call, reconcile)
            if span:
                span.decided(outcome.status)
        if self._log:
            written = arguments if as_sent is None else as_sent
            self._log.add(round, name=tool, arguments=written, id=call_id, **_as_logged(outcome))
        return outcome

    def report(
        self,
        claim: Claim | Mapping[str, Any],
        result: Any = _NO_RESULT,
        *,
        error: str | None = None,
        unknown: bool = False,
        at: datetime | None = None,
    ) -> Verdict:
        """The second half. An `error` says that the call certainly had no effect, unless `unknown` is set.

        Returns the status that stands. A second report does not undo the first.
        """
        claim = Claim.parse(claim)
        outcome = {} if result is _NO_RESULT else {"result": self._storable(result)}
        status: Verdict = "unknown" if unknown else "failed"
        if error is None and not unknown:
            status = judge_result(outcome.get("result"), claim.failed_when)
        if status != "succeeded":
            outcome, error = hide_keys(outcome), hide_keys(error)
        if self._log:
            said = with_doubt(error or "") if unknown or (status == "unknown" and claim.action) else error
            self._log.complete(claim.idempotency_key, **outcome, error=said)
        with tool_report(self._trace, claim.tool) as span:
            if span:
                span.reported(status, outcome.get("result"), error)
            if claim.action and claim.token:
                stored = redacted(claim.tool, error=error, **outcome)
                result, error = (
                    cut_to_bytes(each, self._settings.max_turn_bytes)
                    for each in (stored.result, stored.error)
                )
                with changing(self._settings.project), self._naming_an_erasure():
                    recorded = self._store.report(
                        claim.action, claim.token, status, result, error, at and in_utc(at)
                    )
                if recorded == "succeeded" or recorded == "failed":
                    return recorded
        return status

    def within(self, key: str) -> "Guard":
        """A guard whose calls count as those of the turn with this key, so a retry gets the same answers."""
        return replace(self, _log=TurnLog(key))

    def withdraw(self, claim: Claim | None) -> None:
        """Take back a claim whose tool has not started. It counts as no try at all."""
        if claim and self._log:
            self._log.remove(claim.idempotency_key, claim.token)
        if claim and claim.action and claim.token:
            # If this is lost, the claim runs out and the outcome is unknown, which is the safe side.
            with suppress(StoreError), changing(self._settings.project):
                self._store.report(claim.action, claim.token, "superseded")

    @property
    def _trace(self) -> TurnTrace | None:
        return self._log.trace if self._log else None

    @contextmanager
    def _naming_an_erasure(self) -> Iterator[None]:
        """An action may be missing because its turn was erased. Renewing that turn's lease raises `erased` then."""
        try:
            yield
        except NotFound:
            try:
                if self._log and self._log.lease_token:
                    self._store.renew_turn(self._conversation, self._log.key, self._log.lease_token)
            except Conflict as conflict:
                if conflict.code == "erased":
                    raise conflict from None
            raise

    def _policy(self, tool: str, own: ToolPolicy | None, undeclared: bool = False) -> ToolPolicy:
        own = None if own is None else ToolPolicy.parse(own)
        return policy_in_force(self._settings.policies, tool, own, undeclared)

    def _resets_another(self, tool: str) -> bool:
        named = (name for policy in self._settings.policies.values() for name in policy.reset_by)
        return any(tool in (name, offered_name(name)) for name in named)

    def _as_sent(self, given: Any) -> Any:
        """The model's own arguments as JSON, or None if they can't be converted. The call does not depend on them."""
        with suppress(InvalidInput):
            check_depth(value := as_json("", given, _LOOKUP), self._settings.max_json_depth)
            return value
        return None

    def _ask(self, call: ClaimRequest, reconcile: Reconciler | None) -> Outcome:
        answer = self._store.claim(self._conversation, call)
        if not isinstance(answer, Blocked):
            claim = Claim(
                tool=call.tool, token=call.token, failed_when=call.policy.failed_when, **vars(answer)
            )
            return Outcome("claimed", claim=claim)
        if answer.status == "unknown" and reconcile and self._reconciled(answer.action, reconcile):
            return self._ask(call, None)
        return Outcome.blocked(answer.status, answer.action, answer.approved)

    def _reconciled(self, action: Action, reconcile: Reconciler) -> bool:
        status: Literal["succeeded", "failed"] = "succeeded"
        try:
            if (result := reconcile(action)) is None:
                return False
        except ToolFailed:
            status, result = "failed", None
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput(
                "A reconciler must be a plain function, not an async one. It runs in a thread."
            )
        stored = redacted(action.tool, result=self._storable(result))
        with suppress(Conflict):  # Someone else settled it meanwhile.
            self._store.decide(action.id, status, "reconciler", stored.result)
        return True

    def _storable(self, result: Any) -> Any:
        """The result as JSON, or a placeholder. The tool has run, so an odd result must not prevent recording that."""
        try:
            value = to_json_value(result)
            check_depth(value, self._settings.max_json_depth)
        except InvalidInput:
            return f"<{type(result).__name__}, which is no JSON value>"
        return value


@dataclass(frozen=True)
class Running:
    """One call of a function, from its claim to its report."""

    guard: Guard
    tool: str
    function: Callable[[Claim], Any]
    policy: ToolPolicy | None
    not_started: tuple[type[Exception], ...]
    """The exceptions by which a framework says that the tool has not run, or will run again from its start."""

    def traced(self, arguments: Any, call_id: str | None = None) -> AbstractContextManager[ToolSpan | None]:
        return tool_call(self.guard._trace, self.tool, arguments, call_id, not_started=self.not_started)

    def claim(self, arguments: Any, **options: Any) -> Outcome:
        _check_function(self.function)
        seconds = self.guard._settings.lease_seconds
        outcome = self.guard.claim(
            self.tool, arguments, policy=self.policy, timeout_seconds=seconds, **options
        )
        if outcome.status == "repeat" and outcome.failed and outcome.action and outcome.action.error:
            raise ToolFailed(outcome.action.error)  # The turn's earlier try raised at this point too.
        return outcome

    def run(self, claim: Claim, may_await: bool = True) -> Any:
        """Run the function, and return the outcome. If `may_await` is set, it may return an awaitable instead."""
        with self._alive(claim):
            try:
                result = self.function(claim)
                if inspect.iscoroutine(result) and not may_await:
                    result.close()
                    raise ToolFailed("The tool is async, so it did not run. Use `await guard.arun(...)`.")
            except BaseException as error:
                self._report_exception(claim, error)
                raise
            return result if may_await and inspect.isawaitable(result) else self._finish(claim, result)

    async def arun(self, claim: Claim) -> Outcome:
        def drop(unawaited: Any) -> None:
            if inspect.iscoroutine(unawaited):
                unawaited.close()
                self.guard.withdraw(claim)

        if inspect.iscoroutinefunction(self.function):
            pending = self.function(claim)
        elif isinstance(pending := await in_thread(partial(self.run, claim), drop, detach=True), Outcome):
            return pending
        with self._alive(claim):
            try:
                result = await pending
            except BaseException as error:
                await in_thread(partial(self._report_exception, claim, error))
                raise
            return await in_thread(partial(self._finish, claim, result))

    def _alive(self, claim: Claim) -> AbstractContextManager[object]:
        seconds = self.guard._settings.lease_seconds
        if claim.action is None or claim.token is None:
            return nullcontext()
        return Renewal(partial(self.guard._store.renew_claim, claim.action, claim.token, seconds), seconds)

    def _finish(self, claim: Claim, result: Any) -> Outcome:
        if isinstance(result, Started):
            return Outcome("ran", claim=claim, _result=result)
        self._report(claim, result=(stored := self.guard._storable(result)))
        failed = judge_result(stored, claim.failed_when) != "succeeded"
        return Outcome("ran", claim=claim, failed=failed, _result=result)

    def _report_exception(self, claim: Claim, error: BaseException) -> None:
        if isinstance(error, self.not_started):
            self.guard.withdraw(claim)
            return
        failed_on = self.guard._policy(self.tool, self.policy).failed_on
        unknown = bool(claim.action) and judge_exception(error, failed_on) == "unknown"
        # If this report is lost too, the claim runs out and the outcome is unknown, which is the safe side.
        with suppress(StoreError):
            self._report(claim, error=describe(error), unknown=unknown)

    def _report(self, claim: Claim, **outcome: Any) -> None:
        self.guard.report(claim, **outcome)


def _check_function(function: Any) -> None:
    """Check the signature before claiming. A TypeError after the claim would leave the outcome unknown."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise InvalidInput(
            "The guarded function must take the claim, as in `lambda claim: book()`."
        ) from None
    except ValueError:
        pass  # Some built-ins have no signature.


def _as_logged(outcome: Outcome) -> dict[str, Any]:
    if outcome.claim:
        return {"metadata": {"claim": outcome.claim.idempotency_key}}
    metadata = {"guard": outcome.status}
    if outcome.status != "repeat" or outcome.action is None:
        return {"error": outcome.notice["message"], "metadata": metadata}
    if outcome.failed and outcome.action.error is not None:
        return {"error": outcome.action.error, "metadata": metadata}
    return {"result": outcome.action.result, "metadata": metadata}
