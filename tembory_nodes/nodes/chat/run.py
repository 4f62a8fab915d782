"""One item's talk with the model, alone or as a turn of a conversation with memory and the guard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tembory_nodes.channels import ConversationId
from tembory_nodes.channels.platforms.desks import MAILBOXES
from tembory_nodes.chat.documents import Document, DocumentReader
from tembory_nodes.chat.loop import Deadline, Loop, conforming
from tembory_nodes.chat.tools.catalogue import find_tool
from tembory_nodes.chat.tools.tool_list import ToolEntry, ToolList, ToolRunner, tool_list
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.chat.variables import RunTool, expand
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.conversation import holding
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.context import Context
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NotFound, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import at_path
from tembory_nodes.guard.decorator import guarding
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.types import Call, ChatModel, Item, Message
from tembory_nodes.nodes.base import TICKET, conversation_of, resume
from tembory_nodes.nodes.chat.parameters import ChatParameters, MemoryOptions
from tembory_nodes.nodes.incoming import default_key, delivery_of, join_aliases, locate, refuse_to_lose
from tembory_nodes.plugins.node import Piece, Step
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.models import HttpModel, connect
from tembory_nodes.providers.presets import Preset, find_preset


class ChatRun:
    """Making one checks the preset, the history and the documents, before any turn is opened."""

    def __init__(self, step: Step[ChatParameters], transcript: Transcript) -> None:
        self.step = step
        self.parameters = parameters = step.parameters
        self.transcript = transcript
        self.deadline = Deadline(parameters.deadline and parameters.deadline / 1000)
        self.preset = find_preset(parameters.preset)
        self.model = self.connect("preset", parameters.preset)
        if parameters.history_variable:
            transcript.resume(self._variable(parameters.history_variable))
        self.documents = self._documents(parameters.input_variable) if parameters.use_input_variable else []
        if parameters.prompt.strip() or self.documents:
            transcript.ask(parameters.prompt, self.documents)
        elif not transcript.messages or transcript.messages[-1].role == "assistant":
            raise InvalidInput("The prompt is empty. Set text, or mend its expression.", code="empty_prompt")

    def converse(
        self,
        guard: Guard | None = None,
        policies: Mapping[str, ToolPolicy] | None = None,
        more_tools: Sequence[Tool] = (),
        recall: Callable[[], Sequence[Message]] = tuple,
    ) -> None:
        """The arguments are what memory and the guard add."""
        step, parameters = self.step, self.parameters
        entries = [*parameters.tools, *more_tools]
        with tool_list(entries, step.credentials, parameters.tool_overrides) as tools:
            runner = ToolRunner(tools.ready, step.execution, guard, lambda: policies or self._host().policies)
            self.transcript.instruct(self._system_prompt(partial(self._run_for_context, tools, runner)))
            Loop(
                self.model,
                self.transcript,
                runner,
                self._max_rounds,
                self.deadline,
                parameters.output_schema,
                parameters.connect_timeout_seconds,
                recall(),
            ).run()

    def connect(self, parameter: str, given: str | Preset | None) -> ChatModel:
        """An item may pick a preset by name. It must not get to say where a key is sent."""
        model = connect(given, self.step.credentials)
        if isinstance(given, Preset) and given.base_url:
            written_out = self.step.pieces(f"{parameter}.provider")  # Empty if an expression gave the object.
            keyed = given.credential or (isinstance(model, HttpModel) and model.endpoint.keys)
            if keyed and not written_out:
                raise AccessDenied(
                    f"The {parameter} comes from an expression, so it can't send a key to a baseUrl of its own. "
                    "Write the preset out on the node, or have the expression give a preset's name."
                )
        return model

    def _host(self) -> Settings:
        """Loaded at most once for all items, and not at all for a plain prompt."""
        if Settings not in self.step.shared:
            self.step.shared[Settings] = Settings.load()
        settings: Settings = self.step.shared[Settings]
        return settings

    def _max_rounds(self) -> int:
        limit = self._host().max_tool_rounds
        return min(limit, self.parameters.max_tool_rounds or limit)

    def _reader(self) -> DocumentReader:
        return DocumentReader(self._host().max_document_bytes, self.parameters.skip_scanned_pages)

    def _variable(self, name: str) -> Any:
        """A field of the item, or else a variable of the execution, by name or dotted path."""
        found = at_path(self.step.json, name)
        return at_path(self.step.execution.variables, name) if found is None else found

    def _documents(self, name: str) -> list[Document]:
        if (given := self._variable(name)) is None:
            given = self.step.binary.get(name)
        if given is None or given == "":
            raise NotFound(
                f"The item holds no document in {name!r}. Check inputVariable, or pass [] for none.",
                code="document_not_found",
            )
        attached = self._reader().read_all(given)
        if not self.preset.images and (image := next((found for found in attached if found.image), None)):
            raise InvalidInput(
                f"{image.name} is an image, and this preset takes none. Run OCR first, or use another preset.",
                code="document_has_no_text",
            )
        return attached

    def _system_prompt(self, run_tool: RunTool) -> str:
        """Variables expand only in what the workflow's author or the host wrote."""
        start, is_inline = self.preset.context, isinstance(self.parameters.preset, Preset)
        first = self._pieces("preset.context", start) if is_inline else [Piece(start, True)]
        if path := self.parameters.context_file:
            authored = all(piece.authored for piece in self._pieces("contextFile", path))
            second = [Piece(self._reader().read_context(path, from_item=not authored).strip(), authored)]
        else:
            second = self._pieces("context", self.parameters.context)
        user = self.step.execution.user
        texts = (
            "".join(expand(piece.text, user, run_tool) if piece.authored else piece.text for piece in pieces)
            for pieces in (first, second)
        )
        return "\n".join(filter(None, texts))

    def _pieces(self, parameter: str, resolved: str) -> list[Piece]:
        return (self.step.pieces(parameter) or [Piece(resolved, False)]) if resolved else []

    def _run_for_context(self, tools: ToolList, runner: ToolRunner, name: str, arguments: Item) -> str:
        """A tool that is not on the list comes from the catalogue, and stays hidden from the model."""
        if name in tools.switched_off and name not in tools.ready:
            raise InvalidInput(
                f"The context runs the tool {name}, which is disabled.", code="invalid_context"
            )
        ready = tools.ready.get(name) or tools.prepare(find_tool(name), ToolEntry(name=name))
        # An undeclared tool is a lookup here, which a guard would freeze at its first result.
        is_guarded = runner.declared(ready) or runner.needs_approval(ready)
        runner = replace(runner, tools={name: ready}, guard=runner.guard if is_guarded else None)
        answer = self.deadline.bound(partial(runner.run, Call("", name, arguments)))
        if answer.is_error:
            raise TemboryError(
                f"The context's tool {name} failed: {answer.text[:500]}", code="context_tool_failed"
            )
        return answer.text


