"""One item's talk with the model: its prompt, its tools and its system message."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tembory_nodes.chat.loop import Deadline, Loop
from tembory_nodes.chat.tools.catalogue import find_tool
from tembory_nodes.chat.tools.runner import ToolRunner
from tembory_nodes.chat.tools.tool_list import ToolList, tool_list
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.guard.guard import Guard
from tembory_nodes.messages.types import Call, Message
from tembory_nodes.nodes.chat import inputs
from tembory_nodes.nodes.chat.parameters import ChatParameters
from tembory_nodes.plugins.node import Step
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.presets import find_preset


@dataclass(frozen=True)
class Additions:
    """What memory and the guard add to a run."""

    guard: Guard | None = None
    policies: Mapping[str, ToolPolicy] = field(default_factory=dict)
    tools: Sequence[Tool] = ()
    recall: Callable[[], Sequence[Message]] = tuple


class ChatRun:
    """Making one checks the preset, the history and the documents, before any turn is opened."""

    def __init__(self, step: Step[ChatParameters], transcript: Transcript) -> None:
        parameters = step.parameters
        self.step = step
        self.transcript = transcript
        self.deadline = Deadline.after(parameters.deadline and parameters.deadline / 1000)
        self.preset = find_preset(parameters.preset)
        self.model = inputs.model_for(step, "preset", parameters.preset)
        transcript.resume(inputs.earlier_entries(step))
        self.documents = inputs.documents(step, self.preset)
        if parameters.prompt.strip() or self.documents:
            transcript.ask(parameters.prompt, self.documents)
        elif not transcript.messages or transcript.messages[-1].role == "assistant":
            raise InvalidInput("The prompt is empty. Set text, or mend its expression.", code="empty_prompt")

    def converse(self, additions: Additions | None = None) -> None:
        step, parameters, additions = self.step, self.step.parameters, additions or Additions()
        with tool_list(
            [*parameters.tools, *additions.tools], step.credentials, parameters.tool_overrides
        ) as tools:
            policies = additions.policies or (inputs.host_settings(step).policies if tools.ready else {})
            runner = ToolRunner(tools.ready, step.execution, additions.guard, policies)
            run_tool = partial(self._run_for_context, tools, runner)
            self.transcript.instruct(inputs.system_prompt(step, self.preset, run_tool))
            Loop(
                self.model,
                self.transcript,
                runner,
                self._max_rounds,
                self.deadline,
                parameters.output_schema,
                parameters.connect_timeout_seconds,
                additions.recall(),
            ).run()

    def _max_rounds(self) -> int:
        limit = inputs.host_settings(self.step).max_tool_rounds
        return min(limit, self.step.parameters.max_tool_rounds or limit)

    def _run_for_context(
        self, tools: ToolList, runner: ToolRunner, name: str, arguments: dict[str, Any]
    ) -> str:
        """A tool that is not on the list comes from the catalogue, and stays hidden from the model."""
        if name in tools.switched_off and name not in tools.ready:
            raise InvalidInput(
                f"The context runs the tool {name}, which is disabled.", code="invalid_context"
            )
        ready = tools.ready.get(name) or tools.unlisted(find_tool(name))
        runner = replace(runner, policies=runner.policies or inputs.host_settings(self.step).policies)
        # An undeclared tool is a lookup here, which a guard would freeze at its first result.
        runner = replace(runner, tools={name: ready}, guard=runner.guard if runner.policy_of(ready) else None)
        answer = self.deadline.bound(partial(runner.run, Call("", name, arguments)))
        if answer.is_error:
            raise TemboryError(
                f"The context's tool {name} failed: {answer.text[:500]}", code="context_tool_failed"
            )
        return answer.text
