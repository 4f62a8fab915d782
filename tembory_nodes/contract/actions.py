"""Tool policies, and the guard's ledger of actions."""

import re
from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import takewhile
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, field_validator

from tembory_nodes.contract.base import CamelModel, Model
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.values import Json, Moment, Name, check_name

Scope = Literal["conversation", "user", "project"]
ActionStatus = Literal[
    "running", "succeeded", "failed", "unknown", "needs_approval", "approved", "denied", "superseded", "lapsed"
]  # fmt: skip
MAX_REASON_CHARS = 2000


def check_status(status: Any) -> None:
    if status not in get_args(ActionStatus):
        raise InvalidInput(f"There is no status {status!r}. Use: {', '.join(get_args(ActionStatus))}.")


def check_reason(reason: Any) -> str | None:
    """Validate a person's reason. A blank one, as from an empty field of a form, becomes None."""
    if reason is None or (isinstance(reason, str) and not reason.strip()):
        return None
    if isinstance(reason, str) and len(reason) > MAX_REASON_CHARS:
        raise LimitExceeded(
            f"The reason has {len(reason):,} characters; the limit is {MAX_REASON_CHARS:,}. Shorten it."
        )
    return check_name(reason, "reason", MAX_REASON_CHARS).strip()


Reason = Annotated[str | None, AfterValidator(check_reason)]


class FailedWhen(CamelModel):
    """Which results report an error, and so are no success. A list of one result counts as that result."""

    prefixes: list[str] = Field(default=["Error: "])
    """A text result that starts with one of these."""
    fields: list[str] = Field(default=["error", "isError"])
    """An object in which one of these fields, or dotted paths, is neither empty nor false."""
    equals: dict[str, Json] = Field(default_factory=dict)
    """An object in which one of these fields, or dotted paths, has the given value."""


class ToolPolicy(CamelModel):
    """When a call of a tool counts as a repeat."""

    kind: Literal["read", "action", "set"] = "action"
    """A `read` is never blocked. An `action` is blocked once it has succeeded. A `set` is blocked only
    until another value may have been set."""
    window_seconds: float | None = Field(default=86_400, gt=0, le=1e10)
    """How long a success blocks. Null means for ever."""
    reset_by: list[Name] = Field(default_factory=list)
    """Tools whose success allows this action again, as cancelling does for booking."""
    scope: Scope = "conversation"
    """Where the same call is a repeat."""
    pick: list[str] | None = None
    """Compare only these arguments, or dotted paths."""
    ignore: list[str] = Field(default_factory=list)
    """Compare all arguments but these, or dotted paths."""
    similar: Literal["run", "ask"] = "run"
    """With `ask`, a call that repeats another in different words is held once. Asked for again, it runs."""
    failed_when: FailedWhen = Field(default_factory=FailedWhen)
    """Which results report an error."""
    failed_on: list[str] = Field(default_factory=list)
    """Names of exception classes which mean that the tool certainly had no effect."""
    max_failures: int | None = Field(default=None, ge=1, le=1000)
    """Deny the call after this many identical failures in a row, within the window."""
    idempotent: bool = False
    """Running it twice under one idempotency key is harmless, so an unknown outcome may be retried."""
    approval: bool = False
    """A person must approve the exact arguments first."""
    approval_seconds: float | None = Field(default=None, gt=0, le=1e10)
    """How long a call waits for its approval before it lapses. Null means for ever."""
    shadow: bool = False
    """Block nothing, and record what would have been blocked."""

    @field_validator("failed_on", mode="before")
    @classmethod
    def _name_classes(cls, classes: Any) -> Any:
        if not isinstance(classes, list | tuple):
            return classes
        return [entry.__name__ if isinstance(entry, type) else entry for entry in classes]


EVERY_TOOL = "*"
_DEFAULT = ToolPolicy()
# Nobody has said that the tool has side effects, so it is not held back for long.
_UNDECLARED = ToolPolicy(window_seconds=15 * 60)


@lru_cache(maxsize=1024)
def offered_name(tool: str) -> str:
    """The name by which a model knows a tool. Providers refuse one such as MCP's `shop.refund`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "_"


def declared_policy(policies: Mapping[str, ToolPolicy], tool: str) -> ToolPolicy | None:
    """The policy that names this tool, by its own name or by the one offered to models. `*` does not count."""
    own_names = [name for name in policies if name not in (tool, EVERY_TOOL) and offered_name(name) == tool]
    found = [policies[name] for name in (*own_names, tool) if name in policies]
    return reduce(_overlaid, found) if found else None


def policy_in_force(
    policies: Mapping[str, ToolPolicy], tool: str, own: ToolPolicy | None = None, undeclared: bool = False
) -> ToolPolicy:
    """The call's own policy or else the tool's. What that leaves unsaid comes from the policy of `*`."""
    declared = own or declared_policy(policies, tool)
    layers = [_UNDECLARED if undeclared and not declared else None, policies.get(EVERY_TOOL), declared]
    policy = reduce(_overlaid, filter(None, layers)) if any(layers) else _DEFAULT
    if offered := {offered_name(name) for name in policy.reset_by} - {*policy.reset_by}:
        return policy.model_copy(update={"reset_by": [*policy.reset_by, *sorted(offered)]})
    return policy


def _overlaid(under: ToolPolicy, over: ToolPolicy) -> ToolPolicy:
    return under.model_copy(update={name: getattr(over, name) for name in over.model_fields_set})


class Decision(Model):
    """What a person said of an action: approved or denied, or else how an unknown outcome went."""

    status: Literal["approved", "denied", "succeeded", "failed"]
    by: Name
    at: Moment | None = None
    """None only for an approval that was stored in format 1, which kept no time."""
    reason: Reason = None


class Action(Model):
    """One attempt at a guarded call."""

    id: str
    conversation: str
    tool: str
    arguments: Json = None
    status: ActionStatus
    result: Json = None
    error: str | None = None
    """It stays when a person settles the action, so it doesn't mean that the action failed."""
    at: Moment
    """When it was claimed."""
    settled_at: Moment | None = None
    settled_by: str | None = None
    """Who approved, denied or settled it, unless the tool's own report did."""
    idempotency_key: str
    attempt: int
    """Its number among identical calls, from 1."""
    user: str | None = None
    forced: bool = False
    undeclared: bool = False
    """No policy names this tool. Someone should decide its kind."""
    would_block: str | None = None
    """In shadow mode, the decision that was not enforced."""
    expired: bool = False
    """Retention has removed the arguments, the result and the reasons."""
    decisions: list[Decision] = Field(default_factory=list)
    """Every decision on the action, oldest first."""

    @property
    def reason(self) -> str | None:
        """Why it has its status: the latest reason given since a person last changed that."""
        standing = takewhile(lambda decision: decision.status == self.status, reversed(self.decisions))
        return next((decision.reason for decision in standing if decision.reason), None)


class Claim(Model):
    """The right to run a tool once. It is plain JSON, so it can travel between workflow steps."""

    tool: str
    idempotency_key: str
    """Pass this downstream. It is the same across retries, and new for a legitimate repeat."""
    action: Name | None = None
    """None for a read, which the ledger does not record."""
    token: Name | None = None
    failed_when: FailedWhen = Field(default_factory=FailedWhen)
