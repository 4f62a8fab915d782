"""The HTTP API for a whole turn, and for what people do: taking over, writing in between, and rewinding."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import people
from tembory_nodes.client.bursts import MOST_MERGE_SECONDS
from tembory_nodes.client.open_turn import OpenTurn, Ticket
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import SearchResult
from tembory_nodes.contract.turns import Pause, Receipt, ToolCall
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.arguments import Context, Id, InConversation, Limit, ReadOptions
from tembory_nodes.gateway.bodies import JsonRoute, json_response
from tembory_nodes.gateway.gate import AnyCaller
from tembory_nodes.store.remote import Arguments

router = APIRouter(prefix="/api", tags=["Turns and people"], route_class=JsonRoute)


class Open(ReadOptions):
    input: str
    key: Id | None = None
    """The message's id, by which a redelivery is known."""
    merge_seconds: float | None = Field(default=None, ge=0, le=MOST_MERGE_SECONDS)
    """Messages that follow each other within this time become one turn."""
    wait_seconds: float = Field(default=30, ge=0, le=300)
    """How long to wait for another turn of the conversation."""
    lease_seconds: float = Field(default=300, gt=0, le=86_400)
    """How long the turn may take, before another may have the conversation."""


class Opened(Model):
    status: Literal["open", "duplicate", "paused", "merged"]
    """Ask the model only on `open`."""
    input: str
    """The text to answer. For a burst, it holds all the messages."""
    output: str
    """On `duplicate`, the first answer."""
    context: Context | None
    ticket: Ticket | None
    """Send it back with the answer."""


class Finish(Arguments):
    ticket: Ticket
    output: str = ""
    tools: list[ToolCall] = Field(default_factory=list)
    tokens: list[Usage] = Field(default_factory=list)
    """What the turn's model calls used."""
    error: str | None = None
    """Stores the turn as failed, and leaves its key free for the retry."""


class Append(InConversation):
    text: str
    role: Literal["staff", "user", "assistant"] = "staff"
    author: Name | None = None
    key: Id | None = None


class TakeOver(InConversation):
    by: Name = "operator"
    seconds: float | None = None
    """Without it, the pause lasts until someone resumes."""


class Handover(InConversation):
    reason: str
    seconds: float | None = None


class Rewind(InConversation):
    turn: Id
    """A turn's id, such as t12."""
    by: Name = "operator"
    wait_seconds: float = Field(default=30, ge=0, le=300)
    """How long to wait for a turn that is running."""


@router.post("/turns/open", response_model=Opened)
async def open_turn(caller: AnyCaller, given: Open) -> Response:
    """Wait for the conversation and read its context. Turns of one conversation then run one at a time."""
    memory = given.chat(caller)._memory
    turn = OpenTurn(
        memory, given.input, given.key, None, given.lease_seconds, merge_seconds=given.merge_seconds
    )
    turn.will_read(budget_chars=given.budget_chars, recall=given.recall)
    await turn.aopen(given.wait_seconds, keep_alive=False)
    status = (
        "paused" if turn.paused else "merged" if turn.merged else "duplicate" if turn.duplicate else "open"
    )
    opened: dict[str, Any] = {"status": status, "input": turn.input, "output": turn.output}
    if not turn.should_answer:
        return json_response(opened | {"context": None, "ticket": None})
    try:
        context = await in_thread(lambda: turn.read(**given.options()), detach=True)
    except BaseException as error:
        turn._trace.fail(error)
        await in_thread(turn.leave)
        raise
    return json_response(opened | {"context": context, "ticket": turn.ticket()})


@router.post("/turns/finish", response_model=Receipt)
def finish_turn(caller: AnyCaller, given: Finish) -> Response:
    """Store an open turn and free the conversation. Sending an answer twice is harmless."""
    ticket = given.ticket
    turn = caller.tembory.conversation(ticket.conversation, user=ticket.user).resume_turn(vars(ticket))
    if turn.should_answer:
        turn.output, turn.tools = given.output, given.tools
        for used in given.tokens:
            turn._count(used)
    return json_response(turn.finish() if given.error is None else turn.fail(given.error))


@router.post("/turns/rewind")
def rewind(caller: AnyCaller, given: Rewind) -> dict[Literal["set_aside"], int]:
    """Set a turn and the later ones aside, and free their keys. Their actions stay done."""
    return {"set_aside": given.chat(caller).rewind(given.turn, by=given.by, wait_seconds=given.wait_seconds)}


@router.post("/messages", response_model=Receipt)
def append(caller: AnyCaller, given: Append) -> Response:
    """Store one message that is no part of an exchange. The model sees `staff` as a human colleague."""
    return json_response(given.chat(caller).append(**given.rest()))


@router.post("/conversations/pause", response_model=Pause)
def pause(caller: AnyCaller, given: TakeOver) -> Response:
    """Take a conversation over. Its messages are then stored and not answered."""
    return json_response(given.chat(caller).pause(**given.rest()))


@router.post("/conversations/resume")
def resume(caller: AnyCaller, given: InConversation) -> dict[Literal["resumed"], bool]:
    """Give a conversation back to the agent."""
    return {"resumed": caller.tembory.conversation(caller.find(given.conversation).id).resume()}


@router.post("/conversations/handover", response_model=Pause)
def ask_for_person(caller: AnyCaller, given: Handover) -> Response:
    """For an agent's tool: pause the conversation, and have people told that it needs one of them."""
    return json_response(people.pause(given.chat(caller)._memory, None, given.seconds, given.reason))


@router.get("/search", response_model=list[SearchResult])
def search(caller: AnyCaller, query: str, user: Name | None = None, limit: Limit = 20) -> Response:
    """The turns of the whole project, or of one user, that match best."""
    return json_response(caller.tembory.search(query, user, limit))
