"""Checks, before anything runs, the presets and tools that a chat node names."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.chat.tools.catalogue import find_tool
from tembory_nodes.n8n.expressions import is_expression
from tembory_nodes.providers.presets import find_preset


def check_names(parameters: Mapping[str, Any]) -> None:
    """Raises if this host lacks one. What an expression gives, or may override, is left to the run."""
    if _is_name(preset := parameters.get("preset")):
        find_preset(preset)
    tools = parameters.get("tools")
    for entry in tools if isinstance(tools, list) and not parameters.get("toolOverrides") else ():
        is_listed = isinstance(entry, dict) and entry.get("enabled", True) is True and not entry.get("mcp")
        if _is_name(name := entry.get("name") if is_listed else entry):
            find_tool(name)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and not is_expression(value)
