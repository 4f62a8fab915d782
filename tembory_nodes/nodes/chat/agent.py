"""The chat as a turn of a conversation, with memory and the guard."""

from asyncio import CancelledError
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tembory_nodes.channels import ConversationId
from tembory_nodes.channels.platforms.desks import MAILBOXES
from tembory_nodes.chat.documents import Document
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.conversation import holding
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Attachment, ToolCall, Turn
from tembory_nodes.guard.decorator import guarding
from tembory_nodes.guard.failures import with_doubt
from tembory_nodes.guard.guard import Guard
from tembory_nodes.memory.reasoning import wants_reasoning, with_reasoning
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.turns import stored_call
from tembory_nodes.messages.types import Message
from tembory_nodes.nodes.base import TICKET, conversation_of, resume
from tembory_nodes.nodes.bursts import BURST, join_early, joined_early
from tembory_nodes.nodes.chat.parameters import ChatParameters, MemoryOptions
from tembory_nodes.nodes.chat.run import ChatRun
from tembory_nodes.nodes.incoming import (
    default_key,
    delivery_of,
    join_aliases,
    locate,
    refuse_to_lose,
    store_unanswered,
)
from tembory_nodes.plugins.node import Step
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.models import HttpModel
from tembory_nodes.providers.presets import SERVICES
from tembory_nodes.telemetry.turns import agent_run


@dataclass
class Place:
    """Where the item's turn belongs."""

    conversation: ConversationId
    user: str | None
    ticket: dict[str, Any] | None = field(default=None, repr=False)
    """The ticket of a turn that an earlier step opened. It becomes None when that turn ends."""


def place_of(step: Step[ChatParameters]) -> Place | None:
    """Find the item's conversation, or None if memory and guard are off. Raises if the item needs no answer."""
    parameters = step.parameters
    is_agent = parameters.memory or parameters.guarded
    if (ticket := step.json.get(TICKET)) is None:
        delivery = delivery_of(step)
        # Without a conversation, a sent mail or a draft is a document like any other.
        if delivery.message and (is_agent or delivery.message.platform not in MAILBOXES):
            delivery.refuse_unless_said()
            refuse_to_lose(step, parameters.prompt)
        user = parameters.memory_options.user if parameters.memory_options else None
        return Place(locate(step, parameters.conversation_id), user) if is_agent else None
    if not is_agent:
        return None
    if not isinstance(ticket, dict) or parameters.conversation_id not in (None, ticket.get("conversation")):
        raise InvalidInput(
            f"The item's {TICKET} is no turn of this conversation. Remove it, or leave conversationId out.",
            code="conversation_mismatch",
        )
    return Place(ConversationId(str(ticket.get("conversation")), TICKET), ticket.get("user"), ticket)


