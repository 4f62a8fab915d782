"""The APIs. The rest of the proxy passes their items along, and looks at them only through a Dialect."""

from collections.abc import Mapping

from tembory_nodes.gateway.proxy.dialects.anthropic import Anthropic
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.dialects.chat import Chat
from tembory_nodes.gateway.proxy.dialects.gemini import Gemini
from tembory_nodes.gateway.proxy.dialects.responses import Responses

CHAT, RESPONSES, ANTHROPIC, GEMINI = Chat(), Responses(), Anthropic(), Gemini()
DIALECTS: dict[str, Dialect] = {one.NAME: one for one in (CHAT, RESPONSES, ANTHROPIC, GEMINI)}


def dialect_at(path: str, headers: Mapping[str, str]) -> Dialect:
    """Whose client asks, as far as a list of models or an error has to know. Two APIs share /v1/models."""
    if path.startswith("/v1beta/"):
        return GEMINI
    is_anthropics = path.startswith("/v1/messages") or (
        path.startswith("/v1/models") and ("anthropic-version" in headers or "x-api-key" in headers)
    )
    return ANTHROPIC if is_anthropics else CHAT
