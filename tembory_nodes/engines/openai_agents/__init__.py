"""Memory and the guard for the OpenAI Agents SDK."""

from importlib.util import find_spec

from tembory_nodes.engines.frameworks import missing_library

if find_spec("agents") is None:
    raise missing_library("openai-agents")

from tembory_nodes.engines.openai_agents.session import TemborySession

__all__ = ["TemborySession"]
