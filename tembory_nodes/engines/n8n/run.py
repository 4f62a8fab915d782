"""One agent's work on one item, as a run of the chat node."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from tembory_nodes.channels import ConversationId
from tembory_nodes.chat.feed import Feed
from tembory_nodes.chat.loop import Remarks
from tembory_nodes.chat.tools.tool_list import ToolList
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.values import as_text, compact, json_or
from tembory_nodes.engines.n8n.item import AgentInput
from tembory_nodes.engines.n8n.loop import AgentLoop, AgentRunner
from tembory_nodes.engines.n8n.mcp import tools_of_server
from tembory_nodes.engines.n8n.memory import (
    OwnedElsewhere,
    OwnedTurn,
    guarded_alone,
    options_of,
    session_key,
)
from tembory_nodes.engines.n8n.models import model_of
from tembory_nodes.engines.n8n.parsers import INSTRUCTION, OutputParser
from tembory_nodes.engines.n8n.parts import MCP_CLIENT, AgentParts
from tembory_nodes.engines.n8n.toolbox import Toolbox
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.types import ChatModel, Message
from tembory_nodes.n8n.memories import owner_of
from tembory_nodes.n8n.offers import name_of
from tembory_nodes.n8n.owners import guarded_conversation, owned_conversation
from tembory_nodes.n8n.shapes import Object, object_at, text_at
from tembory_nodes.n8n.toolsets import mcp_tool_name
from tembory_nodes.n8n.workflow import WorkflowNode
from tembory_nodes.nodes.base import CREDENTIAL, connected, text_from
from tembory_nodes.nodes.chat.agent import Place
from tembory_nodes.nodes.chat.parameters import ChatParameters
from tembory_nodes.nodes.chat.run import ChatRun
from tembory_nodes.nodes.incoming import locate
from tembory_nodes.plugins.node import digest
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.presets import Preset
from tembory_nodes.telemetry.turns import agent_run

_FILES = "tembory:files"
_TEXT_FILES = (
    "text/",
    "application/json",
    "application/xml",
    "application/csv",
    "application/yaml",
    "application/x-yaml",
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParentAgent:
    """The agent that has called a sub-agent."""

    conversation: str
    key: str
    """Identifies this call of the sub-agent. It stays the same when the calling turn is retried."""


class AgentRun(ChatRun):
    """The constructor evaluates all that the first model request needs, but does not open a turn."""

    def __init__(
        self,
        agent: WorkflowNode,
        given: AgentInput,
        feed: Feed | None = None,
        caller: ParentAgent | None = None,
    ) -> None:
        self._parts = parts = AgentParts.of(given.setup.workflow, agent)
        self._given, self._caller = given, caller
        written = given.resolved(agent, text=parts.prompt, options=object_at(agent.parameters, "options"))
        self._options, prompt = written["options"], text_from(written.get("text"))
        self._models = {node: model_of(node, given) for node in (*parts.models, parts.summarizer) if node}
        self._parser = OutputParser.of(parts, given)
        self._delegated: Counter[str] = Counter()
        files = [] if caller else self._files()
        if not prompt.strip() and not files:
            raise InvalidInput(
                f"The prompt of '{agent.name}' is empty for this item. "
                f"It is `{str(parts.prompt)[:80]}`, so pass what that reads.",
                code="empty_prompt",
            )
        memory = options_of(parts, given, None if caller else given.step.parameters.memory)
        parameters = ChatParameters(
            data_variable="output",
            preset=Preset(provider=parts.models[0].type),
            text=prompt,
            use_input_variable=True,
            input_variable=_FILES,
            memory=memory or False,
            guard=given.setup.guard and (memory is not None or given.setup.reaches_out),
            key=caller.key if caller else given.step.parameters.key,
        )
        own_store = given.credentials_of(parts.memory).get(CREDENTIAL) if parts.memory else None
        credentials = {**given.step.credentials, **({CREDENTIAL: own_store} if own_store else {})}
        step = replace(given.step, parameters=parameters, binary={_FILES: files}, credentials=credentials)
        super().__init__(step, Transcript(), Remarks(), feed)
        self._place = self._find_place()
        self._conversation = self._place.id

    def answer(self) -> None:
        """Run the agent, and leave its answer in the transcript."""
        if not (self._parts.memory or self.parameters.guarded):
            with agent_run(self.agent_name):
                self.converse()
            return
        with connected(self.step) as tembory:
            if self._caller and not self._parts.memory:
                guard = tembory.conversation(self._conversation).guard.within(self._caller.key)
                with agent_run(self.agent_name):
                    self.converse(guard, tembory.settings.policies)
                return
            try:
                self._turn(tembory).take_turn()
            except OwnedElsewhere:
                self._turn(tembory).take_turn()

    def join_burst(self) -> None:
        with connected(self.step) as tembory:
            self._turn(tembory).join_burst()

    def _turn(self, tembory: Tembory) -> OwnedTurn:
        memory, options = self._parts.memory, self.parameters.memory_options
        owner = owner_of(self._given.setup.workflow, memory) if memory else None
        self._conversation, is_settled = owned_conversation(tembory, self._place.id, owner)
        if memory is None:
            self._conversation = guarded_conversation(tembory, self._place.id, self._given.setup.workflow)
        place = Place(replace(self._place, id=self._conversation), options.user if options else None)
        return OwnedTurn(self, tembory, place, owner, is_settled)

    @property
    def output(self) -> Object:
        """The output item, in the shape that n8n's agent gives it."""
        text = self.transcript.text
        parsed = object_at(json_or(None, text)) if self._parser else {}
        return {"output": parsed.get("output", text), **self.steps}

    @property
    def agent_name(self) -> str:
        return self._parts.agent.name

    @property
    def steps(self) -> Object:
        if self._options.get("returnIntermediateSteps") is not True:
            return {}
        return {"intermediateSteps": _intermediate_steps(self.transcript, self._parts)}

    def connect(self, parameter: str, given: str | Preset | None) -> ChatModel:
        if parameter == "preset":
            return self._models[self._parts.models[0]]
        attached = self._parts.summarizer
        return (
            self._models[attached]
            if attached and given == attached.name
            else super().connect(parameter, given)
        )

    def converse(
        self,
        guard: Guard | None = None,
        policies: Mapping[str, ToolPolicy] | None = None,
        more_tools: Sequence[Tool] = (),
        recall: Callable[[], Sequence[Message]] = tuple,
    ) -> None:
        version, fallbacks = self._parts.agent.version, self._parts.models[1:]
        with ExitStack() as stack:
            tools = self._tools(stack, more_tools).ready
            runner = AgentRunner(
                tools, self.step.execution, guard, lambda: policies or self._host().policies, version
            )
            self.transcript.instruct(self._instructions())
            loop = AgentLoop(
                self.model,
                self.transcript,
                runner,
                self._max_rounds,
                self.deadline,
                remembered=recall(),
                remarks=self.remarks,
                feed=self.feed,
                version=version,
                max_iterations=self._max_iterations(),
                parser=self._parser,
                fallback=self._models[fallbacks[0]] if fallbacks else None,
            )
            try:
                loop.run()
            finally:
                # n8n's output item has no field for warnings.
                for warning in dict.fromkeys(self.remarks.warnings):
                    logger.warning("Agent '%s': %s", self._parts.agent.name, warning)

    def _find_place(self) -> ConversationId:
        memory, caller = self._parts.memory, self._caller
        if memory is None:
            return ConversationId(caller.conversation, "caller") if caller else guarded_alone(self.step)
        key = session_key(memory, self._given)
        # A sub-agent gets its own conversation, since the calling turn may hold the lease of this key's.
        return locate(self.step, f"{key}/{self._parts.agent.name}" if caller else key)

    def _files(self) -> list[Object]:
        images, pdfs = (
            self._options.get("passthroughBinaryImages", True),
            self._options.get("passthroughBinaryPdfs"),
        )
        kinds = (*(["image/"] if images else []), *(["application/pdf"] if pdfs else []))
        files = self._given.step.binary.values() if kinds else ()
        return [
            file for file in files if (text_at(file, "mimeType") or "").startswith((*kinds, *_TEXT_FILES))
        ]

    def _instructions(self) -> str:
        usual = "You are a helpful assistant" if self._parts.agent.version < 1.9 else ""
        own = text_from(self._options.get("systemMessage", usual))
        return "\n\n".join(filter(None, (own, INSTRUCTION if self._parser else "")))

    def _max_iterations(self) -> int:
        try:
            return int(self._options.get("maxIterations", 10))
        except (TypeError, ValueError, OverflowError):
            raise InvalidInput(f"Max Iterations of '{self._parts.agent.name}' must be a number.") from None

    def _tools(self, stack: ExitStack, more_tools: Sequence[Tool]) -> ToolList:
        agent, ids = self._parts.agent, (self._place.id, text_at(self.step.json, "sessionId"))
        toolbox = Toolbox(
            self._given.for_tools_of(agent), agent.version, [*filter(None, ids)], self._delegate
        )
        tools = ToolList(stack, self.step.credentials)
        for node in self._parts.tools:
            is_server = node.type == MCP_CLIENT and self._given.setup.is_built_in(node)
            for ready in tools_of_server(node, self._given, stack) if is_server else [toolbox.ready(node)]:
                tools.enable(ready)
        for tool in more_tools:
            tools.add(tool)
        return tools

    def _delegate(self, agent: WorkflowNode, arguments: Mapping[str, Any], claim: Claim) -> list[Object]:
        call = digest(agent.name, text_from(arguments))
        self._delegated[call] += 1
        turn = (
            self.parameters.key or self._place.message_id or self.step.key("caller", self.parameters.prompt)
        )
        caller = ParentAgent(
            self._conversation, f"agent:{digest(self.step.name, turn, call, self._delegated[call])}"
        )
        given = self._given.for_tools_of(self._parts.agent).called_with(arguments)
        try:
            run = AgentRun(agent, replace(given, step=self.step), caller=caller)
        except InvalidInput as error:
            raise ToolFailed(str(error)) from None
        # The calling turn counts the sub-agent's model calls, unless the sub-agent opens a turn of its own.
        run.transcript.report = self.transcript.report
        run.answer()
        return [run.output]


def _intermediate_steps(transcript: Transcript, parts: AgentParts) -> list[Object]:
    """The steps in n8n's format. `messageLog` stays empty, because n8n fills it with LangChain's own objects."""
    said = {call.id: message.text for message in transcript.messages for call in message.calls}
    steps = []
    for call in transcript.ran:
        action = {"tool": call.name, "toolInput": call.arguments, "toolCallId": call.id, "messageLog": []}
        if parts.agent.version < 3:
            action["log"] = f'Invoking "{call.name}" with {compact(call.arguments)}\n' + said.get(
                call.id or "", ""
            )
        else:
            action |= {"log": f"Calling {_node_behind(call.name, parts)}", "type": "tool_call"}
        steps.append({"action": action, "observation": call.error or as_text(call.result)})
    return steps


def _node_behind(tool: str, parts: AgentParts) -> str:
    named = (node for node in parts.tools if name_of(node) == tool)
    servers = (
        node
        for node in parts.tools
        if node.type == MCP_CLIENT and tool.startswith(mcp_tool_name(node.name, ""))
    )
    return next((node.name for node in (*named, *servers)), tool)
