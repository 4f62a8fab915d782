"""The execution-frame adapter: an n8n agent's tool calls for one run and one item."""

from tembory_nodes.n8n.frames.adapter import Frame, read_frame

__all__ = ["Frame", "read_frame"]
