"""Contexts, turns, facts and conversations. Ids go in the body or the query, where any character is safe."""

from typing import Any

from fastapi import APIRouter, Response

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ConsolidationMode, Diagnostics, Format
from tembory_nodes.contract.errors import NotFound
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.contract.values import Json, Name
from tembory_nodes.gateway.answers import json_response
from tembory_nodes.gateway.bodies import Id, InConversation, JsonRoute, Limit
from tembory_nodes.gateway.callers import AnyCaller, Operator
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.types import Budget, ConversationInfo, Count, Fact, FactKind, StoredTurn

router = APIRouter(prefix="/api", tags=["Memory"], route_class=JsonRoute)


class Read(InConversation):
    query: str | None = None
    """The incoming message. Older turns that match it are recalled."""
    budget_chars: Budget | None = None
    """The project's, if left out."""
    format: Format = "openai"
    objective: str | None = None
    consolidation: ConsolidationMode = "threshold"


class Context(Model):
    payload: Any
    """It goes between the system prompt and the live user message."""
    diagnostics: Diagnostics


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


@router.post("/context", response_model=Context)
def read_context(caller: AnyCaller, read: Read) -> Response:
    """What the model should see. A conversation with no turns gives an empty context."""
    chat = caller.tembory.conversation(read.conversation, user=read.user)
    return json_response(
        chat.read(
            read.query,
            budget_chars=read.budget_chars,
            format=read.format,
            objective=read.objective,
            consolidation=read.consolidation,
        )
    )


@router.post("/turns", response_model=Receipt)
def write_turn(caller: AnyCaller, write: Write) -> Response:
    """Store one turn."""
    chat = caller.tembory.conversation(write.conversation, user=write.user)
    return json_response(chat.write(write.turn, key=write.key, expected_revision=write.expected_revision))


@router.get("/turns", response_model=list[StoredTurn])
def list_turns(caller: AnyCaller, conversation: Name, after: Count = 0, limit: Limit = 100) -> Response:
    """Turns after a revision, oldest first. Only an empty page means the end."""
    return json_response(caller.tembory.store.turns(caller.find(conversation).id, after, limit))


@router.get("/facts", response_model=list[Fact])
def list_facts(
    caller: AnyCaller, conversation: Name, user: Name | None = None, history: bool = False
) -> Response:
    """The conversation's facts and pending items, and its user's."""
    info = caller.find(conversation)
    return json_response(caller.tembory.store.facts(info.id, user or info.user, history))


@router.put("/facts", status_code=204)
def set_fact(caller: AnyCaller, fact: FactValue) -> None:
    """Set or correct a fact or a pending item. The old value stays in its history."""
    caller.facts(fact.conversation, fact.user, fact.kind).set(fact.key, fact.value, scope=fact.scope)


@router.delete("/facts", status_code=204)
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


@router.get("/conversations", response_model=list[ConversationInfo])
def list_conversations(
    caller: AnyCaller, containing: str = "", user: Name | None = None, limit: Limit = 100, offset: Count = 0
) -> Response:
    """The most recently active first. `containing` matches the id or the user."""
    return json_response(caller.tembory.store.conversations(containing, user, limit, offset))


@router.delete("/conversations", status_code=204)
def erase_conversation(caller: Operator, conversation: Name) -> None:
    """Erase a conversation with its facts and actions. Needs an operator key."""
    caller.tembory.conversation(caller.find(conversation).id).erase()
