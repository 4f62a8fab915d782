"""A real MCP server: on stdio, or on a listening socket that it inherits."""

import os
import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="ERROR")


@server.tool(name="stock.count", annotations={"read_only_hint": True})
def stock(sku: str) -> str:
    """Count the articles in stock."""
    if sku == "gone":
        raise ToolError("No such article.")
    return f"3 of {sku}"


@server.tool()
def token(context: Context) -> str:
    """Show how the server was authorized."""
    request = context.request_context.request
    return request.headers["authorization"] if request else os.environ["SHOP_TOKEN"]


@server.tool()
def late() -> str:
    """Act, and then run into a timeout."""
    raise TimeoutError


@server.tool()
def crash() -> str:
    """End the server."""
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        app = server.streamable_http_app()
        app.routes.extend(server.sse_app().routes)
        config = uvicorn.Config(app, log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
