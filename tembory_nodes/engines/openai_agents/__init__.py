"""Memory and the guard for the OpenAI Agents SDK."""

from tembory_nodes.engines.frameworks import NotAnswered, require_library

require_library("openai-agents")

from tembory_nodes.engines.openai_agents.session import TemborySession

__all__ = ["NotAnswered", "TemborySession"]
