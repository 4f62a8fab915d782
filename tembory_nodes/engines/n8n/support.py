"""What keeps an exported agent from running here."""

from collections import Counter
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, missing_extra
from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.engines.n8n.models import model_lack
from tembory_nodes.engines.n8n.parsers import parser_lack
from tembory_nodes.engines.n8n.parts import AGENT_TOOL, MCP_CLIENT, AgentParts, parts_of_all, plugin_for
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.expressions import expressions_in, needs_javascript
from tembory_nodes.n8n.javascript import is_installed
from tembory_nodes.n8n.memories import MEMORY_TYPES, key_template
from tembory_nodes.n8n.offers import name_of, offer_of
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

# Agent 1 has more kinds than the Tools Agent. Most only prompt for tools differently, so they run as the
# Tools Agent. These two can't.
_OTHER_KINDS = ("planAndExecuteAgent", "sqlAgent")


def lacks_of(workflow: Workflow, agent: WorkflowNode, bound: Collection[str] = ()) -> list[Lack]:
    """All that keeps the agent from running, except credentials. This evaluates no expression and never
    raises.
    """
    lacks: list[Lack] = []
    for parts in parts_of_all(workflow, agent, bound):
        lacks += [Lack(node.name, why) for node, why in _flaws(parts) if why]
        for tool in parts.tools:
            if lack := _tool_lack(workflow, tool, bound):
                lacks.append(lack._replace(can_bind=tool.name not in bound))
        lacks += _missing_extras(parts, bound)
    return list(dict.fromkeys(lacks))


def evaluated_in(parts: AgentParts, bound: Collection[str]) -> Iterator[tuple[WorkflowNode, Any]]:
    """Each node, with those of its parameters that a run evaluates."""
    yield parts.agent, [parts.prompt, parts.agent.parameters.get("options")]
    if parts.memory:
        yield parts.memory, key_template(parts.memory)
    for node in (*parts.every_model, parts.parser, *parts.tools):
        if node and node.name not in bound and node.type != AGENT_TOOL:
            yield node, node.parameters


def _flaws(parts: AgentParts) -> Iterator[tuple[WorkflowNode, str | None]]:
    agent, memory = parts.agent, parts.memory
    if agent.version >= 4 or agent.parameters.get("agent") in _OTHER_KINDS:
        yield agent, "Only the Tools Agent, in versions 1 to 3, runs here. Change the node's kind."
    if not parts.models:
        yield agent, "No chat model is attached to it. Attach one."
    yield from ((model, model_lack(model)) for model in parts.every_model)
    if memory and memory.type not in MEMORY_TYPES and not plugin_for(memory):
        yield (
            memory,
            f"A {memory.type} node does not run here. Attach one of n8n's memories, or add the type by a plugin.",
        )
    if parts.parser:
        yield parts.parser, parser_lack(parts.parser)
    if parts.fixer and not parts.fixer[1]:
        yield parts.fixer[0], "It fixes answers with a chat model, and none is attached. Attach one."
    names = Counter(name_of(tool) for tool in parts.tools if tool.type != MCP_CLIENT)
    for tool in parts.tools:
        if tool.type != MCP_CLIENT and names[name_of(tool)] > 1:
            yield tool, f"Two tools are offered as {name_of(tool)}. Rename one."


def _tool_lack(workflow: Workflow, tool: WorkflowNode, bound: Collection[str]) -> Lack | None:
    if tool.type == MCP_CLIENT and not plugin_for(tool):
        has_address = any(tool.parameters.get(name) for name in ("sseEndpoint", "endpointUrl"))
        if has_address or tool.name in bound:
            return None
        return Lack(tool.name, "It names no MCP server. Fill in its endpoint.")
    try:
        offer_of(tool)
    except InvalidInput as error:
        return Lack(tool.name, str(error))
    if tool.name in bound or plugin_for(tool):
        return None
    if tool.type == AGENT_TOOL:
        is_circle = any(tool in parts.tools for parts in parts_of_all(workflow, tool, bound))
        return Lack(tool.name, "It is among its own tools. Remove that connection.") if is_circle else None
    if tool.type not in TOOL_TYPES:
        return Lack(tool.name, f"A {tool.type} node does not run here.", needs_function=True)
    return TOOL_TYPES[tool.type].lack(tool)


def _missing_extras(parts: AgentParts, bound: Collection[str]) -> Iterator[Lack]:
    has_javascript = is_installed()
    for node, parameters in evaluated_in(parts, bound):
        if node.type == MCP_CLIENT and find_spec("mcp") is None:
            yield Lack(node.name, str(missing_extra("mcp", "An MCP client")), extra="mcp")
        if not has_javascript and (
            any(needs_javascript(source) for _, source in expressions_in(parameters))
            or (node.type in TOOL_TYPES and TOOL_TYPES[node.type].needs_javascript(node))
        ):
            yield Lack(node.name, str(missing_extra("javascript", "Its JavaScript")), extra="javascript")
