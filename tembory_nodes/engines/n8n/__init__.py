"""n8n's expressions and its AI Agent, in Python."""

from tembory_nodes.engines.n8n.evaluation import evaluate
from tembory_nodes.engines.n8n.node import n8n_agent
from tembory_nodes.plugins.subnode import SubNode

__all__ = ["SubNode", "evaluate", "n8n_agent"]
