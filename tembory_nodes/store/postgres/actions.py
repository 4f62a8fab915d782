"""The ledger of actions."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4

from tembory_nodes.contract.actions import Action, ActionStatus, Reason, check_reason
from tembory_nodes.contract.errors import Conflict, InvalidInput, NotFound
from tembory_nodes.contract.values import Json, Moment, Name, compact
from tembory_nodes.store.claims import Blocked, ClaimRequest, DueCall, Granted
from tembory_nodes.store.decision import Attempt, CallHistory, decide
from tembory_nodes.store.holding import Candidate, Hold
from tembory_nodes.store.packing import aging, key_hash, pack, packed_text, unpack_action
from tembory_nodes.store.postgres.outbox import Outbox
from tembory_nodes.store.types import Count, Seconds, Underway, Verdict

Decider = Callable[[ClaimRequest, CallHistory], Blocked | Attempt]

_STOPPED = ("repeat", "similar", "in_progress", "unknown")
_CHANGED_BY = {
    "needs_approval": "The agent asked for it",
    "running": "The agent started it",
    "unknown": "Its tool gave no clear report",
    "superseded": "A later attempt took its place",
    "lapsed": "Its time for approval ran out",
}


class Actions(Outbox):
    def claim(self, conversation: Name, call: ClaimRequest) -> Granted | Blocked:
        """Decide whether a call may run. Of racing callers, one is granted it."""
        return self.claim_by(decide, conversation, call)

    def claim_by(self, decide: Decider, conversation: str, call: ClaimRequest) -> Granted | Blocked:
        if call.policy.scope == "user" and call.user is None:
            raise InvalidInput(
                f"The policy of {call.tool} has the user's scope, and this call has no user. "
                "Pass user= with the conversation."
            )
        turn_hash = None if call.turn_key is None else key_hash(call.turn_key)
        aged = aging(None if call.age_seconds is None else Underway(age_seconds=call.age_seconds))
        # Most calls are new, so start with an empty history. If that is wrong, SQL returns the real one.
        history = CallHistory(datetime.now(UTC))
        while isinstance(decision := decide(call, history), Attempt):
            asked = {"conversation": conversation, "call": self._as_json(call), "key_hash": turn_hash}
            if row := self._one("claim_action", **asked, underway=aged, proposal=compact(vars(decision))):
                history = _as_history(row)
                if history.is_former:
                    call, history = _under_one_hash(decide, call, history)
            elif decision.status == "running":
                return Granted(decision.id, decision.idempotency_key)
            else:
                self.deliver()
                waiting = self.actions(conversation, action=decision.id)[0]
                return Blocked("needs_approval", waiting, next(iter(history.approvals), None))
        return self._block(conversation, call, history, decision, aged)

    def _block(
        self,
        conversation: str,
        call: ClaimRequest,
        history: CallHistory,
        blocked: Blocked,
        aged: Callable[[], str | None],
    ) -> Blocked:
        is_own_answer = blocked.status == "repeat" and history.recorded[:1] == [blocked.action]
        stopped = blocked.status if blocked.status in _STOPPED and not is_own_answer else None
        if call.turn_key is None and not stopped:
            return blocked
        # A retry of the turn gives the same call the same place, so the stopped call counts once.
        place = call.token if call.turn_key is None else f"{call.call_hash}:{call.occurrence}:{call.turn_key}"
        names = ("tool", "user", "call_hash", "occurrence", "lease_token")
        about = {name: getattr(call, name) for name in names}
        about.update(place=key_hash(place).hex()[:32], at=call.at and call.at.isoformat())
        hold = Hold.of(call, history.conversation, history.now) if blocked.status == "similar" else None
        held = self._one(
            "record_call",
            conversation=conversation,
            call=compact(about),
            underway=aged,
            key_hash=None if call.turn_key is None else key_hash(call.turn_key),
            action=blocked.action.id,
            stopped=stopped,
            hold=hold and compact(vars(hold)),
        )
        return replace(blocked, action=unpack_action(held)) if held else blocked

    def _as_json(self, call: ClaimRequest) -> str:
        policy = call.policy
        fields = vars(call) | {
            "arguments": pack(call.arguments),
            "at": call.at and call.at.isoformat(),
            "scope": policy.scope,
            "reset_by": policy.reset_by,
            "is_set": policy.kind == "set",
            "approval_seconds": policy.approval_seconds,
            "values_hash": call.likeness and call.likeness.values_hash,
            "depth": policy.max_failures or 1,
        }
        del fields["policy"], fields["turn_key"], fields["likeness"], fields["age_seconds"]
        return self._check_size(compact(fields), "call")

    def approved_calls(self) -> list[DueCall]:
        """The approved calls that wait for a worker, oldest first."""
        rows = self._ask(self.database.all, "approved_calls", project=self.project)
        return [DueCall(**row) for row in rows]

    def claim_approved(self, action: Name, token: Name, lease_seconds: Seconds) -> bool:
        """Claim an approved action, and return whether the caller may run it. Only one of racing callers may."""
        return bool(self._one("claim_approved", action=action, token=token, seconds=float(lease_seconds)))

    def mark_recorded(self, action: Name) -> None:
        """Note that an action which a worker ran has been recorded as a turn."""
        self._one("mark_recorded", action=action)

    def renew_claim(self, action: Name, token: Name, lease_seconds: Seconds) -> None:
        """Extend the claim of a tool that is still running."""
        self._one("renew_claim", action=action, token=token, seconds=float(lease_seconds))

    def report(
        self,
        action: Name,
        token: Name,
        status: Literal["succeeded", "failed", "unknown", "superseded"],
        result: Json = None,
        error: str | None = None,
        at: Moment | None = None,
    ) -> ActionStatus:
        """Record an outcome, as the holder of the claim. Returns the status, which may be an earlier one."""
        outcome = {"status": status, "result": packed_text(result), "error": packed_text(error)}
        recorded: ActionStatus = self._one("settle_action", action=action, token=token, at=at, **outcome)
        if recorded == "unknown":
            self.deliver()
        return recorded

    def decide(
        self,
        action: Name,
        status: Verdict,
        by: Name,
        result: Json = None,
        reason: Reason = None,
        expected_status: ActionStatus | None = None,
        token: Name | None = None,
    ) -> Action:
        """Approve or deny an action that waits, or settle one whose outcome is unknown.

        With `expected_status`, an action that has another status by now is left as it is. A decision
        that is sent again with its `token` changes nothing, whatever others have decided since.
        """
        said = {"status": status, "by": by, "reason": check_reason(reason), "result": packed_text(result)}
        answer = self._one(
            "decide_action",
            action=action,
            expected_status=expected_status,
            token=token or uuid4().hex,
            **said,
        )
        decided = unpack_action(answer["action"])
        if answer["refusal"]:
            raise _refusal(answer["refusal"], decided, expected_status)
        return decided

    def actions(
        self,
        conversation: Name | None = None,
        statuses: list[ActionStatus] | None = None,
        action: Name | None = None,
        limit: Count = 100,
        cursor: Name | None = None,
    ) -> list[Action]:
        """The newest actions that match. `cursor` is the id of the last one on the page before."""
        if cursor and not self._one("has_action", action=cursor):
            raise NotFound(f"The cursor {cursor} names no action of this project. Start at the first page.")
        rows = self._rows_of(
            conversation, "list_actions", statuses=statuses, action=action, limit=limit, cursor=cursor
        )
        return list(map(unpack_action, rows))


def _refusal(code: str, action: Action, expected: ActionStatus | None) -> Conflict:
    last = action.decisions[-1] if action.decisions else None
    by, at = (last.by, last.at) if last else (None, action.settled_at)
    when = f" at {at:%Y-%m-%d %H:%M:%S} UTC" if at else ""
    if last:
        who = f"{by} {last.status if last.status in ('approved', 'denied') else 'settled'} it{when}."
    else:
        cause = _CHANGED_BY.get(action.status, "Its tool reported that")
        who = f"No person has decided on it. {cause}{when}."
    if code == "action_changed":
        problem, remedy = f"is {action.status}, not {expected}", "Look at it again before you decide."
    elif action.expired:
        problem, remedy = f"is {action.status}", "Its arguments have expired, so it can't run any more."
    else:
        problem = f"is {action.status}"
        remedy = (
            "Only one that needs approval can be approved or denied, and only an unknown one can be settled."
        )
    facts = {"action": action.id, "status": action.status, "by": by, "at": at and at.isoformat()}
    return Conflict(f"Action {action.id} {problem}. {who} {remedy}", code=code, **facts)


def _under_one_hash(
    decide: Decider, call: ClaimRequest, former: CallHistory
) -> tuple[ClaimRequest, CallHistory]:
    """Choose between a call's former and current hashes. The former apply only while their history affects it."""
    call_hash, exact_hash = call.former_hashes or (call.call_hash, call.exact_hash)
    call = replace(call, former_hashes=None)
    as_before = replace(call, call_hash=call_hash, exact_hash=exact_hash)
    if (
        former.open
        or former.approval
        or isinstance(decide(replace(as_before, likeness=None), former), Blocked)
    ):
        return as_before, former
    return call, CallHistory(former.now)


def _as_history(row: dict[str, Any]) -> CallHistory:
    row |= {name: list(map(unpack_action, row[name])) for name in ("attempts", "approvals", "recorded")}
    row |= {name: row[name] and unpack_action(row[name]) for name in ("open", "success")}
    candidates = [
        Candidate(unpack_action(action), same_values, [Hold(**hold) for hold in holds or ()])
        for action, same_values, holds in row["candidates"]
    ]
    row.update(now=datetime.fromisoformat(row["now"]), candidates=candidates)
    return CallHistory(**row)
