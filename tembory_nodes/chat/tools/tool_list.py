"""The chat node's list of tools: parses it, prepares each tool, and runs calls through the guard."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_snake
from pydantic.json_schema import SkipJsonSchema

from tembory_nodes.chat.tools.catalogue import AnyTool, ToolSettings, as_tool, find_tool, unknown_tool
from tembory_nodes.chat.tools.mcp_results import Illustrated
from tembory_nodes.chat.tools.mcp_tools import McpServer, McpTool, mcp_tools
from tembory_nodes.contract.actions import Claim, ToolPolicy, declared_policy, offered_name, policy_in_force
from tembory_nodes.contract.base import CamelModel, invalid
from tembory_nodes.contract.errors import InvalidInput, NotFound, ToolFailed
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import hide_keys, hide_known_secrets, hide_quoted_secrets, secrets_in
from tembory_nodes.contract.values import as_text, to_json_value
from tembory_nodes.guard.decorator import guarded_as
from tembory_nodes.guard.failures import describe, judge_result
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.tool_use import ToolUse
from tembory_nodes.messages.types import Call, Image, ToolSpec
from tembory_nodes.plugins.tools import Tool
from tembory_nodes.providers.presets import Credentials, api_key
from tembory_nodes.telemetry.tools import tool_call, tool_failed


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
    """The host's credential that supplies secret settings, or an MCP server's `apiKey` or `headers`."""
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
GivenTool = ToolEntry | str | Tool | Callable[..., Any]


@dataclass(frozen=True)
class ReadyTool:
    tool: AnyTool
    description: str | None = None
    policy: ToolPolicy | None = None
    settings: BaseModel | None = field(default=None, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)

    @property
    def spec(self) -> ToolSpec:
        description = hide_known_secrets(self.description or self.tool.description, self.secrets)
        return ToolSpec(self.tool.name, description, self.tool.parameters)

    @property
    def function(self) -> Any:
        return getattr(self.tool, "function", None)


@dataclass
class ToolList:
    """The enabled tools by name, with valid settings."""

    stack: ExitStack
    credentials: Credentials
    overrides: Mapping[str, ToolOverride] = field(default_factory=dict)
    ready: dict[str, ReadyTool] = field(default_factory=dict)
    switched_off: set[str] = field(default_factory=set)
    _connected: dict[tuple[str, str | None], list[McpTool]] = field(default_factory=dict)

    def add(self, entry: GivenTool) -> None:
        if not isinstance(entry, ToolEntry):
            entry = ToolEntry(name=entry) if isinstance(entry, str) else ToolEntry(function=entry)
        if entry.mcp and entry.name:
            entry = entry.model_copy(update={"name": offered_name(entry.name)})
        function = as_tool(entry.function) if entry.function else None
        # A disabled entry may name a plugin that is gone, or a server that is down.
        if (name := function.name if function else entry.name) and not self._is_on(name, entry):
            return
        if not entry.mcp:
            self.enable(self.prepare(function or find_tool(name or ""), entry))
        elif entry.enabled or any(change.enabled for change in self.overrides.values()):
            self._add_from_server(entry.mcp, entry)

    def prepare(self, tool: AnyTool, entry: ToolEntry, *secrets: str) -> ReadyTool:
        settings = self._settings(tool, entry)
        return ReadyTool(tool, entry.description, entry.policy, settings, [*secrets, *secrets_in(settings)])

    def enable(self, ready: ReadyTool) -> None:
        if (name := ready.tool.name) in self.ready:
            raise InvalidInput(f"Two tools are named {name!r}. Remove one.", code="duplicate_tool")
        self.ready[name] = ready

    def _is_on(self, name: str, entry: ToolEntry) -> bool:
        change = self.overrides.get(name, _UNCHANGED)
        is_on = not change.removed and (entry.enabled if change.enabled is None else change.enabled)
        if not is_on:
            self.switched_off.add(name)
        return is_on

    def _settings(self, tool: AnyTool, entry: ToolEntry) -> BaseModel | None:
        given = entry.settings | self.overrides.get(tool.name, _UNCHANGED).settings
        if (model := tool.settings_model) is None:
            if given:
                raise InvalidInput(
                    f"The tool {tool.name} has no settings. Remove them.", code="invalid_settings"
                )
            return None
        try:
            supplied = _supplied(model, entry.credential, self.credentials) if entry.credential else {}
            return model.model_validate(supplied | given, extra="forbid", by_name=True)
        except ValidationError as error:
            raise InvalidInput(
                str(invalid(f"settings for {tool.name}", error)), code="invalid_settings"
            ) from None

    def _add_from_server(self, reference: str, entry: ToolEntry) -> None:
        label, server = _find_server(reference)
        if entry.credential:
            server = _authorized(server, entry.credential, self.credentials)
        connection = (reference, entry.credential)
        if connection not in self._connected:
            self._connected[connection] = self.stack.enter_context(mcp_tools(label, server))
        offered = self._connected[connection]
        tools = [tool for tool in offered if entry.name in (None, tool.name)]
        if entry.name and not tools:
            names = [tool.name for tool in offered]
            raise unknown_tool(entry.name, names, f"The server {label!r} has: {', '.join(names)}.")
        for tool in tools:
            if self._is_on(tool.name, entry):
                self.enable(self.prepare(tool, entry, *server.secrets))


@contextmanager
def tool_list(
    entries: Sequence[GivenTool],
    credentials: Credentials,
    overrides: Mapping[str, ToolOverride] | None = None,
) -> Iterator[ToolList]:
    """MCP servers stay connected until the block ends."""
    with ExitStack() as stack:
        tools = ToolList(
            stack, credentials, {offered_name(name): one for name, one in (overrides or {}).items()}
        )
        for entry in entries:
            tools.add(entry)
        listed = [*tools.ready, *tools.switched_off]
        if stray := [name for name in tools.overrides if name not in listed]:
            raise unknown_tool(stray[0], listed, "An override must name a tool on the node's list.")
        yield tools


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


def _authorized(server: McpServer, credential: str, credentials: Credentials) -> McpServer:
    """The credential's `apiKey` is a bearer token. It may hold `headers` too, or instead."""
    given = credentials.get(credential)
    headers: dict[Any, Any] = {}
    match given:
        case {"headers": Mapping() as several}:
            headers = dict(several)
        case {"name": str(name), "value": value}:  # n8n's Header Auth.
            headers = {name: value}
    if not headers or (isinstance(given, Mapping) and given.keys() & {"apiKey", "api_key"}):
        headers = {"authorization": f"Bearer {api_key(credential, credentials)}"} | headers
    merged = {str(name).lower(): value for name, value in (server.headers | headers).items()}
    return (
        McpServer.parse(dict(server) | {"headers": merged}, f"credential {credential!r}")
        if server.url
        else server
    )


