"""The chat loop, adapted to how n8n's agent ends a run and shows a tool's result to the model."""

from dataclasses import dataclass, replace

from tembory_nodes.chat.loop import Loop
from tembory_nodes.chat.tools.tool_list import ToolAnswer, ToolRunner
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, ModelError
from tembory_nodes.contract.values import compact
from tembory_nodes.engines.n8n.parsers import FINAL_TOOL, OutputParser
from tembory_nodes.engines.n8n.toolbox import NodeTool
from tembory_nodes.messages.replies import without_thoughts
from tembory_nodes.messages.types import Call, ChatModel, ChatReply, ChatRequest, Message

_STOPPED = "Agent stopped due to max iterations."


@dataclass(frozen=True)
class AgentRunner(ToolRunner):
    """Wraps each result as this version of n8n's agent does. The guard has judged the result before it is
    wrapped.
    """

    version: float = 3

    def run(self, call: Call, round: int = 0) -> ToolAnswer:
        if self.version < 3:
            self._refuse_mistyped(call)
        answer = super().run(call, round)
        if answer.blocked:
            return answer
        if not answer.returned:
            said = f'There was an error: "{answer.text}"' if self.version < 3 else [{"error": answer.text}]
            return replace(answer, value=said)
        if isinstance(answer.value, dict):
            return replace(answer, value=[answer.value])
        is_bare = self.version < 3 or isinstance(answer.value, list)
        return answer if is_bare else replace(answer, value=[{"response": answer.text}])

    def _refuse_mistyped(self, call: Call) -> None:
        tool = self.tools[call.name].tool if call.name in self.tools else None
        try:
            if isinstance(tool, NodeTool) and isinstance(call.arguments, dict):
                tool.check(call.arguments)
        except InvalidInput as error:
            raise ModelError(
                f"The model's tool input did not match the expected schema, which ends a run of Agent 1 or 2. {error} "
                "Describe the argument better, or use another model.",
                code="invalid_tool_input",
            ) from None


@dataclass(frozen=True, kw_only=True)
class AgentLoop(Loop):
    version: float
    max_iterations: int
    parser: OutputParser | None
    fallback: ChatModel | None

    def run(self) -> None:
        """Run until the transcript holds the answer. With a parser, the answer is the JSON of `{"output":
        …}`.
        """
        tools = [ready.spec for ready in self.runner.tools.values()]
        tools += [self.parser.tool] if self.parser else []
        for round in range(self.max_iterations):
            if round > self.max_rounds():
                raise LimitExceeded(
                    f"The agent's Max Iterations allow more than this host's {self.max_rounds()} rounds "
                    "(max_tool_rounds). Raise that limit.",
                    limit="max_tool_rounds",
                )
            calls = self._next(tools).calls
            final = next((call for call in calls if call.name == FINAL_TOOL), None)
            if self.parser and (final or not calls):
                said = self.transcript.text if final is None else final.arguments
                said = said if isinstance(said, str) else compact(said)
                self.transcript.text = compact(self.parser.parse(said, self._ask_aside))
                return
            if not calls:
                return
            self._run_round(calls, round)
        if self.version >= 3:
            raise LimitExceeded(
                f"Max iterations ({self.max_iterations}) reached, and the agent has no answer. "
                "Make the task or the tools' errors clearer, or raise the agent's Max Iterations.",
                limit="maxIterations",
            )
        self.transcript.text = _STOPPED

    @property
    def _shows_text(self) -> bool:
        return self.parser is None

    def _complete(self, request: ChatRequest) -> ChatReply:
        try:
            return super()._complete(request)
        except ModelError:
            if self.fallback is None:
                raise
        if self.feed:
            self.feed.settle("")
        return replace(self, model=self.fallback, fallback=None)._complete(request)

    def _ask_aside(self, model: ChatModel, prompt: str) -> str:
        reply = replace(self, model=model, fallback=None)._complete(ChatRequest([Message("user", prompt)]))
        return without_thoughts(reply.text)
