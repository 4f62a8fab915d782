"""The two APIs. The rest of the proxy passes their items along, and looks at them only through a Dialect."""

from tembory_nodes.gateway.proxy.dialects import chat, responses
from tembory_nodes.gateway.proxy.dialects.base import Dialect

DIALECTS: dict[str, Dialect] = {chat.PATH: chat, responses.PATH: responses}
