"""The AI chat node."""

from tembory_nodes.nodes.chat.node import AiChat

__all__ = ["AiChat"]
