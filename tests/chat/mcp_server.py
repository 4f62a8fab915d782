"""A real MCP server: on stdio, or on a listening socket that it inherits."""

import os
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent
from pydantic import Field

PNG = "iVBORw0KGgoAAAANSUhEUg=="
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
def tenant(context: Context) -> str:
    """Show a header."""
    return context.request_context.request.headers["x-tenant-key"]


@server.tool()
def order(name: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> CallToolResult:
    """Tell one thing in words, and another in fields."""
    return CallToolResult(
        content=[TextContent(text=f"Ordered for {name}.")], structured_content={"id": "A-7"}
    )


@server.tool()
def total() -> dict[str, float]:
    """Tell the same in words and in fields."""
    return {"total": 19.99}


@server.tool()
def chart() -> CallToolResult:
    """Draw."""
    parts = [
        ImageContent(data=PNG, mime_type="image/png"),
        ImageContent(data="SUkqAA==", mime_type="image/tiff"),
    ]
    return CallToolResult(content=[TextContent(text="Sales."), *parts])


@server.tool()
def careless() -> CallToolResult:
    """Give an image a wrong type and repeat it, and send one that is none."""
    parts = [ImageContent(data=PNG, mime_type="image/gif"), ImageContent(data="!", mime_type="image/png")]
    return CallToolResult(content=parts, structured_content={"chart": PNG})


@server.tool()
def get_status() -> str:
    """Look something up, without being marked as a lookup."""
    return "open"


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
