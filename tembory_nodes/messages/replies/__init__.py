"""Reads the text of a model's reply: its reasoning, a tool call written into it, and its JSON, XML and code."""

from tembory_nodes.messages.replies.parsing import ParsedReply, parse_reply
from tembory_nodes.messages.replies.thoughts import without_thoughts

__all__ = ["ParsedReply", "parse_reply", "without_thoughts"]
