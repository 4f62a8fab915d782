"""An exported agent and the sub-nodes that it uses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

from tembory_nodes.n8n.toolsets import with_sub_agents
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode
from tembory_nodes.plugins.registry import registry

AGENT_TOOL, MCP_CLIENT = "agentTool", "mcpClientTool"
MODEL = "ai_languageModel"
_PROMPT_FIELDS = {1: "input", 1.1: "chat_input"}


@dataclass(frozen=True)
class AgentParts:
    agent: WorkflowNode
    models: list[WorkflowNode]
    """The agent's model, followed by its fallback if it has one."""
    memory: WorkflowNode | None
    summarizer: WorkflowNode | None
    """The model that is attached to the memory."""
    parser: WorkflowNode | None
    fixer: tuple[WorkflowNode, WorkflowNode | None] | None
    """The parser node that asks a model to correct a bad answer, and that model."""
    tools: list[WorkflowNode]
    """The tools, in the order in which n8n offers them."""

    @classmethod
    def of(cls, workflow: Workflow, agent: WorkflowNode) -> Self:
        def first(node: WorkflowNode | None, port: str) -> WorkflowNode | None:
            return next(iter(workflow.in_use(node.name, port)), None) if node else None

        memory = first(agent, "ai_memory")
        has_parser = agent.parameters.get("hasOutputParser", agent.version <= 1.2) is True
        parser = outer = first(agent, "ai_outputParser") if has_parser else None
        if outer and outer.type == "outputParserAutofixing":
            parser = first(outer, "ai_outputParser") or outer
        fixes = outer is not parser or (outer and outer.parameters.get("autoFix") is True)
        return cls(
            agent,
            workflow.in_use(agent.name, MODEL)[: 2 if agent.parameters.get("needsFallback") else 1],
            memory,
            first(memory, MODEL),
            parser,
            (outer, first(outer, MODEL)) if outer and fixes else None,
            workflow.in_use(agent.name, "ai_tool")[::-1],
        )

    @property
    def every_model(self) -> list[WorkflowNode]:
        return [*self.models, *filter(None, (self.summarizer, self.fixer and self.fixer[1]))]

    @property
    def prompt(self) -> Any:
        """The agent's prompt parameter, not yet evaluated."""
        agent = self.agent
        if agent.type == AGENT_TOOL or agent.parameters.get("promptType") == "define":
            return agent.parameters.get("text", "")
        if agent.version <= 1.2:
            field = _PROMPT_FIELDS.get(agent.version, "chatInput")
            return agent.parameters.get("text", f"={{{{ $json.{field} }}}}")
        is_screened = agent.parameters.get("promptType") == "guardrails"
        return "={{ $json.guardrailsInput }}" if is_screened else "={{ $json.chatInput }}"


def parts_of_all(workflow: Workflow, agent: WorkflowNode, bound: Collection[str]) -> list[AgentParts]:
    """The parts of the agent and of its sub-agents, except those that a bound function replaces."""
    agents = with_sub_agents(workflow, agent, skipped=bound, as_offered=True)
    return [AgentParts.of(workflow, each) for each in agents]


def plugin_for(node: WorkflowNode) -> Callable[..., Any] | None:
    """The plugin that handles this type of node. Callers ask for it first, so that it can replace a built-in
    type.
    """
    return registry().n8n_node(node.full_type)
