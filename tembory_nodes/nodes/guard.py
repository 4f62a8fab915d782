"""The guard node: claim a call, let the engine run the tool, then report."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import Conflict, InvalidInput, ToolFailed
from tembory_nodes.contract.values import Json, as_text
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.guard.turn_log import TurnLog
from tembory_nodes.nodes.base import TICKET, UNDEFINED, Answer, StoreNode, StoreParameters, Target
from tembory_nodes.plugins.node import Step

CLAIM, CALLS = "temboryClaim", "temboryCalls"
_OUTLETS = {"claimed": "default", "in_progress": "inProgress", "needs_approval": "needsApproval"}


class GuardParameters(StoreParameters):
    result_fields = (
        "status",
        "result",
        "failed",
        "notice",
        "idempotencyKey",
        "actionId",
        "at",
        "tool",
        "conversationId",
    )

    operation: Literal["claim", "report"] = "claim"
    """`claim` asks whether the tool may run, and `report` records what came of it."""
    data_variable: str = Field(default="guard", min_length=1)
    """The field of the item that receives the result."""
    tool: str | None = None
    """The tool's name. A claim needs it."""
    arguments: Json = Field(default_factory=dict)
    """The call's arguments. The same tool with the same arguments is a repeat."""
    policy: ToolPolicy | None = None
    """The default is the tool's policy in the settings, or else an `action` that blocks for 24 hours."""
    force: bool = False
    """Repeat the action on purpose. This is recorded."""
    claim_timeout: float = Field(default=300_000, gt=0, le=1e12)
    """How long the tool may take before its outcome counts as unknown, in milliseconds."""
    call_id: str | None = None
    """The model's id for the call."""
    round: int | None = Field(default=None, ge=0, lt=2**31)
    """The call's round in the open turn."""
    key: str | None = Field(default=None, min_length=1)
    """The message's id, where no turn is open. A retry under it gets its calls' first outcomes in order."""
    result: Any = None
    """What the tool returned."""
    error: Any = None
    """Why the tool certainly had no effect, which allows another try."""
    unknown: bool = False
    """The tool may or may not have had its effect, as after a timeout."""
    claim: dict[str, Any] | None = None
    """The claim to report on, if a node in between has dropped `temboryClaim` from the item."""

    @model_validator(mode="after")
    def _name_the_tool(self) -> Self:
        if self.operation == "claim" and not self.tool:
            raise ValueError("Parameter 'tool' is required for a claim")
        return self


class _CarriedClaim(Claim):
    """A claim as it travels in an item. It names its conversation, since the item may lose the fields that do."""

    conversation: str


class _CallCounts(Model):
    """How often the item has made each call under a key."""

    key: str
    counts: dict[str, int]


class ActionGuard(StoreNode[GuardParameters]):
    """Lets an action run once, however often a model, a retry or another worker asks for it."""

    name = "temboryActionGuardV2"
    display_name = "Tembory Action Guard v2"
    # Workflows connect outlets by position, so a new one goes last.
    outlets = ("default", "repeat", "inProgress", "unknown", "needsApproval", "denied", "error", "similar")
    parameters = GuardParameters
    fails_closed = True

    def answer(self, step: Step[GuardParameters], tembory: Tembory) -> Answer:
        return _claim(step, tembory) if step.parameters.operation == "claim" else _report(step, tembory)


def _claim(step: Step[GuardParameters], tembory: Tembory) -> Answer:
    given = step.parameters
    target = Target.of(step, tembory, given.conversation_id)
    turn = target.resume()
    log = _log_under(given.key, step.json) if given.key and not turn else None
    guard = turn.guard if turn else replace(target.chat.guard, _log=log)
    outcome = guard.claim(
        given.tool or "",
        given.arguments,
        policy=given.policy,
        force=given.force,
        call_id=given.call_id,
        round=given.round,
        timeout_seconds=given.claim_timeout / 1000,
        at=given.at,
    )
    step._undo.append(partial(guard.withdraw, outcome.claim))
    held = outcome.claim and {**outcome.claim.model_dump(), "conversation": target.chat.id}
    fields: dict[str, Any] = {CLAIM: held or UNDEFINED}
    # An item that is `in_progress` will ask again, which must count as the same call.
    if outcome.status != "in_progress":
        fields |= {TICKET: turn.ticket()} if turn else {}
        fields |= {CALLS: {"key": log.key, "counts": log.counts}} if log else {}
    result = {"status": outcome.status, "tool": given.tool, "conversationId": target.chat.id}
    return Answer(result | _details(outcome), _OUTLETS.get(outcome.status, outcome.status), fields)


def _log_under(key: str, item: dict[str, Any]) -> TurnLog:
    calls = _CallCounts.parse(item[CALLS], CALLS) if CALLS in item else None
    return TurnLog(key, counts=dict(calls.counts) if calls and calls.key == key else {})


def _details(outcome: Outcome) -> dict[str, Any]:
    if (action := outcome.action) is None:
        return {"idempotencyKey": outcome.claim and outcome.claim.idempotency_key}
    details = {"idempotencyKey": action.idempotency_key, "actionId": action.id, "at": action.at.isoformat()}
    repeated = {"result": outcome.result, "failed": outcome.failed} if outcome.status == "repeat" else {}
    return {**details, **repeated, "notice": outcome.notice}


def _report(step: Step[GuardParameters], tembory: Tembory) -> Answer:
    given = step.parameters
    if (carried := given.claim or step.json.get(CLAIM)) is None:
        raise InvalidInput(
            f"The item has no {CLAIM} to report on. Feed this node from a claim's default outlet, or pass the "
            "parameter claim.",
            code="missing_claim",
        )
    held = _CarriedClaim.parse(carried, f"claim ({CLAIM})")
    target = Target.of(step, tembory, held.conversation)
    guard, turn = target.chat.guard, None
    with suppress(Conflict):  # The turn is over, but the tool has run, and the ledger must still learn of it.
        if resumed := target.resume():
            guard, turn = resumed.guard, resumed
    error, unknown = _failure(step)
    returned = (
        {"result": given.result} if given.given("result") and (given.result is not None or not error) else {}
    )
    status = guard.report(held, **returned, error=error, unknown=unknown, at=given.at)
    result = {"status": status, "tool": held.tool, "conversationId": held.conversation, **returned}
    fields = {CLAIM: UNDEFINED, **({TICKET: turn.ticket()} if turn else {})}
    return Answer({**result, "idempotencyKey": held.idempotency_key, "actionId": held.action}, fields=fields)


def _failure(step: Step[GuardParameters]) -> tuple[str | None, bool]:
    """What went wrong, and whether the tool may have had its effect all the same."""
    given = step.parameters
    error = given.error or (step.json.get("error") if given.result is None else None)
    if not error:
        return None, given.unknown
    details = error if isinstance(error, dict) else {}
    # A node's exception doesn't prove that nothing happened, even if it is passed in the parameter `error`.
    is_certain = details.get("code") == ToolFailed.code or (bool(given.error) and "node" not in details)
    return as_text(details.get("message", error)), given.unknown or not is_certain
