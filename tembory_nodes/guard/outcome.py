"""What the guard answers."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tembory_nodes.contract.actions import Action, Claim
from tembory_nodes.contract.cutting import cut_to_bytes
from tembory_nodes.contract.errors import ActionBlocked
from tembory_nodes.contract.values import compact

Status = Literal["ran", "claimed", "repeat", "similar", "in_progress", "unknown", "needs_approval", "denied"]

_MESSAGES = {
    "repeat": "{tool} was already done with these arguments at {at}, so it was not run again.",
    "in_progress": "{tool} has been running with these arguments since {at}, so it was not started again.",
    "unknown": (
        "{tool} was started with these arguments at {at}, and whether it took effect is unknown. "
        "It won't run again until that is settled."
    ),
    "needs_approval": "{tool} has not run. It has waited for a person's approval since {at}.",
    "denied": "{tool} has not run. A person denied it at {at}.",
    "repeat failed": "{tool} failed with these arguments at {at}, earlier in this same turn.",
    "denied failed": "{tool} has failed too often with these arguments, last at {at}, so it was not run again.",
}
_SIMILAR = "{tool} was not run, because it looks like a repeat: at {at} it was called with nearly the same arguments, "
_IF_MEANT = (
    " If that is what you meant, don't call it again. If it really must be done once more, call it "
    "again with the same arguments as just now, and it will run."
)
_HOW_IT_WENT = {
    "succeeded": "and that was done." + _IF_MEANT,
    "running": "and that is still running." + _IF_MEANT,
    "unknown": "and whether that took effect is unknown." + _IF_MEANT,
}
# This is for an earlier call that was still running when this one was held, and has since had no effect.
_NO_EFFECT = "but that has just ended with no effect. Call it again, and it will run."
_APPROVED = (
    " A person has approved it with the arguments in `approved`. Call it with exactly those, and it will run."
)
_SHOWN_BYTES = 2000


class Started:
    """Returned in place of a result that comes later. The claim stays open until that result is reported."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    action: Action | None = None
    """The earlier action that answered or blocked the call."""
    claim: Claim | None = None
    failed: bool = False
    """The result reports an error."""
    _result: Any = field(default=None, repr=False)
    _approved: Action | None = field(default=None, repr=False)

    @classmethod
    def blocked(cls, status: Status, action: Action, approved: Action | None = None) -> "Outcome":
        return cls(
            status, action, failed=action.status == "failed", _result=action.result, _approved=approved
        )

    @property
    def result(self) -> Any:
        """What the tool returned, now or before. Raises ActionBlocked if there is no such thing."""
        if self.status in ("ran", "repeat"):
            return self._result
        if self.action is None:
            raise ActionBlocked("The call is claimed and has no result yet. Run the tool, then report.")
        notice = self.notice
        raise ActionBlocked(notice["message"], status=self.status, action=self.action.id, notice=notice)

    @property
    def notice(self) -> dict[str, Any]:
        """For the model, in place of the tool's result: what was already done, and when."""
        if (action := self.action) is None:
            return {"status": self.status}
        at = f"{action.settled_at or action.at:%Y-%m-%d %H:%M:%S} UTC"
        if self.status == "similar":
            message = _SIMILAR + _HOW_IT_WENT.get(action.status, _NO_EFFECT)
        else:
            message = _MESSAGES[self.status + " failed" * self.failed]
        message = message.format(tool=action.tool, at=at)
        notice = {"status": self.status, "message": message, "at": at}
        if self.status == "similar":
            notice["arguments"] = cut_to_bytes(action.arguments, _SHOWN_BYTES)
        if action.status == "denied" and action.reason:
            # The reason goes into the message too, since an exception or a stored call keeps only the
            # message.
            notice |= {
                "message": f"{message} Their reason: {compact(action.reason)}",
                "reason": action.reason,
            }
        if self._approved:
            notice |= {"message": message + _APPROVED, "approved": self._approved.arguments}
        if action.status in ("succeeded", "failed") and not action.expired:
            notice["result"] = action.error if self.failed and action.error is not None else action.result
        return notice
