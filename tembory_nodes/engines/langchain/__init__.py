"""Memory and the guard for agents made by LangChain's `create_agent`."""

from tembory_nodes.engines.frameworks import require_library

require_library("langchain")

from tembory_nodes.engines.langchain.middleware import TemboryMiddleware

__all__ = ["TemboryMiddleware"]
