"""The ledger of actions."""

from datetime import datetime
from typing import Any, Literal

from tembory_nodes.contract.actions import Action, ActionStatus
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import compact
from tembory_nodes.store.packing import key_hash, pack, packed_text, unpack_action
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.types import Call, CallHistory, Proposal


class Actions(Subject):
    def claim(self, conversation: str, call: Call, proposal: Proposal) -> CallHistory | None:
        if call.scope == "user" and call.user is None:
            raise InvalidInput(
                f"The policy of {call.tool} has the user's scope, and this call has no user. "
                "Pass user= with the conversation."
            )
        fields = vars(call) | {"arguments": pack(call.arguments), "at": call.at and call.at.isoformat()}
        del fields["turn_key"]
        row = self._one(
            "claim_action",
            conversation=conversation,
            call=self._check_size(compact(fields), "call"),
            key_hash=None if call.turn_key is None else key_hash(call.turn_key),
            proposal=compact(vars(proposal)),
        )
        if row is None:
            return None
        row.update(
            now=datetime.fromisoformat(row["now"]),
            attempts=list(map(unpack_action, row["attempts"])),
            success=row["success"] and unpack_action(row["success"]),
            recorded=list(map(unpack_action, row["recorded"])),
        )
        return CallHistory(**row)

    def record_call(self, conversation: str, call: Call, action: str) -> None:
        if call.turn_key is not None:
            self._one(
                "record_call",
                conversation=conversation,
                key_hash=key_hash(call.turn_key),
                call_hash=call.call_hash,
                occurrence=call.occurrence,
                action=action,
            )

    def renew_claim(self, action: str, token: str, lease_seconds: float) -> None:
        self._one("renew_claim", action=action, token=token, seconds=float(lease_seconds))

    def report(
        self,
        action: str,
        token: str,
        status: Literal["succeeded", "failed", "unknown"],
        result: Any = None,
        error: str | None = None,
        at: datetime | None = None,
    ) -> ActionStatus:
        recorded: ActionStatus = self._settle(action, status, result, error, token=token, by=None, at=at)
        return recorded

    def decide(
        self,
        action: str,
        status: Literal["approved", "denied", "succeeded", "failed"],
        by: str,
        result: Any = None,
    ) -> Action:
        return unpack_action(self._settle(action, status, result, None, token=None, by=by, at=None))

    def _settle(self, action: str, status: str, result: Any, error: str | None, **rest: Any) -> Any:
        return self._one(
            "settle_action",
            action=action,
            status=status,
            result=packed_text(result),
            error=packed_text(error),
            **rest,
        )

    def actions(
        self,
        conversation: str | None = None,
        statuses: list[ActionStatus] | None = None,
        action: str | None = None,
        limit: int = 100,
    ) -> list[Action]:
        wanted = {"statuses": statuses, "action": action, "limit": limit}
        if conversation is not None:
            return list(map(unpack_action, self._rows_of(conversation, "list_actions", **wanted)))
        self._one("sweep_project")
        return list(
            map(unpack_action, self.database.all("list_actions", project=self.project, id=None, **wanted))
        )
