"""The public path of `ParsedReply`."""

from tembory_nodes.messages.replies import ParsedReply, parse_reply

__all__ = ["ParsedReply", "parse_reply"]
