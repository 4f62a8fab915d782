"""Reads, opens and writes a conversation's turns."""

from typing import Any

from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.contract.errors import ConversationBusy, InvalidInput
from tembory_nodes.nodes.memory.content import input_of
from tembory_nodes.nodes.memory.parameters import MemoryParameters
from tembory_nodes.nodes.memory.reading import context_answer
from tembory_nodes.nodes.memory.writing import stored_answer, write
from tembory_nodes.nodes.store_node import Answer, StoreNode, Target
from tembory_nodes.nodes.tickets import TICKET, ticket_of
from tembory_nodes.plugins.node import Step
from tembory_nodes.providers.embeddings import connect_embedder


class AgentMemory(StoreNode[MemoryParameters]):
    """Gives an agent the context of its conversation, and stores each turn with all its tool calls."""

    name = "temboryAgentMemoryV2"
    display_name = "Tembory Agent Memory v2"
    outlets = ("default", "duplicate", "busy", "error")
    parameters = MemoryParameters

    def client_options(self, step: Step[MemoryParameters]) -> dict[str, Any]:
        if (embedding := step.parameters.embedding) is None:
            return {}
        return {
            "embedder": connect_embedder(embedding.model, step.credentials),
            "embedding_space": embedding.space,
        }

    def answer(self, step: Step[MemoryParameters], tembory: Tembory) -> Answer:
        target = Target.of(step, tembory)
        if step.parameters.operation == "write":
            answer = write(step, target)
        elif step.parameters.operation == "open" and target.ticket is None:
            answer = _open(step, tembory, target)
        else:
            target.resume()
            answer = context_answer(step, tembory, target.chat)
        where = {"conversationId": target.place.id, "conversationField": target.place.field}
        return answer._replace(result={**where, **answer.result})


def _open(step: Step[MemoryParameters], tembory: Tembory, target: Target) -> Answer:
    if ticket_of(step):
        raise InvalidInput(
            f"The item carries another conversation's open turn. Write that first, or remove {TICKET}.",
            code="conversation_mismatch",
        )
    text = input_of(step)
    key = step.parameters.key or target.place.key(text)
    try:
        turn = _take_turn(step, target, text, key)
    except ConversationBusy:
        return Answer({"key": key}, "busy")
    if turn.duplicate and turn.receipt:
        return stored_answer(turn.receipt, key, turn.output)
    try:
        result, outlet, fields = context_answer(step, tembory, target.chat)
    except BaseException:
        turn.leave()
        raise
    step._undo.append(turn.leave)
    step.shared[target.chat.id] = key
    return Answer({"key": key, **result}, outlet, {**fields, TICKET: turn.ticket()})


def _take_turn(step: Step[MemoryParameters], target: Target, text: str, key: str) -> OpenTurn:
    # A turn that an earlier item of this batch opened can't end before the batch does. And under the same
    # key, this item would pass for a retry and take that turn away.
    if target.chat.id in step.shared:
        raise ConversationBusy
    wait_seconds = step.parameters.wait_timeout / 1000
    return target.chat.open_turn(text, key=key, wait_seconds=wait_seconds, holder=step.execution.id)
