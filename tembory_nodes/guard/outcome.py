"""What the guard answers."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tembory_nodes.contract.actions import Action, Claim
from tembory_nodes.contract.errors import ActionBlocked

Status = Literal["ran", "claimed", "repeat", "similar", "in_progress", "unknown", "needs_approval", "denied"]

_MESSAGES = {
    "repeat": "{tool} was already done with these arguments at {at}, so it was not run again.",
    "similar": "{tool} was not run, since it was called in other words at {at}. Ask again, and it will run.",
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


@dataclass(frozen=True)
class Outcome:
    status: Status
    action: Action | None = None
    """The earlier action that answered or blocked the call."""
    claim: Claim | None = None
    failed: bool = False
    """The result reports an error."""
    _result: Any = field(default=None, repr=False)

    @classmethod
    def blocked(cls, status: Status, action: Action) -> "Outcome":
        return cls(status, action, failed=action.status == "failed", _result=action.result)

    @property
    def result(self) -> Any:
        """What the tool returned, now or before. Raises ActionBlocked if there is no such thing."""
        if self.status in ("ran", "repeat"):
            return self._result
        if self.action is None:
            raise ActionBlocked("The call is claimed and has no result yet. Run the tool, then report.")
        raise ActionBlocked(self.notice["message"], status=self.status, action=self.action.id)

    @property
    def notice(self) -> dict[str, Any]:
        """For the model, in place of the tool's result: what was already done, and when."""
        if (action := self.action) is None:
            return {"status": self.status}
        at = f"{action.settled_at or action.at:%Y-%m-%d %H:%M:%S} UTC"
        message = _MESSAGES[f"{self.status} failed" if self.failed else self.status]
        notice = {"status": self.status, "message": message.format(tool=action.tool, at=at), "at": at}
        if action.status in ("succeeded", "failed") and not action.expired:
            notice["result"] = action.result if action.error is None else action.error
        return notice
