"""The HTTP API for memory and the guard."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.security import HTTPBearer
from pydantic import Field

from tembory_nodes.contract.actions import Action, ActionStatus, Claim, Reason
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import NotFound
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.contract.values import Json, Name
from tembory_nodes.gateway import people_api, store_api
from tembory_nodes.gateway.arguments import Context, Id, InConversation, Limit, ReadOptions
from tembory_nodes.gateway.bodies import JsonRoute, json_response
from tembory_nodes.gateway.gate import AnyCaller, Caller, Operator
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.remote import Arguments
from tembory_nodes.store.types import ConversationInfo, Count, Cursor, Fact, FactKind, StoredTurn


class Problem(Model):
    message: str
    """What happened, and what to do."""
    type: str
    """The name of the error's class in Python."""
    code: str
    """Stable, so that programs can rely on it."""
    facts: dict[str, Any]


class Refusal(Model):
    error: Problem


memory = APIRouter(prefix="/api", tags=["Memory"], route_class=JsonRoute)


class Read(ReadOptions):
    query: str | None = None
    """The incoming message. Older turns that match it are recalled."""


class Write(InConversation):
    turn: Turn
    key: Id | None = None
    """The message's id. Writing the same key again stores nothing, and returns the first receipt."""
    expected_revision: Count | None = None
    """Refuse the write unless the conversation is at this revision."""


class FactValue(InConversation):
    key: Name
    value: Json
    kind: FactKind = "fact"
    scope: FactScope = "conversation"


@memory.post("/context", response_model=Context)
def read_context(caller: AnyCaller, read: Read) -> Response:
    """What the model should see. A conversation with no turns gives an empty context."""
    return json_response(read.chat(caller).read(**read.rest()))


@memory.post("/turns", response_model=Receipt)
def write_turn(caller: AnyCaller, write: Write) -> Response:
    """Store one turn."""
    return json_response(write.chat(caller).write(**write.rest()))


@memory.get("/turns", response_model=list[StoredTurn])
def list_turns(caller: AnyCaller, conversation: Name, after: Count = 0, limit: Limit = 100) -> Response:
    """Turns after a revision, oldest first. Only an empty page means the end."""
    return json_response(caller.tembory.store.turns(caller.find(conversation).id, after, limit))


@memory.get("/facts", response_model=list[Fact])
def list_facts(
    caller: AnyCaller, conversation: Name, user: Name | None = None, history: bool = False
) -> Response:
    """The conversation's facts and pending items, and its user's."""
    info = caller.find(conversation)
    return json_response(caller.tembory.store.facts(info.id, user or info.user, history))


@memory.put("/facts", status_code=204)
def set_fact(caller: AnyCaller, fact: FactValue) -> None:
    """Set or correct a fact or a pending item. The old value stays in its history."""
    caller.facts(fact.conversation, fact.user, fact.kind).set(fact.key, fact.value, scope=fact.scope)


@memory.delete("/facts", status_code=204)
def forget_fact(
    caller: AnyCaller,
    conversation: Name,
    key: Name,
    kind: FactKind = "fact",
    user: Name | None = None,
    scope: FactScope = "conversation",
) -> None:
    """Forget a fact with its history, or close a pending item."""
    info = caller.find(conversation)
    if not caller.facts(info.id, user or info.user, kind).forget(key, scope=scope):
        raise NotFound("There is no such key in this scope. GET /api/facts lists them.")


@memory.get("/conversations", response_model=list[ConversationInfo])
def list_conversations(
    caller: AnyCaller,
    containing: str = "",
    user: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
    cursor: Cursor | None = None,
) -> Response:
    """The most recently active first. `containing` matches the id or the user.

    Writes change that order. To miss none, page with `cursor`: 0, and then that of the last entry. The newest
    then come first.
    """
    return json_response(caller.tembory.store.conversations(containing, user, limit, offset, cursor))


