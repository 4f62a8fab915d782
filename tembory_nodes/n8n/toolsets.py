"""Every tool that an exported agent can call, itself or through sub-agents, with what a policy needs to know."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.kinds import ToolKind, infer_kind, kind_of_mcp_tool, selected_mcp_tools
from tembory_nodes.n8n.kinds.operations import is_community
from tembory_nodes.n8n.offers import name_of, offer_of, takes_text
from tembory_nodes.n8n.shapes import object_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode
from tembory_nodes.store.likeness import is_prose

_MAX_NAME_CHARS = 64


@dataclass(frozen=True)
class OfferedTool:
    node: str
    name: str
    kind: ToolKind
    caller: str
    """The agent or sub-agent that it is attached to."""
    free_text: tuple[str, ...] = ()
    """The text arguments that the model is likely to word differently each time, judged by their names."""
    is_toolset: bool = False
    """Whether this entry stands for all the tools of an MCP server. `name` is then only their prefix."""


def with_sub_agents(
    workflow: Workflow, agent: WorkflowNode, *, skipped: Collection[str] = (), as_offered: bool = False
) -> list[WorkflowNode]:
    """The agent, then each agent that it can call, once. Those named in `skipped` are not followed.

    `as_offered` takes an agent's tools in the order in which n8n offers them, which reverses their connections.
    """
    found, seen = [agent], {agent}
    for caller in found:
        tools = workflow.in_use(caller.name, "ai_tool")
        agents = [tool for tool in tools if tool.type == "agentTool" and tool.name not in skipped]
        found += [each for each in (reversed(agents) if as_offered else agents) if each not in seen]
        seen.update(tools)
    return found


def tools_of(workflow: Workflow, agent: WorkflowNode) -> list[OfferedTool]:
    callers: dict[WorkflowNode, str] = {}
    for caller in with_sub_agents(workflow, agent):
        for node in workflow.in_use(caller.name, "ai_tool"):
            callers.setdefault(node, caller.name)
    return [tool for node, caller in callers.items() for tool in _offered(workflow, node, caller)]


def _offered(workflow: Workflow, node: WorkflowNode, caller: str) -> Iterator[OfferedTool]:
    if node.type != "mcpClientTool" or is_community(node):
        yield OfferedTool(node.name, name_of(node), infer_kind(workflow, node.name), caller, _free_text(node))
    elif selected := selected_mcp_tools(node):
        for tool in dict.fromkeys(selected):
            yield OfferedTool(node.name, mcp_tool_name(node.name, tool), kind_of_mcp_tool(tool), caller)
    else:
        yield OfferedTool(node.name, name_of(node), infer_kind(workflow, node.name), caller, is_toolset=True)


def mcp_tool_name(node: str, tool: str) -> str:
    """The name under which n8n offers an MCP tool. The node's name is cut if the two are too long together."""
    start = re.sub("[^A-Za-z0-9]", "_", node)[: max(0, _MAX_NAME_CHARS - len(tool) - 1)]
    return f"{start}_{tool}" if start else tool


def _free_text(node: WorkflowNode) -> tuple[str, ...]:
    try:
        if node.type == "toolWorkflow" and takes_text(node):
            return ("input",)
        properties = object_at(offer_of(node).parameters, "properties")
    except InvalidInput:
        return ()
    texts = (name for name in properties if object_at(properties, name).get("type") == "string")
    return tuple(name for name in texts if is_prose(name, ""))
