"""The APIs. The rest of the proxy passes their items along, and looks at them only through a Dialect."""

from fastapi import Request

from tembory_nodes.gateway.proxy.dialects.anthropic import Anthropic
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.dialects.chat import Chat
from tembory_nodes.gateway.proxy.dialects.gemini import Gemini
from tembory_nodes.gateway.proxy.dialects.responses import Responses

CHAT, RESPONSES, ANTHROPIC, GEMINI = Chat(), Responses(), Anthropic(), Gemini()
DIALECTS: dict[str, Dialect] = {one.NAME: one for one in (CHAT, RESPONSES, ANTHROPIC, GEMINI)}


def dialect_of(request: Request) -> Dialect:
    """Tells whose client is asking, well enough for an error or a list of models. Three APIs share /v1/models."""
    path, headers = request.scope["path"], request.headers
    if path.startswith("/v1/models"):
        if (
            path.endswith(("Content", ":countTokens"))
            or "x-goog-api-key" in headers
            or "key" in request.query_params
        ):
            return GEMINI
        return ANTHROPIC if "anthropic-version" in headers or "x-api-key" in headers else CHAT
    return GEMINI if path.startswith("/v1beta/") else ANTHROPIC if path.startswith("/v1/messages") else CHAT
