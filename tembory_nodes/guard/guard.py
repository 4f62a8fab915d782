"""Claim a call, run it, and report what came of it."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4

from tembory_nodes.contract.actions import Action, Claim, ToolPolicy
from tembory_nodes.contract.errors import Conflict, InvalidInput, StoreError, ToolFailed
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import check_depth, check_name, in_utc, to_json_value
from tembory_nodes.guard.arguments import as_json
from tembory_nodes.guard.canonical import arguments_hash
from tembory_nodes.guard.decision import Block, decide, new_idempotency_key
from tembory_nodes.guard.failures import describe, had_no_effect, reports_error
from tembory_nodes.guard.heartbeat import renewing
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.guard.turn_log import TurnLog
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.protocol import Store
from tembory_nodes.store.types import Call, CallHistory

Reconciler = Callable[[Action], Any]

_DEFAULT = ToolPolicy()
# Nobody has said that the tool has side effects, so it is not held back for long.
_UNDECLARED = ToolPolicy(window_seconds=15 * 60)
_NO_RESULT: Any = object()


@dataclass(frozen=True, repr=False)
class Guard:
    _store: Store
    _settings: Settings
    _conversation: str
    _user: str | None
    _log: TurnLog | None = None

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
        _check_function(function)
        outcome = self._begin(tool, arguments, policy, force, reconcile, options)
        if (claim := outcome.claim) is None:
            return outcome
        with self._alive(claim):
            try:
                result = _refuse_coroutine(function(claim))
            except BaseException as error:
                self._report_exception(claim, error, policy)
                raise
            return self._finish(claim, result)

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
        """`run` for a function that is async, or that blocks and so goes to a thread."""
        _check_function(function)
        outcome = await asyncio.to_thread(self._begin, tool, arguments, policy, force, reconcile, options)
        if (claim := outcome.claim) is None:
            return outcome
        with self._alive(claim):
            try:
                result = await asyncio.to_thread(function, claim)
                result = await result if inspect.isawaitable(result) else result
            except BaseException as error:
                await asyncio.shield(asyncio.to_thread(self._report_exception, claim, error, policy))
                raise
            return await asyncio.shield(asyncio.to_thread(self._finish, claim, result))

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
    ) -> Outcome:
        """The first half of `run`. If the status is `claimed`, run the tool and report within the timeout."""
        declared = self._declared(check_name(tool, "tool's name"), policy)
        policy = declared or (_UNDECLARED if undeclared else _DEFAULT)
        arguments = as_json(tool, arguments, policy)
        check_depth(arguments, self._settings.max_json_depth)
        if policy.kind == "read" and not self._resets_another(tool):
            outcome = Outcome(
                "claimed",
                claim=Claim(tool=tool, idempotency_key=new_idempotency_key(), failed_when=policy.failed_when),
            )
        else:
            call = self._call(tool, arguments, policy, call_id, timeout_seconds)
            call = replace(call, undeclared=undeclared and not declared, at=at and in_utc(at))
            with changing(self._settings.project):
                outcome = self._contend(call, policy, force, reconcile)
        if self._log:
            self._log.add(round, name=tool, arguments=arguments, id=call_id, **_as_logged(outcome))
        return outcome

    def report(
        self,
        claim: Claim | Mapping[str, Any],
        result: Any = _NO_RESULT,
        *,
        error: str | None = None,
        unknown: bool = False,
        at: datetime | None = None,
    ) -> Literal["succeeded", "failed", "unknown"]:
        """The second half. An `error` says that the call certainly had no effect, unless `unknown` is set.

        Returns the status that stands. A second report does not undo the first.
        """
        claim = Claim.parse(claim)
        outcome = {} if result is _NO_RESULT else {"result": self._storable(result)}
        failed = error is not None or reports_error(outcome.get("result"), claim.failed_when)
        status: Literal["succeeded", "failed", "unknown"] = (
            "unknown" if unknown else "failed" if failed else "succeeded"
        )
        if self._log:
            said = f"Whether it took effect is unknown. {error or ''}".strip() if unknown else error
            self._log.complete(claim.idempotency_key, **outcome, error=said)
        if claim.action and claim.token:
            stored = _redacted(ToolCall.trusted({"name": claim.tool, "error": error, **outcome}))
            with changing(self._settings.project):
                recorded = self._store.report(
                    claim.action, claim.token, status, stored.result, stored.error, at and in_utc(at)
                )
            if recorded == "succeeded" or recorded == "failed":
                return recorded
        return status

    def within(self, key: str) -> "Guard":
        """A guard whose calls count as those of the turn with this key, so a retry gets the same answers."""
        return replace(self, _log=TurnLog(key))

    def _declared(self, tool: str, policy: ToolPolicy | None) -> ToolPolicy | None:
        return self._settings.policies.get(tool) if policy is None else ToolPolicy.parse(policy)

    def _resets_another(self, tool: str) -> bool:
        return any(tool in policy.reset_by for policy in self._settings.policies.values())

    def _call(
        self, tool: str, arguments: Any, policy: ToolPolicy, call_id: str | None, seconds: float
    ) -> Call:
        if not 0 < seconds <= 1e9:
            raise InvalidInput("A claim's timeout must be more than 0 seconds.")
        exact_hash = arguments_hash(arguments, None, call_id, tool)
        is_selective = policy.pick is not None or policy.ignore
        call_hash = arguments_hash(arguments, policy, call_id, tool) if is_selective else exact_hash
        log = self._log
        return Call(
            tool=tool,
            arguments=_redacted(ToolCall.trusted({"name": tool, "arguments": arguments})).arguments,
            call_hash=call_hash,
            exact_hash=exact_hash,
            scope=policy.scope,
            user=self._user,
            reset_by=[*policy.reset_by, tool] if policy.kind == "set" else policy.reset_by,
            depth=policy.max_failures or 1,
            lease_seconds=seconds,
            turn_key=log.key if log else None,
            occurrence=log.next_occurrence(call_hash) if log else 0,
            lease_token=log.lease_token if log else None,
        )

    def _contend(self, call: Call, policy: ToolPolicy, force: bool, reconcile: Reconciler | None) -> Outcome:
        # Most calls are new, so the first proposal assumes that. A wrong one is answered with the history.
        token, history = uuid4().hex, CallHistory(datetime.now(UTC))
        first = proposal = decide(policy, history, history.now, force=force, token=token)
        while not isinstance(proposal, Block):
            if (found := self._store.claim(self._conversation, call, proposal)) is None:
                break
            proposal = decide(policy, found, call.at or found.now, force=force, token=token)
            if isinstance(proposal, Block) and proposal.status == "unknown" and reconcile:
                proposal = first if self._reconciled(proposal.action, reconcile) else proposal
                reconcile = None
        if isinstance(proposal, Block):
            if call.turn_key is not None:
                self._store.record_call(self._conversation, call, proposal.action.id)
            return Outcome.blocked(proposal.status, proposal.action)
        if proposal.status == "needs_approval":
            return Outcome.blocked(
                "needs_approval", self._store.actions(self._conversation, action=proposal.id)[0]
            )
        claim = Claim(
            tool=call.tool,
            idempotency_key=proposal.idempotency_key,
            action=proposal.id,
            token=token,
            failed_when=policy.failed_when,
        )
        return Outcome("claimed", claim=claim)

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
        stored = _redacted(ToolCall.trusted({"name": action.tool, "result": self._storable(result)}))
        with suppress(Conflict):  # Someone else settled it meanwhile.
            self._store.decide(action.id, status, "reconciler", stored.result)
        return True

    def _begin(
        self,
        tool: str,
        arguments: Any,
        policy: ToolPolicy | None,
        force: bool,
        reconcile: Reconciler | None,
        options: dict[str, Any],
    ) -> Outcome:
        seconds = self._settings.lease_seconds
        outcome = self.claim(
            tool,
            arguments,
            policy=policy,
            force=force,
            reconcile=reconcile,
            timeout_seconds=seconds,
            **options,
        )
        if outcome.status == "repeat" and outcome.action and outcome.action.error is not None:
            raise ToolFailed(outcome.action.error)  # As it did at this point of the turn's earlier try.
        return outcome

    def _alive(self, claim: Claim) -> AbstractContextManager[None]:
        action, token, seconds = claim.action, claim.token, self._settings.lease_seconds
        if action is None or token is None:
            return nullcontext()
        return renewing(lambda: self._store.renew_claim(action, token, seconds), seconds)

    def _finish(self, claim: Claim, result: Any) -> Outcome:
        self.report(claim, stored := self._storable(result))
        return Outcome("ran", claim=claim, failed=reports_error(stored, claim.failed_when), _result=result)

    def _report_exception(self, claim: Claim, error: BaseException, policy: ToolPolicy | None) -> None:
        failed_on = (self._declared(claim.tool, policy) or _DEFAULT).failed_on
        # If this report is lost too, the claim runs out and the outcome is unknown, which is the safe side.
        with suppress(StoreError):
            self.report(
                claim,
                error=describe(error),
                unknown=bool(claim.action) and not had_no_effect(error, failed_on),
            )

    def _storable(self, result: Any) -> Any:
        """The tool has run, so whatever it returned must not keep that from being recorded."""
        try:
            value = to_json_value(result)
            check_depth(value, self._settings.max_json_depth)
        except InvalidInput:
            return f"<{type(result).__name__}, which is no JSON value>"
        return value


def _check_function(function: Any) -> None:
    """Before the claim: afterwards, the TypeError would leave the outcome unknown."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise InvalidInput(
            "The guarded function must take the claim, as in `lambda claim: book()`."
        ) from None
    except ValueError:
        pass  # Some built-ins have no signature.


def _refuse_coroutine(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise ToolFailed("The tool is async, so it did not run. Use `await guard.arun(...)`.")
    return result


def _redacted(call: ToolCall) -> ToolCall:
    """The ledger must not keep what the plugins take out of turns."""
    return next(
        iter(registry().redact(Turn.trusted({"tools": [call]})).tools), ToolCall.trusted({"name": call.name})
    )


def _as_logged(outcome: Outcome) -> dict[str, Any]:
    if outcome.claim:
        return {"metadata": {"claim": outcome.claim.idempotency_key}}
    metadata = {"guard": outcome.status}
    if outcome.status != "repeat" or outcome.action is None:
        return {"error": outcome.notice["message"], "metadata": metadata}
    if outcome.action.error is not None:
        return {"error": outcome.action.error, "metadata": metadata}
    return {"result": outcome.action.result, "metadata": metadata}
