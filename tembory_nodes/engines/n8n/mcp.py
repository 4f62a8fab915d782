"""The MCP client node: the tools of a server, under the names that n8n gives them."""

from collections.abc import Iterator
from contextlib import ExitStack

from tembory_nodes.chat.tools.mcp_tools import McpServer, mcp_tools
from tembory_nodes.chat.tools.tool_list import ReadyTool
from tembory_nodes.contract.actions import ToolPolicy, offered_name
from tembory_nodes.engines.n8n.item import AgentInput
from tembory_nodes.engines.n8n.tools.hosts import check_host
from tembory_nodes.engines.n8n.tools.http.credentials import authorization
from tembory_nodes.n8n.kinds import kind_of_mcp_tool
from tembory_nodes.n8n.schemas import DRAFT, as_offered
from tembory_nodes.n8n.shapes import Object, list_at, object_at, text_at
from tembory_nodes.n8n.toolsets import mcp_tool_name
from tembory_nodes.n8n.workflow import WorkflowNode

_CREDENTIALS = {
    "bearerAuth": "httpBearerAuth",
    "headerAuth": "httpHeaderAuth",
    "mcpOAuth2Api": "mcpOAuth2Api",
    "multipleHeadersAuth": "httpMultipleHeadersAuth",
}


def mcp_credentials(node: WorkflowNode) -> list[str]:
    kind = _CREDENTIALS.get(text_at(node.parameters, "authentication") or "")
    return [kind] if kind else []


def mcp_headers(node: WorkflowNode, given: AgentInput) -> Object:
    kinds = mcp_credentials(node)
    return authorization(node, given.credentials_of(node, kinds), *kinds).headers


def tools_of_server(node: WorkflowNode, given: AgentInput, stack: ExitStack) -> Iterator[ReadyTool]:
    """The server stays connected until the stack closes."""
    parameters = given.resolved(node, **node.parameters)
    url = (text_at(parameters, "sseEndpoint" if node.version < 1.1 else "endpointUrl") or "").strip()
    transport = parameters.get("serverTransport", "sse" if node.version < 1.2 else "httpStreamable")
    fields = {
        "url": url,
        "transport": "sse" if transport == "sse" else "http",
        "headers": mcp_headers(node, given),
        "timeoutSeconds": object_at(parameters, "options").get("timeout", 60_000) / 1000,
    }
    server = McpServer.parse(fields, f"settings of the MCP client '{node.name}'")
    check_host(url, given.setup.allowed_hosts)
    for tool in stack.enter_context(mcp_tools(node.name, server)):
        if _is_included(parameters, tool.name):
            if kind_of_mcp_tool(tool.name).kind == "read":  # Few servers mark their read-only tools.
                tool.policy = ToolPolicy(kind="read")
            tool.name = mcp_tool_name(node.name, tool.name)
            tool.parameters = {**as_offered(tool.parameters), "$schema": DRAFT}
            yield ReadyTool(tool, secrets=server.secrets)


def _is_included(parameters: Object, tool: str) -> bool:
    """Whether the node's settings offer this tool. An empty selection includes all tools."""
    rule = parameters.get("include")
    listed = list_at(parameters, "includeTools" if rule == "selected" else "excludeTools")
    is_listed = tool in (offered_name(str(name)) for name in listed)
    return is_listed or not listed if rule == "selected" else not (rule == "except" and is_listed)
