"""The built-in types of tool node, apart from the MCP client and the agent."""

from tembory_nodes.contract.values import as_text
from tembory_nodes.engines.n8n.tools.base import NodeCall, ToolType
from tembory_nodes.engines.n8n.tools.calculator import Calculator
from tembory_nodes.engines.n8n.tools.code import Code
from tembory_nodes.engines.n8n.tools.http.current import HttpRequestTool
from tembory_nodes.engines.n8n.tools.http.legacy import LegacyHttpTool


class Think(ToolType):
    def run(self, call: NodeCall) -> str:
        return as_text(call.arguments.get("input", ""))


TOOL_TYPES: dict[str, ToolType] = {
    "httpRequestTool": HttpRequestTool(),
    "toolCalculator": Calculator(),
    "toolCode": Code(),
    "toolHttpRequest": LegacyHttpTool(),
    "toolThink": Think(),
}