@memory.delete("/conversations", status_code=204)
def erase_conversation(caller: Operator, conversation: Name) -> None:
    """Erase a conversation with its facts and actions. Needs an operator key."""
    caller.tembory.conversation(caller.find(conversation).id).erase()


guard = APIRouter(prefix="/api", tags=["Guard"], route_class=JsonRoute)


class Intent(InConversation):
    tool: Name
    arguments: Json = Field(default_factory=dict)
    force: bool = False
    """A deliberate repeat. It is recorded as one."""
    timeout_seconds: float = Field(default=300, gt=0, le=86_400)
    """With no report by then, the outcome is unknown."""


class ClaimAnswer(Model):
    status: Literal["claimed", "repeat", "similar", "in_progress", "unknown", "needs_approval", "denied"]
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


class Grounds(Arguments):
    reason: Reason = None
    """It is kept in the ledger. The model is told that of a denial."""
    expected_status: ActionStatus | None = None
    """The status that the person saw. If it has changed, the decision is refused as `action_changed`."""


class Settlement(Grounds):
    status: Literal["succeeded", "failed"]
    result: Json = None


@guard.post("/claims", response_model=ClaimAnswer)
def claim(caller: AnyCaller, intent: Intent) -> Response:
    """Ask whether a tool may run, under the gateway's policy for it. Of racing callers, one is told `claimed`."""
    outcome = intent.chat(caller).guard.claim(**intent.rest())
    return json_response(
        {
            "status": outcome.status,
            "claim": outcome.claim,
            "result": outcome.result if outcome.status == "repeat" else None,
            "notice": None if outcome.claim else outcome.notice,
            "action": outcome.action,
        }
    )


@guard.post("/reports", status_code=204)
def report(caller: AnyCaller, report: Report) -> None:
    """Say what came of a claim. Sending it twice is harmless."""
    given = {"result": report.result} if "result" in report.model_fields_set else {}
    report.chat(caller).guard.report(report.claim, **given, error=report.error, unknown=report.unknown)


@guard.get("/actions", response_model=list[Action])
def list_actions(
    caller: AnyCaller,
    conversation: Name | None = None,
    status: Annotated[list[ActionStatus] | None, Query()] = None,
    limit: Limit = 100,
    cursor: Name | None = None,
) -> Response:
    """The newest first. `status` may be given more than once. `cursor` is the id of the last action so far."""
    found = caller.find(conversation).id if conversation else None
    return json_response(caller.tembory.store.actions(found, status, limit=limit, cursor=cursor))


@guard.post("/actions/{action}/approve", response_model=Action)
def approve(caller: Operator, action: Name, grounds: Grounds | None = None) -> Response:
    """Let the next claim with exactly these arguments run. Needs an operator key."""
    return _decide(caller, action, status="approved", **vars(grounds or Grounds()))


@guard.post("/actions/{action}/deny", response_model=Action)
def deny(caller: Operator, action: Name, grounds: Grounds | None = None) -> Response:
    """Refuse an action that waits for approval. Needs an operator key."""
    return _decide(caller, action, status="denied", **vars(grounds or Grounds()))


@guard.post("/actions/{action}/settle", response_model=Action)
def settle(caller: Operator, action: Name, settlement: Settlement) -> Response:
    """Say what came of an action whose outcome is unknown. Needs an operator key."""
    return _decide(caller, action, **vars(settlement))


def _decide(caller: Caller, action: str, **decision: Any) -> Response:
    return json_response(caller.tembory.store.decide(action, by=caller.key.signature, **decision))


router = APIRouter(
    # This only describes the key in the schema. The gate checks it.
    dependencies=[Depends(HTTPBearer(description="A key from `tembory keys create`.", auto_error=False))],
    responses={"4XX": {"model": Refusal, "description": "Refused"}},
)
for part in (memory, guard, people_api.router, store_api.router):
    router.include_router(part)
