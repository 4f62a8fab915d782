"""The node's list of tools: how it is written, overridden and made ready to run."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_snake
from pydantic.json_schema import SkipJsonSchema

from tembory_nodes.chat.tools.catalogue import ToolSettings, as_tool, find_tool, unknown_tool
from tembory_nodes.chat.tools.mcp_tools import McpServer, McpTool, mcp_tools
from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.base import CamelModel, invalid
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.secrets import secrets_in
from tembory_nodes.messages.types import ToolSpec
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.presets import api_key

Credentials = Mapping[str, Any]


class ToolEntry(CamelModel):
    """A tool from the catalogue, a Python function, or the tools of an MCP server."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str | None = None
    """A tool of the catalogue. With `mcp`, the one tool to take from that server."""
    function: SkipJsonSchema[Tool | Callable[..., Any] | None] = None
    mcp: str | None = None
    """The name of an MCP server in the host's settings, or its URL."""
    enabled: bool = True
    """A disabled tool keeps its place and settings, and never runs."""
    description: str | None = None
    """What the model is told, in place of the tool's own description."""
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Overrides the defaults of the tool's settings."""
    credential: str | None = None
    """The host's credential that supplies secret settings, or an MCP server's `apiKey`."""
    policy: ToolPolicy | None = None
    """The guard's policy for this tool."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.function) == bool(self.name or self.mcp):
            raise ValueError("give the tool's name, an MCP server or a function")
        return self


class ToolOverride(CamelModel):
    """A change to one tool of the list."""

    enabled: bool | None = None
    """Disables the tool, or enables it again."""
    removed: bool = False
    """Takes the tool off the list."""
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Overrides the entry's settings."""


_UNCHANGED = ToolOverride()


@dataclass(frozen=True)
class ReadyTool:
    tool: Tool | McpTool
    description: str | None = None
    policy: ToolPolicy | None = None
    settings: BaseModel | None = field(default=None, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.tool.name, self.description or self.tool.description, self.tool.parameters)


@dataclass
class ToolList:
    """The enabled tools by name, with valid settings."""

    stack: ExitStack
    credentials: Credentials
    overrides: Mapping[str, ToolOverride] = field(default_factory=dict)
    ready: dict[str, ReadyTool] = field(default_factory=dict)
    switched_off: set[str] = field(default_factory=set)
    _connected: dict[tuple[str, str | None], list[McpTool]] = field(default_factory=dict)

    def add(self, given: ToolEntry | str | Tool | Callable[..., Any]) -> None:
        entry = _as_entry(given)
        # A disabled entry may name a plugin that is gone, or a server that is down.
        name = as_tool(entry.function).name if entry.function else entry.name
        if name and not self._is_on(name, entry):
            return
        if entry.mcp and not entry.enabled and not any(change.enabled for change in self.overrides.values()):
            return
        tools, secrets = self._from_server(entry.mcp, entry) if entry.mcp else ([_local_tool(entry)], [])
        for tool in tools:
            if not self._is_on(tool.name, entry):
                continue
            if tool.name in self.ready:
                raise InvalidInput(f"Two tools are named {tool.name!r}. Remove one.", code="duplicate_tool")
            settings = self._settings(tool, entry)
            hidden = [*secrets, *secrets_in(settings)]
            self.ready[tool.name] = ReadyTool(tool, entry.description, entry.policy, settings, hidden)

    def unlisted(self, tool: Tool) -> ReadyTool:
        """A tool with its default settings, which is not added to the list."""
        settings = self._settings(tool, ToolEntry(function=tool))
        return ReadyTool(tool, settings=settings, secrets=list(secrets_in(settings)))

    def _is_on(self, name: str, entry: ToolEntry) -> bool:
        change = self.overrides.get(name, _UNCHANGED)
        is_on = not change.removed and (entry.enabled if change.enabled is None else change.enabled)
        if not is_on:
            self.switched_off.add(name)
        return is_on

    def _settings(self, tool: Tool | McpTool, entry: ToolEntry) -> BaseModel | None:
        given = entry.settings | self.overrides.get(tool.name, _UNCHANGED).settings
        if (model := tool.settings_model) is None:
            if given:
                raise InvalidInput(
                    f"The tool {tool.name} has no settings. Remove them.", code="invalid_settings"
                )
            return None
        try:
            supplied = _fields_of(model, self._credential(entry.credential)) if entry.credential else {}
            return model.model_validate(supplied | given, extra="forbid", by_name=True)
        except ValidationError as error:
            raise InvalidInput(
                str(invalid(f"settings for {tool.name}", error)), code="invalid_settings"
            ) from None

    def _credential(self, name: str) -> Mapping[str, Any]:
        if name not in self.credentials:
            raise NotFound(
                f"A tool needs the credential {name!r}. Have the host pass it.", code="missing_credential"
            )
        credential = self.credentials[name]
        return credential if isinstance(credential, Mapping) else {"apiKey": credential}

    def _from_server(self, reference: str, entry: ToolEntry) -> tuple[Sequence[Tool | McpTool], list[str]]:
        label, server = _find_server(reference)
        key = api_key(entry.credential, self.credentials)
        connection = (reference, entry.credential)
        if connection not in self._connected:
            self._connected[connection] = self.stack.enter_context(mcp_tools(label, server, key))
        offered = self._connected[connection]
        tools = [tool for tool in offered if entry.name in (None, tool.name)]
        if entry.name and not tools:
            names = [tool.name for tool in offered]
            raise unknown_tool(entry.name, names, f"The server {label!r} has: {', '.join(names)}.")
        return tools, [*secrets_in(server), *filter(None, [key])]


@contextmanager
def tool_list(
    entries: Sequence[ToolEntry | str | Tool | Callable[..., Any]],
    credentials: Credentials,
    overrides: Mapping[str, ToolOverride] | None = None,
) -> Iterator[ToolList]:
    """MCP servers stay connected until the block ends."""
    with ExitStack() as stack:
        tools = ToolList(stack, credentials, overrides or {})
        for entry in entries:
            tools.add(entry)
        listed = [*tools.ready, *tools.switched_off]
        if stray := [name for name in tools.overrides if name not in listed]:
            raise unknown_tool(stray[0], listed, "An override must name a tool on the node's list.")
        yield tools


def _as_entry(given: ToolEntry | str | Tool | Callable[..., Any]) -> ToolEntry:
    if isinstance(given, ToolEntry):
        return given
    return ToolEntry(name=given) if isinstance(given, str) else ToolEntry(function=given)


def _local_tool(entry: ToolEntry) -> Tool:
    return as_tool(entry.function) if entry.function else find_tool(entry.name or "")


def _find_server(reference: str) -> tuple[str, McpServer]:
    """The server, and a name for it that holds no secret part of a URL."""
    if found := re.match(r"https?://(?:[^/?#]*@)?([^/?#]+)", reference):
        return found[1], McpServer(url=reference)
    servers = ToolSettings.load().mcp_servers
    if reference not in servers:
        raise NotFound(
            f"No MCP server is named {reference!r}. Give its URL, or add [mcp_servers.NAME] to tembory.toml.",
            code="unknown_mcp_server",
        )
    return reference, servers[reference]


def _fields_of(model: type[BaseModel], credential: Mapping[str, Any]) -> dict[str, Any]:
    """One credential may serve several tools, so each takes the fields that it knows."""
    known = {to_snake(name): name for name in model.model_fields}
    return {known[to_snake(name)]: value for name, value in credential.items() if to_snake(name) in known}
