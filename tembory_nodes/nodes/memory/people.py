"""The memory node's operations for the people in a conversation: messages, pauses and rewinds."""

from typing import Any, Literal

from tembory_nodes.channels import WebhookMessage
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.nodes.base import Answer, Target, text_from
from tembory_nodes.nodes.incoming import default_key, delivery_of
from tembory_nodes.nodes.memory.parameters import MemoryParameters
from tembory_nodes.plugins.node import Step

_OPERATOR = "operator"
_ECHOED_TURNS = 3


def append(step: Step[MemoryParameters], target: Target) -> Answer:
    given, delivery = step.parameters, delivery_of(step)
    text = text_from(given.text) if given.given("text") else delivery.text
    message = None if given.given("text") else delivery.message
    delivery.refuse_to_lose(text, with_echoes=True)
    if not text.strip():
        raise InvalidInput("There is nothing to append. Set the parameter text.", code="empty_turn")
    if message and message.kind == "echo" and (revision := _revision_that_answered(target, text)):
        return Answer({"turnId": turn_id(revision), "revision": revision, "duplicate": True}, "duplicate")
    role = given.role or _role_of(message)
    author = given.author or (_colleague(step) if role == "staff" else None)
    key = given.key or default_key(step, target.chat, target.place, text)
    receipt = target.chat.append(text, role, author, key)
    result = {"key": key, "turnId": receipt.turn_id, "revision": receipt.revision}
    result |= {"duplicate": receipt.duplicate, "receipt": receipt.model_dump()}
    return Answer(result, "duplicate" if receipt.duplicate else "default")


def pause(step: Step[MemoryParameters], target: Target) -> Answer:
    by = step.parameters.author or _colleague(step) or _OPERATOR
    return Answer({"pause": target.chat.pause(by, _seconds(step)).model_dump(mode="json")})


def handover(step: Step[MemoryParameters], target: Target) -> Answer:
    return Answer({"output": target.chat.handover_tool(_seconds(step))(step.parameters.reason)})


def resume(step: Step[MemoryParameters], target: Target) -> Answer:
    return Answer({"resumed": target.chat.resume()})


def rewind(step: Step[MemoryParameters], target: Target) -> Answer:
    given = step.parameters
    if target.ticket:
        raise InvalidInput("The item's open turn has read its context. Rewind first, then open the turn.")
    by, wait_seconds = given.author or _colleague(step) or _OPERATOR, given.wait_timeout / 1000
    return Answer({"setAside": target.chat.rewind(given.turn_id or "", by=by, wait_seconds=wait_seconds)})


def _revision_that_answered(target: Target, text: str) -> int | None:
    """The revision of a recent turn whose answer was this text. Some platforms echo the agent's own answers."""
    latest = target.chat._memory.store.latest_turns(target.chat.id, _ECHOED_TURNS)
    answers = (stored for stored in latest if stored.turn.role != "staff")
    return next((stored.revision for stored in answers if stored.turn.output.strip() == text.strip()), None)


def _role_of(message: WebhookMessage | None) -> Literal["staff", "user", "assistant"]:
    if message and message.kind != "echo":
        return "user"
    return "assistant" if message and message.by_bot else "staff"


def _colleague(step: Step[Any]) -> str | None:
    """Who wrote the item's echo, or else who runs the workflow."""
    message, user = delivery_of(step).message, step.execution.user
    return (message.sender if message and message.kind == "echo" else None) or (user and user.name) or None


def _seconds(step: Step[MemoryParameters]) -> float | None:
    return step.parameters.pause_for and step.parameters.pause_for / 1000


OPERATIONS = {each.__name__: each for each in (append, pause, handover, resume, rewind)}
