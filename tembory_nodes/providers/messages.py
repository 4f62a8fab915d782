"""The public path of the types that a provider's plugin works with."""

from tembory_nodes.messages.types import Call, ChatReply, ChatRequest, Image, Message, ToolSpec

__all__ = ["Call", "ChatReply", "ChatRequest", "Image", "Message", "ToolSpec"]
