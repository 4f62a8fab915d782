"""How n8n offers a tool node to the model: its name, its description and the schema of its arguments."""

from tembory_nodes.messages.types import ToolSpec
from tembory_nodes.n8n.frames import tool_name
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import WorkflowNode


def name_of(node: WorkflowNode) -> str:
    """For an MCP client, the start of its tools' names."""
    return tool_name(node.name)


def offer_of(node: WorkflowNode) -> ToolSpec:
    """Nothing is evaluated, so the description may still be an expression. Raises InvalidInput."""
    description = text_at(node.parameters, "toolDescription") or text_at(node.parameters, "description")
    schema = {"type": "object", "properties": {"input": {"type": "string"}}, "additionalProperties": False}
    return ToolSpec(name_of(node), description or "", schema)
