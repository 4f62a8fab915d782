"""The plugin that registers the built-in nodes."""

from typing import Any

from tembory_nodes.nodes.chat.node import AiChat
from tembory_nodes.nodes.guard import ActionGuard
from tembory_nodes.nodes.memory.node import AgentMemory
from tembory_nodes.nodes.webhook import WebhookMessages
from tembory_nodes.plugins.hooks import hookimpl
from tembory_nodes.plugins.node import Node


@hookimpl
def register_nodes() -> list[type[Node[Any]]]:
    return [AgentMemory, ActionGuard, AiChat, WebhookMessages]
