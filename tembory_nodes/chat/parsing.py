"""The public path of `ParsedReply`."""

from tembory_nodes.messages.replies.parsing import ParsedReply, parse_reply

__all__ = ["ParsedReply", "parse_reply"]
