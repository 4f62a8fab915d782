"""Agent memory, an action guard and an AI chat node for workflows, on PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tembory_nodes.channels import detect_conversation_id
    from tembory_nodes.client import Conversation, Tembory
    from tembory_nodes.contract.actions import Claim, ToolPolicy
    from tembory_nodes.contract.errors import TemboryError, ToolFailed
    from tembory_nodes.contract.execution import Execution
    from tembory_nodes.contract.turns import ToolCall, Turn
    from tembory_nodes.guard.decorator import guarded
    from tembory_nodes.messages.replies import parse_reply
    from tembory_nodes.nodes.runtime.run import arun_node, run_node
    from tembory_nodes.plugins.hooks import hookimpl
    from tembory_nodes.plugins.node import Node, Output, Step
    from tembory_nodes.plugins.tools import Tool

# A name is imported on first use, so that the command line starts quickly.
_HOMES = {
    "messages.replies": ["parse_reply"],
    "client": ["Conversation", "Tembory"],
    "contract.actions": ["Claim", "ToolPolicy"],
    "contract.errors": ["TemboryError", "ToolFailed"],
    "contract.execution": ["Execution"],
    "contract.turns": ["ToolCall", "Turn"],
    "guard.decorator": ["guarded"],
    "channels": ["detect_conversation_id"],
    "nodes.runtime.run": ["arun_node", "run_node"],
    "plugins.hooks": ["hookimpl"],
    "plugins.node": ["Node", "Output", "Step"],
    "plugins.tools": ["Tool"],
}

__all__ = [
    "Claim",
    "Conversation",
    "Execution",
    "Node",
    "Output",
    "Step",
    "Tembory",
    "TemboryError",
    "Tool",
    "ToolCall",
    "ToolFailed",
    "ToolPolicy",
    "Turn",
    "arun_node",
    "detect_conversation_id",
    "guarded",
    "hookimpl",
    "parse_reply",
    "run_node",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