@dataclass
class Place:
    """Where the item's turn belongs."""

    conversation: ConversationId
    user: str | None
    ticket: dict[str, Any] | None = field(default=None, repr=False)
    """A turn that an earlier step opened, for as long as it stays open."""


def place_of(step: Step[ChatParameters]) -> Place | None:
    """None without memory and guard. Raises for an item that is not to be answered."""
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
    def __init__(self, run: ChatRun, tembory: Tembory, place: Place) -> None:
        self._run = run
        self._tembory = tembory
        self._place = place
        self._parameters = run.parameters
        self._memory = self._parameters.memory_options
        self._chat = conversation_of(run.step, tembory, place.conversation.id, place.user)

    def take_turn(self) -> None:
        if self._place.ticket is not None:
            self._continue(resume(self._tembory, self._place.ticket))
            return
        step, prompt = self._run.step, self._parameters.prompt
        join_aliases(step, self._tembory, self._chat.id)
        key = self._parameters.key or default_key(step, self._chat, self._place.conversation, prompt)
        if self._memory is None:
            self._converse(self._chat.guard.within(key))
        else:
            turn = OpenTurn(self._chat._memory, prompt, key, step.execution.id)
            wait_seconds = self._run.deadline.cap(self._memory.wait_timeout / 1000)
            # The context is read later, once the system prompt is known.
            with holding(turn, wait_seconds):
                try:
                    self._answer(turn)
                except Exception as error:
                    # Only the last attempt is stored as failed. The ledger keeps what the others did.
                    if self._parameters.guarded and self._run.step._is_retried(error):
                        turn.leave()
                    raise

    def _continue(self, turn: OpenTurn) -> None:
        """After a failure the turn stays open for a retry. Without memory it stays open for a later step."""
        try:
            with guarding(None if turn.duplicate else turn.guard):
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
        self._run.converse(
            guard if self._parameters.guarded else None,
            self._tembory.settings.policies,
            [Tool(function, policy=ToolPolicy(kind="read")) for function in functions],
            partial(self._recall, memory) if memory else tuple,
        )

    def _recall(self, memory: MemoryOptions) -> list[Message]:
        run, summarizer = self._run, memory.summary_model
        context = self._chat.read(
            self._parameters.text or self._parameters.prompt,
            budget_chars=memory.budget_chars,
            recall=memory.recall,
            consolidation=memory.consolidation,
            consolidation_timeout_seconds=run.deadline.cap(memory.consolidation_timeout / 1000),
            summary_model=run.connect("memory.summaryModel", summarizer) if summarizer else None,
            agent_model=run.model,
            system_prompt=memory.objective or run.transcript.system_prompt,
        )
        messages = chat_completions.decode(context.payload)
        # Anthropic signs its thinking together with all that came before, which memory changes each turn.
        if isinstance(run.model, HttpModel) and run.model.uses_responses(with_tools=True):
            return self._with_reasoning(messages, context)
        return messages

    def _with_reasoning(self, messages: list[Message], context: Context[Any]) -> list[Message]:
        """Put the stored reasoning items back before the calls that they led to. A cut turn gets none."""
        uncut = set(context.diagnostics["turns"]) - set(context.diagnostics["partial"])
        whole = {int(turn.removeprefix("t")) for turn in uncut}
        if not whole or not any(message.calls for message in messages):
            return messages
        reasoning = {}
        for stored in self._tembory.store.turns(self._chat.id, min(whole) - 1, max(whole) - min(whole) + 1):
            for call in stored.turn.tools if stored.revision in whole else ():
                if items := call.metadata.get("opaque", {}).get("responses"):
                    ids = tuple(item.get("call_id") for item in items if item.get("type") == "function_call")
                    reasoning[ids] = {"responses": items}
        return [
            replace(message, opaque=reasoning.pop(tuple(call.id for call in message.calls), {}))
            for message in messages
        ]
