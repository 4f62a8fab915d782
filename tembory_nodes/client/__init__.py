"""Tembory and Conversation: store, memory and guard tied together."""

from tembory_nodes.client.conversation import Conversation
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.client.tembory import Tembory

__all__ = ["Conversation", "OpenTurn", "Tembory"]
