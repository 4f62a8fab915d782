"""Tools from an MCP server, through the official SDK."""

from __future__ import annotations

import math
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, Literal, Self, TextIO

from pydantic import BaseModel, Field, SecretStr, model_validator

from tembory_nodes.chat.json_schemas import violations
from tembory_nodes.chat.tools.mcp_results import read_result
from tembory_nodes.contract.actions import Claim, ToolPolicy, offered_name
from tembory_nodes.contract.arguments import by_schema
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, TemboryError, missing_extra
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import hide_secrets, is_secret_header
from tembory_nodes.contract.values import as_text, at_path, json_or
from tembory_nodes.guard.failures import ErrorReply, NoReply

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal
    from mcp import Client

_INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMETERS = -32600, -32601, -32602
# Before this version, the Python SDK's servers word a tool's crash exactly as they word its refusal.
_TELLS_CRASHES_APART = "2026-07-28"
_KEY_FIELD = "tembory/idempotencyKey"
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[!#-'*+.^-z|~A-Z0-9-]+"), re.compile(r"[ -~]+")
_CAUGHT = re.compile(r"Error executing tool \S+: (?!\d+ validation error)")


class McpServer(CamelModel):
    """An MCP server: a command to start, or a URL."""

    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, SecretStr] = Field(default_factory=dict)
    """Variables for the command. Their values count as secret."""
    url: str | None = None
    transport: Literal["http", "sse"] | None = None
    """By default the URL is one of streamable HTTP, or of SSE if its path ends in `/sse`."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent to the URL with each request. All but short values under harmless names count as secret."""
    timeout_seconds: float = Field(default=60, gt=0, le=86_400)
    """For connecting, and for each call."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.headers and not self.url:
            raise ValueError("only a url takes headers, and a command takes env")
        for name, value in self.headers.items():
            if not (
                _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.get_secret_value().strip())
            ):
                raise ValueError("a header is empty, or holds a line break or a character outside ASCII")
        return self

    @property
    def uses_sse(self) -> bool:
        path = (self.url or "").partition("?")[0].rstrip("/")
        return self.transport == "sse" if self.transport else path.endswith("/sse")

    @property
    def secrets(self) -> list[str]:
        """The values to hide. Of a header it is the last word, since a server may echo a token without its scheme."""
        headers = ((name, value.get_secret_value()) for name, value in self.headers.items())
        tokens = (value.split()[-1] for name, value in headers if is_secret_header(name, value))
        return [*tokens, *(value.get_secret_value() for value in self.env.values())]


class _Refusals(dict[str, int]):
    """The HTTP status of each call that was turned away, by its idempotency key. The SDK's errors don't tell."""

    async def note(self, response: Any) -> None:
        if response.is_client_error and response.request.method == "POST":
            asked = json_or(None, response.request.content)
            self[at_path(asked, "params", "_meta", _KEY_FIELD, default="")] = response.status_code


class McpTool:
    settings_model = None

    def __init__(
        self, listed: Any, server: str, portal: BlockingPortal, client: Client, refusals: _Refusals
    ) -> None:
        self.name = offered_name(listed.name)
        self.description: str = listed.description or ""
        self.parameters: dict[str, Any] = listed.input_schema
        reads_only = listed.annotations and listed.annotations.read_only_hint
        self.policy = ToolPolicy(kind="read") if reads_only else None
        self.server, self._refusals = server, refusals
        self._portal, self._call = portal, partial(client.call_tool, listed.name)
        self._hides_crashes = client.protocol_version < _TELLS_CRASHES_APART

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if problems := violations(arguments, self.parameters):
            raise InvalidInput(f"Invalid arguments for {self.name}: {'; '.join(problems)}.")
        return dict(arguments)

    def received(self, checked: Mapping[str, Any], sent: Mapping[str, Any]) -> Any:
        return by_schema(dict(checked), self.parameters)

    def run(
        self, checked: Mapping[str, Any], settings: BaseModel | None, claim: Claim, execution: Execution
    ) -> Any:
        from mcp import MCPError

        meta: Any = {_KEY_FIELD: claim.idempotency_key}
        try:
            result = self._portal.call(partial(self._call, dict(checked), meta=meta))
        except MCPError as error:
            status = self._refusals.pop(claim.idempotency_key, None)
            if _was_refused(error.code, error.message):
                raise ErrorReply(error.message) from error
            if status:
                raise ErrorReply(f"The MCP server refused the call with HTTP {status}.") from error
            raise
        read = read_result(result)
        text = as_text(read.value)
        if result.is_error and self._hides_crashes and _CAUGHT.match(text):
            raise NoReply(text)
        if result.is_error:
            raise ErrorReply(text or "The tool reported an error.")
        return read


def _was_refused(code: int, message: str) -> bool:
    """Whether the server refused the call. The client also says "invalid request" if a call ran and gave no result."""
    if code == _INVALID_REQUEST:
        return message.lower().startswith(("invalid request", "bad request", "session terminated"))
    return code in (_NO_SUCH_METHOD, _INVALID_PARAMETERS)


@contextmanager
def mcp_tools(name: str, server: McpServer) -> Iterator[list[McpTool]]:
    """The server's tools, which work until the block ends. A command's process ends with it."""
    if find_spec("mcp") is None:
        raise missing_extra("mcp", "A tool from an MCP server")
    from anyio.from_thread import start_blocking_portal

    # Closing, rather than exiting, keeps the SDK's task groups from wrapping the caller's own errors.
    stack, refusals = ExitStack(), _Refusals()
    try:
        log = stack.enter_context(TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        try:
            portal = stack.enter_context(start_blocking_portal())
            client = stack.enter_context(portal.wrap_async_context_manager(_client(server, log, refusals)))
            listed = portal.call(_list_tools, client)
        except Exception as error:
            raise _unreachable(name, server, error, log) from None
        yield [McpTool(tool, name, portal, client, refusals) for tool in listed]
    finally:
        # A server that died has already failed its calls. The turn's outcome stands.
        with suppress(Exception):
            stack.close()


@asynccontextmanager
async def _client(server: McpServer, log: TextIO, refusals: _Refusals) -> AsyncIterator[Client]:
    import anyio
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.sse import sse_client
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    headers = {name: value.get_secret_value().strip() for name, value in server.headers.items()}
    url = server.url or ""
    connect = partial(httpx2.AsyncClient, event_hooks={"response": [refusals.note]})
    async with AsyncExitStack() as stack:
        connecting = stack.enter_context(anyio.fail_after(server.timeout_seconds))
        if server.command:
            env = {name: value.get_secret_value() for name, value in server.env.items()}
            transport = stdio_client(
                StdioServerParameters(command=server.command, args=server.args, env=env), log
            )
        elif server.uses_sse:
            transport = sse_client(url, headers, timeout=server.timeout_seconds, httpx_client_factory=connect)
        else:
            http = connect(headers=headers, timeout=server.timeout_seconds)
            await stack.enter_async_context(http)
            transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
        # A result that breaks its own schema still tells what the tool has done.
        client = await stack.enter_async_context(
            Client(transport, read_timeout_seconds=server.timeout_seconds, validate_tool_results=False)
        )
        connecting.deadline = math.inf
        yield client


async def _list_tools(client: Client) -> list[Any]:
    tools: list[Any] = []
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        tools += page.tools
        if page.next_cursor in cursors:
            return tools
        cursors.append(page.next_cursor)


def _unreachable(name: str, server: McpServer, error: BaseException, log: TextIO) -> TemboryError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    log.seek(0)
    cause = "; ".join([f"{type(error).__name__}: {error}", *log.read().strip().splitlines()[-1:]])
    cause = hide_secrets(cause, [server.url, *server.secrets])
    return TemboryError(
        f"The MCP server {name!r} gave no list of tools ({cause[:500]}). Check its command, or its URL and credential.",
        code="mcp_unavailable",
    )
