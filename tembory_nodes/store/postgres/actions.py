"""The ledger of actions."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from tembory_nodes.contract.actions import Action, ActionStatus
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.values import Json, Moment, Name, compact
from tembory_nodes.store.claims import Blocked, ClaimRequest, Granted
from tembory_nodes.store.decision import Attempt, CallHistory, decide
from tembory_nodes.store.holding import Candidate, Hold
from tembory_nodes.store.packing import key_hash, pack, packed_text, unpack_action
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.types import Count, Seconds, Verdict

Decider = Callable[[ClaimRequest, CallHistory], Blocked | Attempt]


class Actions(Subject):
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
        # Most calls are new, so the first attempt assumes that. A wrong one is answered with the history.
        history = CallHistory(datetime.now(UTC))
        while isinstance(decision := decide(call, history), Attempt):
            asked = {"conversation": conversation, "call": self._as_json(call), "key_hash": turn_hash}
            if row := self._one("claim_action", **asked, proposal=compact(vars(decision))):
                history = _as_history(row)
                if history.is_former:
                    call, history = _under_one_hash(decide, call, history)
            elif decision.status == "running":
                return Granted(decision.id, decision.idempotency_key)
            else:
                waiting = self.actions(conversation, action=decision.id)[0]
                return Blocked("needs_approval", waiting, next(iter(history.approvals), None))
        if decision.status == "similar":
            held = self._one(
                "hold_call",
                action=decision.action.id,
                hold=compact(vars(Hold.of(call, history.conversation, history.now))),
            )
            return Blocked("similar", unpack_action(held) if held else decision.action)
        if turn_hash:
            place = {"key_hash": turn_hash, "call_hash": call.call_hash, "occurrence": call.occurrence}
            self._one("record_call", conversation=conversation, action=decision.action.id, **place)
        return decision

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
        del fields["policy"], fields["turn_key"], fields["likeness"]
        return self._check_size(compact(fields), "call")

    def renew_claim(self, action: Name, token: Name, lease_seconds: Seconds) -> None:
        """Say that the tool is still running."""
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
        recorded: ActionStatus = self._settle(action, status, result, error, token=token, by=None, at=at)
        return recorded

    def decide(self, action: Name, status: Verdict, by: Name, result: Json = None) -> Action:
        """Approve or deny an action that waits, or settle one whose outcome is unknown."""
        return unpack_action(self._settle(action, status, result, None, token=None, by=by, at=None))

    def _settle(self, action: str, status: str, result: Any, error: str | None, **rest: Any) -> Any:
        outcome = {"status": status, "result": packed_text(result), "error": packed_text(error)}
        return self._one("settle_action", action=action, **outcome, **rest)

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


def _under_one_hash(
    decide: Decider, call: ClaimRequest, former: CallHistory
) -> tuple[ClaimRequest, CallHistory]:
    """A call stays under its former hashes only while what was recorded there still bears on it."""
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
