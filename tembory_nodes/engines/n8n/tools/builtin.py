"""The built-in types of tool node, apart from the MCP client and the agent."""

from tembory_nodes.engines.n8n.tools.base import NodeCall, ToolType


class Think(ToolType):
    def run(self, call: NodeCall) -> str:
        return str(call.arguments.get("input", ""))


TOOL_TYPES: dict[str, ToolType] = {"toolThink": Think()}
