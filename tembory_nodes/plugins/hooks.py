"""The hooks that a plugin may implement. The built-in nodes use them like any other plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from tembory_nodes.contract.notices import Notice
    from tembory_nodes.contract.turns import Turn
    from tembory_nodes.plugins.node import Node
    from tembory_nodes.plugins.subnode import SubNode

ENTRY_POINT_GROUP = "tembory_nodes"
PLUGIN_API = 1
"""This rises when a change breaks plugins. A plugin states the version it needs as `TEMBORY_PLUGIN_API`."""

hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)
hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)


@hookspec
def register_nodes() -> Iterable[type[Node[Any]] | Node[Any]] | None:
    """Return the plugin's nodes, as classes or instances."""


@hookspec
def register_tools() -> Iterable[Any] | None:
    """Return the plugin's tools for the chat node, as `Tool` objects or plain functions."""


@hookspec
def register_providers() -> Mapping[str, Callable[..., Any]] | None:
    """Return a factory of chat models for each provider name."""


@hookspec
def register_n8n_nodes() -> Mapping[str, Callable[[SubNode], Any]] | None:
    """Return a function for each type of an n8n agent's sub-node, such as `n8n-nodes-base.gmailTool`.

    A tool's function returns the result, and a model's returns a preset or a chat model. A memory's returns
    the conversation's id, and an output parser's returns a JSON Schema.
    """


@hookspec
def redact_turn(turn: Turn) -> Turn | None:
    """Return the turn as it may be stored, or None to leave it. Each plugin gets the previous one's turn."""


@hookspec
def receive_notice(notice: Notice) -> None:
    """Tell people of a notice. It comes at least once, in a background thread, and again if this raises."""
