"""The public path of `ConversationId`."""

from tembory_nodes.channels import ConversationId, detect_conversation_id

__all__ = ["ConversationId", "detect_conversation_id"]
