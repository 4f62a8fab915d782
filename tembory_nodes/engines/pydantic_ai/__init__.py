"""Memory and the guard for agents of Pydantic AI."""

from tembory_nodes.engines.frameworks import NotAnswered, require_library

require_library("pydantic-ai-slim")

from tembory_nodes.engines.pydantic_ai.capability import TemboryCapability

__all__ = ["NotAnswered", "TemboryCapability"]
