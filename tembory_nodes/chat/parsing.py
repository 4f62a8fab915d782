"""Re-exports `ParsedReply` and `parse_reply` under their public path."""

from tembory_nodes.messages.replies import ParsedReply, parse_reply

__all__ = ["ParsedReply", "parse_reply"]
