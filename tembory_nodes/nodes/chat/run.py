"""One item's exchange with the model: its prompt, documents, context and tools."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tembory_nodes.chat.documents import Document, DocumentReader
from tembory_nodes.chat.feed import Feed
from tembory_nodes.chat.loop import ChatDeadline, Loop, Remarks
from tembory_nodes.chat.output_schema import OutputSchema
from tembory_nodes.chat.tools.catalogue import find_tool
from tembory_nodes.chat.tools.tool_list import ToolEntry, ToolList, ToolRunner, tool_list
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.chat.variables import RunTool, expand
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NotFound, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import at_path
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.types import Call, ChatModel, Item, Message
from tembory_nodes.nodes.chat.parameters import ChatParameters
from tembory_nodes.nodes.runtime.run import EMIT
from tembory_nodes.plugins.node import Piece, Step
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.models import HttpModel, connect
from tembory_nodes.providers.presets import Preset, find_preset


def feed_of(step: Step[Any]) -> Feed | None:
    """The item's feed, if the run is streamed. All attempts at the item share it."""
    if (emit := step.shared.get(EMIT)) is None:
        return None
    feed: Feed = step.shared.setdefault((EMIT, step.index), Feed(emit, step.index))
    return feed


class ChatRun:
    """One attempt at an item. The constructor checks the preset, history and documents before a turn is opened."""

    def __init__(
        self, step: Step[ChatParameters], transcript: Transcript, remarks: Remarks, feed: Feed | None = None
    ) -> None:
        self.step = step
        self.parameters = parameters = step.parameters
        self.transcript, self.remarks, self.feed = transcript, remarks, feed
        self.has_run_tools = False
        """Whether expanding the system prompt has run a tool."""
        given = parameters.output_schema
        self.output_schema = None if given is None else OutputSchema.of(given)
        self.deadline = ChatDeadline(parameters.deadline and parameters.deadline / 1000)
        self.preset = find_preset(parameters.preset)
        self.model = self.connect("preset", parameters.preset)
        if parameters.history_variable:
            transcript.resume(self._variable(parameters.history_variable))
        self.documents = self._documents(parameters.input_variable) if parameters.use_input_variable else []
        remarks.warnings += [sentence for document in self.documents for sentence in document.unread]
        self._has_asked = bool(parameters.prompt.strip() or self.documents)
        if self._has_asked:
            transcript.ask(parameters.prompt, self.documents)
        elif not transcript.messages or transcript.messages[-1].role == "assistant":
            raise InvalidInput("The prompt is empty. Set text, or mend its expression.", code="empty_prompt")

    @property
    def agent_name(self) -> str:
        return self.step.name

    def ask_instead(self, prompt: str, documents: Sequence[Document]) -> None:
        """Put a whole burst in the place of this item's own message."""
        if self._has_asked:
            self.transcript.take_back()
        self.transcript.ask(prompt, documents)

    def converse(
        self,
        guard: Guard | None = None,
        policies: Mapping[str, ToolPolicy] | None = None,
        more_tools: Sequence[Tool] = (),
        recall: Callable[[], Sequence[Message]] = tuple,
    ) -> None:
        """Run the tool loop. The arguments are what memory and the guard add to a plain chat."""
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
                self.output_schema,
                parameters.connect_timeout_seconds,
                recall(),
                self.remarks,
                self.feed,
            ).run()

    def connect(self, parameter: str, given: str | Preset | None) -> ChatModel:
        """Connect to a preset's model. An item may pick a preset by name, but not where an API key is sent."""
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
        """The host's settings. They are loaded at most once for all items, and not at all for a plain prompt."""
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
            context, unread = self._reader().read_context(path, from_item=not authored)
            self.remarks.warnings += unread
            second = [Piece(context.strip(), authored)]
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
        """Run a tool for the system prompt. An unlisted tool comes from the catalogue, and the model can't call it."""
        if name in tools.switched_off and name not in tools.ready:
            raise InvalidInput(
                f"The context runs the tool {name}, which is disabled.", code="invalid_context"
            )
        self.has_run_tools = True
        ready = tools.ready.get(name) or tools.prepare(find_tool(name), ToolEntry(name=name))
        # A tool with no policy counts as a read here. The guard would otherwise return its first result for ever.
        is_guarded = runner.declared(ready) or runner.needs_approval(ready)
        runner = replace(runner, tools={name: ready}, guard=runner.guard if is_guarded else None)
        answer = self.deadline.bound(partial(runner.run, Call("", name, arguments)))
        if answer.is_error:
            raise TemboryError(
                f"The context's tool {name} failed: {answer.text[:500]}", code="context_tool_failed"
            )
        return answer.text
