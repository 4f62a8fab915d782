"""The chat node with memory and the guard: one item is one turn of a conversation."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tembory_nodes.chat.loop import conforming
from tembory_nodes.chat.remembered import with_reasoning
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.holding import holding
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.types import Message
from tembory_nodes.nodes.access import locate
from tembory_nodes.nodes.chat.inputs import model_for
from tembory_nodes.nodes.chat.parameters import ChatParameters, MemoryOptions
from tembory_nodes.nodes.chat.run import Additions, ChatRun
from tembory_nodes.nodes.tickets import TICKET, resume
from tembory_nodes.plugins.node import Step
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.models import HttpModel


@dataclass
class Place:
    """Where the item's turn belongs."""

    conversation: str
    key: str
    ticket: dict[str, Any] | None = field(default=None, repr=False)
    """A turn that an earlier step opened, for as long as it stays open."""


def place_of(step: Step[ChatParameters]) -> Place | None:
    """None without memory and guard."""
    parameters = step.parameters
    if not parameters.memory and not parameters.guarded:
        return None
    if (ticket := step.json.get(TICKET)) is None:
        located = locate(step, parameters.conversation_id)
        return Place(located.id, parameters.key or located.key(parameters.prompt))
    if not isinstance(ticket, dict) or parameters.conversation_id not in (None, ticket.get("conversation")):
        raise InvalidInput(
            f"The item's {TICKET} is no turn of this conversation. Remove it, or leave conversationId out.",
            code="conversation_mismatch",
        )
    return Place(str(ticket.get("conversation")), str(ticket.get("key")), ticket)


class Agent:
    def __init__(self, run: ChatRun, tembory: Tembory, place: Place) -> None:
        self._run = run
        self._tembory = tembory
        self._place = place
        self._parameters = run.step.parameters
        self._memory = memory = self._parameters.memory_options
        user = place.ticket.get("user") if place.ticket else memory.user if memory else None
        self._chat = tembory.conversation(place.conversation, user=user)

    def take_turn(self) -> None:
        if self._place.ticket is not None:
            self._continue(resume(self._tembory, self._place.ticket))
        elif self._memory is None:
            self._converse(self._chat.guard.within(self._place.key))
        else:
            holder = self._run.step.execution.id
            turn = OpenTurn(self._chat._memory, self._parameters.prompt, self._place.key, holder)
            wait_seconds = self._run.deadline.cap(self._memory.wait_timeout / 1000)
            # The context is read later, once the system prompt is known.
            with holding(turn, wait_seconds):
                self._answer_or_leave_to_retry(turn)

    def _answer_or_leave_to_retry(self, turn: OpenTurn) -> None:
        """Only the last attempt is stored as failed. The ledger keeps what the others did."""
        try:
            self._answer(turn)
        except Exception as error:
            if self._parameters.guarded and self._run.step._is_retried(error):
                turn.leave()
            raise

    def _continue(self, turn: OpenTurn) -> None:
        """After a failure the turn stays open for a retry. Without memory it stays open for a later step."""
        try:
            self._answer(turn)
        finally:
            self._place.ticket = self._place.ticket if turn.duplicate else turn.ticket()
        if self._memory:
            if not turn.duplicate:
                turn.finish()
            self._place.ticket = None

    def _answer(self, turn: OpenTurn) -> None:
        transcript = self._run.transcript
        if turn.first is not None:
            transcript.repeat(turn.first)
            if schema := self._parameters.output_schema:
                transcript.parsed = conforming(transcript.text, schema)[0]
            return
        earlier = list(turn.tools)
        turn.attachments += [document.attachment() for document in self._run.documents]
        try:
            self._converse(turn.guard)
        finally:
            # A call that the deadline or a store error cut short is known only to the guard.
            answered = {(call.id, call.round) for call in transcript.ran}
            logged = [call for call in turn.tools[len(earlier) :] if call.id]
            cut_short = [call for call in logged if (call.id, call.round) not in answered]
            turn.tools = [*earlier, *transcript.ran, *cut_short]
        turn.output = transcript.text

    def _converse(self, guard: Guard) -> None:
        memory = self._memory
        functions = self._chat.tools() if memory and memory.tools else []
        additions = Additions(
            guard if self._parameters.guarded else None,
            self._tembory.settings.policies,
            [Tool(function, policy=ToolPolicy(kind="read")) for function in functions],
            partial(self._recall, memory) if memory else tuple,
        )
        self._run.converse(additions)

    def _recall(self, memory: MemoryOptions) -> list[Message]:
        run, summarizer = self._run, memory.summary_model
        context = self._chat.read(
            self._parameters.text or self._parameters.prompt,
            budget_chars=memory.budget_chars,
            consolidation=memory.consolidation,
            consolidation_timeout_seconds=run.deadline.cap(memory.consolidation_timeout / 1000),
            summary_model=model_for(run.step, "memory.summaryModel", summarizer) if summarizer else None,
            agent_model=run.model,
            system_prompt=memory.objective or run.transcript.system_prompt,
        )
        messages = chat_completions.decode(context.payload)
        # Anthropic signs its thinking together with all that came before, which memory changes each turn.
        if isinstance(run.model, HttpModel) and run.model.uses_responses(with_tools=True):
            return with_reasoning(messages, context, self._tembory.store, self._chat.id)
        return messages
