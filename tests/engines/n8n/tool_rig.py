"""A shop's API on loopback, and a way to call one tool node against it."""

import gzip
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from tembory_nodes.engines.n8n.tools.base import NodeCall
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.expressions import Scope, Upstream
from tembory_nodes.n8n.workflow import WorkflowNode
from tests.support import http_server

ITEM = {"chatInput": "Hello", "sessionId": "chat-1", "tags": ["a", "b"], "nothing": None}
STAND_IN = "127.0.0.1:9"
"""What a recorded node has in place of the server's address."""
OWN_HEADERS = ("host", "connection", "content-length", "accept-encoding", "user-agent")


class Api:
    """Each reply is used once. It has a `status`, `headers` and `json` or `text`, or is a function of the handler."""

    def __init__(self, host):
        self.host, self.url = host, f"http://{host}"
        self.closing = threading.Event()
        self.expect()

    def expect(self, *replies):
        self.replies, self.requests = list(replies), []

    def handle(self, handler):
        body = handler.rfile.read(int(handler.headers.get("content-length", 0))).decode()
        headers = {name.lower(): "\n".join(handler.headers.get_all(name)) for name in handler.headers}
        if boundary := re.search("boundary=(.+)", headers.get("content-type", "")):
            body, headers["content-type"] = body.replace(boundary[1], "BOUNDARY"), "multipart/form-data"
        self.requests.append({"line": f"{handler.command} {handler.path}", "headers": headers, "body": body})
        reply = self.replies.pop(0) if self.replies else {"json": {"ok": True}}
        if callable(reply):
            return reply(handler)
        content = (
            reply.get("bytes")
            or (json.dumps(reply["json"]) if "json" in reply else reply.get("text", "")).encode()
        )
        headers = {
            "content-type": "application/json" if "json" in reply else "text/plain",
            **reply.get("headers", {}),
        }
        content = gzip.compress(content) if reply.get("gzip") else content
        headers |= {"content-length": len(content), "connection": "close"}
        handler.send_response_only(reply.get("status", 200))
        for name, value in (headers | ({"content-encoding": "gzip"} if reply.get("gzip") else {})).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(b"" if handler.command == "HEAD" else content)

    def seen(self):
        """The requests without the headers that say nothing about the node."""
        return [
            {**request, "headers": {n: v for n, v in request["headers"].items() if n not in OWN_HEADERS}}
            for request in self.requests
        ]

    def aimed(self, value):
        return json.loads(json.dumps(value).replace(STAND_IN, self.host))


@contextmanager
def serving(kind=Api):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            with suppress(OSError):
                api.handle(self)

        do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    with http_server(Handler) as server:
        api = kind(f"127.0.0.1:{server.server_port}")
        try:
            yield api
        finally:
            api.closing.set()


def tool_node(kind="httpRequestTool", version=4.3, name="Tool", **parameters):
    package = (
        "n8n-nodes-base" if kind.endswith("Tool") and kind != "agentTool" else "@n8n/n8n-nodes-langchain"
    )
    return WorkflowNode(
        {"name": name, "type": f"{package}.{kind}", "typeVersion": version, "parameters": parameters}
    )


def call(node, arguments=None, credentials=None, allowed_hosts=None):
    arguments = arguments or {}
    scope = Scope(
        [{"json": ITEM}], nodes=Upstream({"Item": [{"json": ITEM}]}), like_n8n=True, from_ai=arguments
    )
    return TOOL_TYPES[node.type].run(
        NodeCall(node, arguments, scope, credentials or {}, "key-1", allowed_hosts)
    )
