"""Memory and the guard for agents made by LangChain's `create_agent`."""

from importlib.util import find_spec

from tembory_nodes.engines.frameworks import missing_library

if find_spec("langchain") is None:
    raise missing_library("langchain")

from tembory_nodes.engines.langchain.middleware import TemboryMiddleware

__all__ = ["TemboryMiddleware"]