def _supplied(model: type[BaseModel], wanted: str, credentials: Credentials) -> dict[str, Any]:
    """The settings that a credential supplies. It may serve several tools, so each takes only the fields it knows."""
    if wanted not in credentials:
        raise NotFound(
            f"A tool needs the credential {wanted!r}. Have the host pass it.", code="missing_credential"
        )
    credential = given if isinstance(given := credentials[wanted], Mapping) else {"apiKey": given}
    known = {to_snake(name): name for name in model.model_fields}
    return {known[to_snake(name)]: value for name, value in credential.items() if to_snake(name) in known}


@dataclass(frozen=True)
class ToolAnswer:
    """What the model is told about a call."""

    value: Any
    is_error: bool = False
    returned: bool = True
    """False if `value` is the text of an exception or of a refusal to run."""
    blocked: str | None = None
    """The guard's status, if it kept the call from running."""
    images: Sequence[Image] = ()

    @property
    def text(self) -> str:
        return as_text(self.value)


@dataclass
class _Invocation:
    """Remembers the tool's own exception, to tell it from one of the guard's."""

    ready: ReadyTool
    arguments: Mapping[str, Any]
    execution: Execution
    raised: Exception | None = None
    images: Sequence[Image] = ()

    def __call__(self, claim: Claim | None) -> Any:
        ready = self.ready
        claim = claim or Claim(tool=ready.tool.name, idempotency_key=uuid4().hex)
        try:
            result = ready.tool.run(self.arguments, ready.settings, claim, self.execution)
        except Exception as error:
            self.raised = _without_secrets(error, ready.secrets)
        if self.raised:
            raise self.raised
        if isinstance(result, Illustrated):
            result, self.images = result
        try:
            result = to_json_value(result)
        except InvalidInput:
            result = _printed(result)  # The tool has acted, so an odd return value is no failure.
        return hide_known_secrets(result, ready.secrets) if ready.secrets else result


