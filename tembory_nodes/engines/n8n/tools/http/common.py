"""What the two HTTP tools do alike."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.engines.n8n.tools.base import NodeCall, ToolType
from tembory_nodes.engines.n8n.tools.http.credentials import authorization, credential_type
from tembory_nodes.engines.n8n.tools.http.request import READING, Request
from tembory_nodes.n8n.expressions import UNDEFINED, resolve
from tembory_nodes.n8n.http_nodes import ANSWER_SETTINGS
from tembory_nodes.n8n.shapes import Object, leaves
from tembory_nodes.n8n.workflow import WorkflowNode

_METHODS = (*READING, "POST", "PUT", "PATCH", "DELETE")
# These headers choose the host at the server, or at a proxy in front of it.
_ROUTING_HEADERS = ("host", "x-forwarded-host", "forwarded")


class HttpTool(ToolType):
    def credentials(self, node: WorkflowNode) -> list[str]:
        return [kind] if (kind := credential_type(node)) else []

    def check_credentials(self, node: WorkflowNode, credentials: Mapping[str, Any]) -> None:
        authorization(node, credentials)

    def lack(self, node: WorkflowNode) -> Lack | None:
        if not node.parameters.get("url"):
            return Lack(node.name, "It has no URL. Give it one in n8n.")
        if credential_type(node) in ("oAuth1Api", "twitterOAuth1Api", "aws", "awsAssumeRole"):
            return not_done_here(node, f"signs its requests ({credential_type(node)})")
        return None


def not_done_here(node: WorkflowNode, what: str) -> Lack:
    return Lack(node.name, f"'{node.name}' {what}, which is not done here.", needs_function=True)


@contextmanager
def before_sending() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise ToolFailed(f"{error} Nothing was sent.", cause=error.code) from None


def method_of(value: Any) -> str:
    if (method := str(value).strip().upper()) not in _METHODS:
        raise InvalidInput(f"The method must be one of {', '.join(_METHODS)}.")
    return method


def as_object(value: Any, what: str) -> Object:
    if not isinstance(value, dict):
        raise InvalidInput(f"The {what} must be a JSON object.")
    return dict(value)


def answer_settings(call: NodeCall) -> Object:
    parameters = call.node.parameters
    names = ("optimizeResponse", *ANSWER_SETTINGS) if parameters.get("optimizeResponse") else ()
    return dict(resolve({name: parameters[name] for name in names if name in parameters}, call.scope))


def settle_headers(request: Request, call: NodeCall, written: Any) -> None:
    """Lower-case the header names, refuse routing headers that the model chose, and add the idempotency key.

    `written` holds the node's header parameters, which show which names the author wrote.
    """
    texts = [text for _, text in leaves(written) if isinstance(text, str)]

    def is_authored(name: str) -> bool:
        pattern = re.compile(rf"""^=?{name}$|[{{,]\s*["']?{name}["']?\s*:""", re.IGNORECASE)
        return any(map(pattern.search, texts))

    request.headers = {name.strip().lower(): value for name, value in request.headers.items()}
    for name in _ROUTING_HEADERS:
        if name in request.headers and not is_authored(name):
            raise InvalidInput(f"Only the tool's author can set the header {name}. Leave it out.")
    has_own_key = request.headers.get("idempotency-key") not in (None, UNDEFINED, "")
    if request.method not in READING and not (has_own_key and is_authored("idempotency-key")):
        request.headers["idempotency-key"] = call.idempotency_key
