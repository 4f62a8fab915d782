"""The memory node."""

from tembory_nodes.nodes.memory.node import AgentMemory

__all__ = ["AgentMemory"]