@dataclass(frozen=True)
class ToolRunner:
    tools: Mapping[str, ReadyTool]
    execution: Execution
    guard: Guard | None
    policies: Callable[[], Mapping[str, ToolPolicy]]
    """The host's policies by tool name, which a run without tools never loads."""

    def __post_init__(self) -> None:
        for name, ready in () if self.guard else self.tools.items():
            if self.needs_approval(ready) and not guarded_as(ready.function):
                raise InvalidInput(
                    f"The tool {name} needs approval, and only the guard can hold it back. Set guard to true.",
                    code="approval_needs_guard",
                )

    def run(self, call: Call, round: int = 0) -> ToolAnswer:
        """A wrong call or a tool's exception is an answer. Only a failure of the guard raises."""
        with tool_call(None, call.name if call.name in self.tools else None, call.arguments, call.id) as span:
            answer = self._answer(call, round)
            if span:
                span.returned(answer.value, answer.is_error)
            return answer

    def _answer(self, call: Call, round: int) -> ToolAnswer:
        try:
            invocation = self._checked(call)
        except InvalidInput as error:
            tool_failed(error)
            return ToolAnswer(str(error), is_error=True, returned=False)
        use = self.guard and self._use(self.guard, invocation, call, round)
        try:
            answer = self._guarded(invocation, use) if use else self._unguarded(invocation)
            return replace(answer, images=invocation.images)
        except Exception as error:
            # On a retried turn the guard raises ToolFailed, as the tool did the first time.
            if error is not invocation.raised and not isinstance(error, ToolFailed):
                raise
            tool_failed(error)
            said = use.told(describe(error), error) if use else describe(error)
            return ToolAnswer(said, is_error=True, returned=False)

    def declared(self, ready: ReadyTool) -> ToolPolicy | None:
        return ready.policy or declared_policy(self.policies(), ready.tool.name) or ready.tool.policy

    def needs_approval(self, ready: ReadyTool) -> bool:
        policy = self._policy(ready)
        return policy.approval and not policy.shadow and policy.kind != "read"

    def _policy(self, ready: ReadyTool) -> ToolPolicy:
        return policy_in_force(self.policies(), ready.tool.name, self.declared(ready))

    def _checked(self, call: Call) -> _Invocation:
        if (ready := self.tools.get(call.name)) is None:
            raise unknown_tool(call.name, self.tools, f"The tools are: {', '.join(self.tools) or 'none'}.")
        if not isinstance(call.arguments, dict):
            raise InvalidInput(f"Invalid arguments for {call.name}: they must be one valid JSON object.")
        return _Invocation(ready, ready.tool.check(call.arguments), self.execution)

    def _use(self, guard: Guard, invocation: _Invocation, call: Call, round: int) -> ToolUse:
        ready = invocation.ready
        return ToolUse(
            guard,
            call.name,
            as_sent=call.arguments,
            arguments=ready.tool.received(invocation.arguments, call.arguments),
            parameters=invocation.arguments.keys(),
            call_id=call.id or None,
            round=round,
            function=ready.function,
            policy=self.declared(ready),
        )

    def _unguarded(self, invocation: _Invocation) -> ToolAnswer:
        result = invocation(None)
        if judge_result(result, self._policy(invocation.ready).failed_when) == "succeeded":
            return ToolAnswer(result)
        return ToolAnswer(hide_keys(result), is_error=True)

    def _guarded(self, invocation: _Invocation, use: ToolUse) -> ToolAnswer:
        outcome = use.run(invocation)
        if outcome.status == "ran":
            failed = use.has_failed(outcome.result)
            return ToolAnswer(use.told(outcome.result) if failed else outcome.result, failed)
        if outcome.status == "repeat":
            return ToolAnswer(outcome.notice, outcome.failed, blocked=outcome.status)
        # Some notices hold what the model needs to go on, such as the result of a probable repeat.
        notice = outcome.notice
        said = notice["message"] if notice.keys() <= {"status", "message", "at"} else as_text(notice)
        return ToolAnswer(said, is_error=True, returned=False, blocked=outcome.status)


def _printed(value: Any) -> str:
    try:
        return str(value)
    except (ValueError, RecursionError):
        return f"<{type(value).__name__}, too large to print>"


def _without_secrets(error: Exception, secrets: Sequence[str]) -> Exception:
    """The guard judges an exception by its class and stores its text, so only the text may change."""
    if (text := hide_quoted_secrets(str(error), secrets)) == str(error):
        return error
    error.args = (text,)
    return error if hide_quoted_secrets(str(error), secrets) == str(error) else RuntimeError(text)
