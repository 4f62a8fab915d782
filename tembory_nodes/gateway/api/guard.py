"""Claims, reports, and people's decisions."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from tembory_nodes.contract.actions import Action, ActionStatus, Claim
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.values import Json, Name
from tembory_nodes.gateway.answers import json_response
from tembory_nodes.gateway.bodies import InConversation, JsonRoute, Limit
from tembory_nodes.gateway.callers import AnyCaller, Operator
from tembory_nodes.store.wire import Arguments

router = APIRouter(prefix="/api", tags=["Guard"], route_class=JsonRoute)


class Intent(InConversation):
    tool: Name
    arguments: Json = Field(default_factory=dict)
    force: bool = False
    """A deliberate repeat. It is recorded as one."""
    timeout_seconds: float = Field(default=300, gt=0, le=86_400)
    """With no report by then, the outcome is unknown."""


class Decision(Model):
    status: Literal["claimed", "repeat", "in_progress", "unknown", "needs_approval", "denied"]
    """Run the tool only on `claimed`."""
    claim: Claim | None
    """Send it back with the report."""
    result: Any
    """On `repeat`, the earlier result."""
    notice: dict[str, Any] | None
    """For the model, in place of a result: what was done, and when."""
    action: Action | None
    """The action that stands in the way."""


class Report(InConversation):
    claim: Claim
    result: Json = None
    error: str | None = None
    """The tool certainly had no effect, so it may be tried again."""
    unknown: bool = False
    """Nobody can tell whether it took effect."""


class Settlement(Arguments):
    status: Literal["succeeded", "failed"]
    result: Json = None


@router.post("/claims", response_model=Decision)
def claim(caller: AnyCaller, intent: Intent) -> Response:
    """Ask whether a tool may run, under the gateway's policy for it. Of racing callers, one is told `claimed`."""
    outcome = caller.tembory.conversation(intent.conversation, user=intent.user).guard.claim(
        intent.tool,
        intent.arguments,
        force=intent.force,
        timeout_seconds=intent.timeout_seconds,
    )
    return json_response(
        {
            "status": outcome.status,
            "claim": outcome.claim,
            "result": outcome.result if outcome.status == "repeat" else None,
            "notice": None if outcome.claim else outcome.notice,
            "action": outcome.action,
        }
    )


@router.post("/reports", status_code=204)
def report(caller: AnyCaller, report: Report) -> None:
    """Say what came of a claim. Sending it twice is harmless."""
    guard = caller.tembory.conversation(report.conversation, user=report.user).guard
    given = {"result": report.result} if "result" in report.model_fields_set else {}
    guard.report(report.claim, **given, error=report.error, unknown=report.unknown)


@router.get("/actions", response_model=list[Action])
def list_actions(
    caller: AnyCaller,
    conversation: Name | None = None,
    status: Annotated[list[ActionStatus] | None, Query()] = None,
    limit: Limit = 100,
) -> Response:
    """The newest first. `status` may be given more than once."""
    found = caller.find(conversation).id if conversation else None
    return json_response(caller.tembory.store.actions(found, status, limit=limit))


@router.post("/actions/{action}/approve", response_model=Action)
def approve(caller: Operator, action: Name) -> Response:
    """Let the next claim with exactly these arguments run. Needs an operator key."""
    return json_response(caller.tembory.store.decide(action, "approved", caller.key.signature))


@router.post("/actions/{action}/deny", response_model=Action)
def deny(caller: Operator, action: Name) -> Response:
    """Refuse an action that waits for approval. Needs an operator key."""
    return json_response(caller.tembory.store.decide(action, "denied", caller.key.signature))


@router.post("/actions/{action}/settle", response_model=Action)
def settle(caller: Operator, action: Name, settlement: Settlement) -> Response:
    """Say what came of an action whose outcome is unknown. Needs an operator key."""
    return json_response(
        caller.tembory.store.decide(action, settlement.status, caller.key.signature, settlement.result)
    )
