"""The tools that a chat node can name: those of plugins, and those in the host's settings."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from pydantic import BaseModel, Field

from tembory_nodes.chat.tools.mcp_tools import McpServer
from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, ModelError, PluginError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.settings import Configured
from tembory_nodes.contract.values import compact
from tembory_nodes.messages.replies import parse_reply
from tembory_nodes.messages.types import ChatModel, ChatRequest, Message
from tembory_nodes.plugins.registry import registry
from tembory_nodes.plugins.tools import Tool


class AnyTool(Protocol):
    """What the loop needs of a tool, be it a function, an MCP server's or an n8n node. `Tool` explains each part."""

    name: str
    description: str
    policy: ToolPolicy | None

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def settings_model(self) -> type[BaseModel] | None: ...

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]: ...

    def received(self, checked: Mapping[str, Any], sent: Mapping[str, Any]) -> Any: ...

    def run(
        self, checked: Mapping[str, Any], settings: BaseModel | None, claim: Claim, execution: Execution
    ) -> Any: ...


# Building a tool's schema costs more than a call to a local model server.
_cached_tool = lru_cache(maxsize=256)(Tool)
_SUGGEST = (
    "Choose the tools that an agent needs for the user's purpose, the most useful first. "
    'Answer {"tools": [{"name": ..., "reason": ...}]}, with an empty list if none fits. The tools are:\n'
)
_SUGGESTION = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "reason": {"type": "string"}},
    "required": ["name", "reason"],
}
_SUGGESTIONS = {
    "type": "object",
    "properties": {"tools": {"type": "array", "items": _SUGGESTION}},
    "required": ["tools"],
}


class ToolSettings(Configured):
    """Only the host can import code or start a program. A workflow refers to these by name."""

    tool_functions: list[str] = Field(default_factory=list)
    """Functions to offer as tools, each as `package.module:function` or `file.py:function`."""
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)
    """MCP servers by name."""


def catalogue() -> list[Tool]:
    return [tool for _, tool in _offers()]


def find_tool(name: str) -> Tool:
    offers = _offers()
    named = [(source, tool) for source, tool in offers if tool.name == name]
    if len(named) > 1:
        sources = " and ".join(repr(source) for source, _ in named)
        raise PluginError(f"{sources} both offer the tool {name!r}. Remove one.", code="name_conflict")
    if not named:
        sources = "Tools come from plugins and the working folder's tembory.toml. See `tembory tools search`."
        raise unknown_tool(name, [tool.name for _, tool in offers], sources)
    return named[0][1]


def unknown_tool(name: str, known: Iterable[str], otherwise: str) -> InvalidInput:
    close = get_close_matches(name[:64], known, n=1, cutoff=0.5)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return InvalidInput(f"No tool is named {name[:64]!r}. {hint}{otherwise}", code="unknown_tool")


def as_tool(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    try:
        return _cached_tool(given)
    except TypeError:  # It can't be hashed.
        return Tool(given)


def _offers() -> list[tuple[str, Tool]]:
    folder = Path(os.environ.get("TEMBORY_CONFIG", "")).parent
    configured = [(path, import_tool(path, folder)) for path in ToolSettings.load().tool_functions]
    return configured + [(plugin, as_tool(offered)) for plugin, offered in registry().tools()]


def import_tool(reference: str, folder: Path) -> Tool:
    source, _, name = reference.rpartition(":")
    try:
        module = _run_file((folder / source).resolve()) if source.endswith(".py") else import_module(source)
        return as_tool(getattr(module, name))
    except Exception as error:
        raise InvalidInput(
            f"Cannot load the tool {reference!r} ({type(error).__name__}: {error}). "
            "Write package.module:function or file.py:function.",
            code="unknown_tool",
        ) from error


@cache
def _run_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"tembory_tools_{abs(hash(path))}", path)
    if spec is None or spec.loader is None:
        raise ImportError(path)
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def search(tools: Iterable[AnyTool], keywords: str) -> list[AnyTool]:
    """The tools that match any keyword, best first. A match in the name counts double."""
    stems = [word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", keywords.casefold())]

    def score(tool: AnyTool) -> int:
        name, description = tool.name.casefold(), tool.description.casefold()
        return sum(2 * (stem in name) + bool(re.search(rf"\b{stem}", description)) for stem in stems)

    matching = [tool for tool in tools if not stems or score(tool)]
    return sorted(matching, key=lambda tool: (-score(tool), tool.name))


def suggest(tools: Iterable[AnyTool], purpose: str, model: ChatModel) -> list[tuple[AnyTool, str]]:
    """The model's choice, each with its reason. Names that it made up are dropped."""
    by_name = {tool.name: tool for tool in tools}
    if not by_name:
        return []
    listing = compact({name: tool.description for name, tool in by_name.items()})
    messages = [Message("system", _SUGGEST + listing), Message("user", purpose)]
    reply = model.complete(ChatRequest(messages, output_schema=_SUGGESTIONS))
    answer = next(iter(parse_reply(reply.text).json), None)
    chosen = answer.get("tools") if isinstance(answer, Mapping) else answer
    if reply.finish_reason != "stop" or not isinstance(chosen, list):
        raise ModelError(
            "The model gave no list of tools. Try again, or use another preset.", code="bad_reply"
        )
    choices = [choice if isinstance(choice, dict) else {"name": choice} for choice in chosen]
    reasons = {str(choice.get("name")): str(choice.get("reason", "")) for choice in choices}
    return [(by_name[name], reason) for name, reason in reasons.items() if name in by_name]
