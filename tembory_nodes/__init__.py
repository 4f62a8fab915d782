"""Agent memory, an action guard and an AI chat node for workflows, on PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tembory_nodes.channels import detect_conversation_id as detect_conversation_id
    from tembory_nodes.channels import webhook_messages as webhook_messages
    from tembory_nodes.client import Conversation as Conversation
    from tembory_nodes.client import Tembory as Tembory
    from tembory_nodes.contract.actions import Claim as Claim
    from tembory_nodes.contract.actions import ToolPolicy as ToolPolicy
    from tembory_nodes.contract.errors import TemboryError as TemboryError
    from tembory_nodes.contract.errors import ToolFailed as ToolFailed
    from tembory_nodes.contract.execution import Execution as Execution
    from tembory_nodes.contract.turns import ToolCall as ToolCall
    from tembory_nodes.contract.turns import Turn as Turn
    from tembory_nodes.guard.decorator import guarded as guarded
    from tembory_nodes.messages.replies import parse_reply as parse_reply
    from tembory_nodes.nodes.runtime.run import arun_node as arun_node
    from tembory_nodes.nodes.runtime.run import run_node as run_node
    from tembory_nodes.nodes.runtime.stream import astream_node as astream_node
    from tembory_nodes.nodes.runtime.stream import stream_node as stream_node
    from tembory_nodes.plugins.hooks import hookimpl as hookimpl
    from tembory_nodes.plugins.node import Node as Node
    from tembory_nodes.plugins.node import Output as Output
    from tembory_nodes.plugins.node import Step as Step
    from tembory_nodes.plugins.tools import Tool as Tool

# A name is imported on first use, so that the command line starts quickly.
_HOMES = {
    "messages.replies": ["parse_reply"],
    "client": ["Conversation", "Tembory"],
    "contract.actions": ["Claim", "ToolPolicy"],
    "contract.errors": ["TemboryError", "ToolFailed"],
    "contract.execution": ["Execution"],
    "contract.turns": ["ToolCall", "Turn"],
    "guard.decorator": ["guarded"],
    "channels": ["detect_conversation_id", "webhook_messages"],
    "nodes.runtime.run": ["arun_node", "run_node"],
    "nodes.runtime.stream": ["astream_node", "stream_node"],
    "plugins.hooks": ["hookimpl"],
    "plugins.node": ["Node", "Output", "Step"],
    "plugins.tools": ["Tool"],
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