class Agent:
    """Runs one item's chat in its conversation."""

    def __init__(self, run: ChatRun, tembory: Tembory, place: Place) -> None:
        self._run = run
        self._tembory = tembory
        self._place = place
        self._parameters = run.parameters
        self._memory = self._parameters.memory_options
        self._chat = conversation_of(run.step, tembory, place.conversation.id, place.user)
        self._query = self._parameters.text or self._parameters.prompt
        self._attachments = [document.attachment() for document in run.documents]

    def join_burst(self) -> None:
        join_early(self._run.step, self._chat, self._new_turn() if self._merge_seconds else None)

    def take_turn(self) -> None:
        if self._place.ticket is not None:
            turn = resume(self._tembory, self._place.ticket)
            turn._trace.answered_by(self._run.agent_name)
            try:
                with turn._trace.step():
                    self._continue(turn)
            except BaseException:
                # A retry starts from the old ticket, so count this attempt's tokens now.
                turn._counter.end(turn._using_store)
                raise
        elif self._memory is None:
            self._guard_alone()
        else:
            turn = joined_early(self._run.step) or self._new_turn()
            turn._trace.answered_by(self._run.agent_name)
            # The context is made later, once the system prompt is known.
            turn.will_read(self._query, budget_chars=self._memory.budget_chars, recall=self._memory.recall)
            with holding(turn, self._run.deadline.cap(self._memory.wait_timeout / 1000)):
                if (turn.input, turn.attachments) != (self._parameters.prompt, self._attachments):
                    self._ask_burst(turn.input, turn.attachments)
                try:
                    self._answer(turn)
                except Exception as error:
                    # Only the last attempt is stored as failed. The ledger keeps what the others did.
                    if self._parameters.guarded and self._run.step._is_retried(error):
                        turn.leave()
                    raise

    @property
    def _merge_seconds(self) -> float:
        """A message with an image is not merged. Memory keeps no images, so a later turn could not show it."""
        has_image = any(document.image for document in self._run.documents)
        return self._memory.merge_wait / 1000 if self._memory and not has_image else 0

    def _key(self) -> str:
        step = self._run.step
        join_aliases(step, self._tembory, self._chat.id)  # The turn may be stored under an alias.
        return self._parameters.key or default_key(
            step, self._chat, self._place.conversation, self._parameters.prompt
        )

    def _new_turn(self) -> OpenTurn:
        prompt, holder = self._parameters.prompt, self._run.step.execution.id
        turn = OpenTurn(self._chat._memory, prompt, self._key(), holder, merge_seconds=self._merge_seconds)
        turn.attachments = list(self._attachments)
        return turn

    def _guard_alone(self) -> None:
        key = self._key()
        if self._chat.paused is None:
            counter = self._chat._memory.token_counter()
            self._run.transcript.report = counter.add
            try:
                with agent_run(self._run.agent_name):
                    self._converse(self._chat.guard.within(key))
            finally:
                counter.end()
            return
        # Though this node keeps no memory, the person who has taken over needs to see the message.
        message = Turn(input=self._parameters.prompt, attachments=self._attachments, role="user")
        store_unanswered(self._chat, message, key)
        self._run.transcript.unanswered = "paused"

    def _ask_burst(self, prompt: str, attachments: list[Attachment]) -> None:
        own = {document.id: document for document in self._run.documents if document.image}
        documents = [
            own.get(each.id or "") or Document(each.name, each.id or "", each.text or "")
            for each in attachments
        ]
        self._run.ask_instead(prompt, documents)
        self._query = prompt

    def _continue(self, turn: OpenTurn) -> None:
        """Answer in a turn that an earlier step opened. It stays open after a failure, or if memory is off."""
        turn.attachments += self._attachments
        given = self._parameters
        # The item's own text may be only the last message of the burst that the memory node opened.
        if turn.metadata.get(BURST) and turn.input not in given.prompt:
            own_text = "" if given.text in turn.input else given.text
            parts = (given.pre_text, turn.input, own_text, given.post_text)
            self._ask_burst("\n".join(filter(None, parts)), turn.attachments)
        try:
            with guarding(None if turn.duplicate else turn.guard):
                self._answer(turn)
        except CancelledError as error:
            if self._run.feed:  # The stream's reader has left, so no later step will end the turn.
                self._place.ticket = None
                turn.close(error)
            raise
        finally:
            if self._place.ticket and not turn.duplicate:
                self._place.ticket = turn.ticket()
        if self._memory:
            if not turn.duplicate:
                turn.finish()
            self._place.ticket = None

    def _answer(self, turn: OpenTurn) -> None:
        transcript = self._run.transcript
        if turn.paused or turn.merged:
            transcript.unanswered = "paused" if turn.paused else "merged"
            transcript.duplicate = turn.duplicate
            return
        if turn.first is not None:
            transcript.repeat(turn.first)
            if schema := self._run.output_schema:
                transcript.parsed = schema.conforming(transcript.text)[0]
            return
        earlier = list(turn.tools)
        transcript.report = lambda used: turn.count_tokens(*used.figures)
        try:
            self._converse(turn.guard, turn)
        finally:
            # A call that the deadline or a store error cut short is known only to the guard, if there is one.
            answered = {(call.id, call.round) for call in transcript.ran}
            logged = [call for call in turn.tools[len(earlier) :] if call.id]
            cut_short = [call for call in logged if (call.id, call.round) not in answered]
            if not self._parameters.guarded and (running := self._run.remarks.running) and not cut_short:
                doubt = with_doubt("The turn ended while this call was running.")
                cut_short.append(ToolCall.parse(stored_call(*running) | {"error": doubt}))
            turn.tools = [*earlier, *transcript.ran, *cut_short]
        turn.output = transcript.text

    def _converse(self, guard: Guard, turn: OpenTurn | None = None) -> None:
        memory = self._memory
        functions = self._chat.tools() if memory and memory.tools else []
        if memory and memory.handover:
            functions.append(self._chat.handover_tool(memory.pause_for and memory.pause_for / 1000))
        self._run.converse(
            guard if self._parameters.guarded else None,
            self._tembory.settings.policies,
            [Tool(function, policy=ToolPolicy(kind="read")) for function in functions],
            partial(self._recall, memory, turn) if memory else tuple,
        )

    def _recall(self, memory: MemoryOptions, turn: OpenTurn | None) -> list[Message]:
        run, summarizer = self._run, memory.summary_model
        # A tool in the system prompt may have changed the memory since the turn opened.
        window = turn.take_window() if turn and not run.has_run_tools else None
        context = self._chat._memory.read(
            self._query,
            "openai",
            window,
            budget_chars=memory.budget_chars,
            recall=memory.recall,
            consolidation=memory.consolidation,
            consolidation_timeout_seconds=run.deadline.cap(memory.consolidation_timeout / 1000),
            summary_model=run.connect("memory.summaryModel", summarizer) if summarizer else None,
            agent_model=run.model,
            system_prompt=memory.objective or run.transcript.system_prompt,
        )
        messages, model = chat_completions.decode(context.payload), run.model
        if not isinstance(model, HttpModel):
            return messages
        format = "responses" if model.uses_responses(with_tools=True) else SERVICES[model.preset.provider].api
        if not wants_reasoning(format, model.name, model.preset.provider):
            return messages
        return with_reasoning(messages, context, self._tembory.store, self._chat.id, format)
