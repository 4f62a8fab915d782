"""Exports written in a few lines, and a service for their HTTP tools."""

import json
import threading
from urllib.parse import parse_qsl, urlsplit

from tembory_nodes import run_node
from tembory_nodes.engines.n8n import n8n_agent

AI = "@n8n/n8n-nodes-langchain."
PORTS = {
    "lm": "ai_languageModel",
    "memory": "ai_memory",
    "tembory": "ai_memory",
    "outputParser": "ai_outputParser",
}


def node(name, type, version=1, *, on="Agent", index=0, credentials=None, fields=None, **parameters):
    """`on` is the node that it is connected to."""
    named = {kind: {"id": "1", "name": each} for kind, each in (credentials or {}).items()}
    type = type if "." in type else AI + type
    return {"name": name, "type": type, "typeVersion": version, "parameters": parameters, "credentials": named,
            "link": (on, index), **(fields or {})}  # fmt: skip


def model(name="Model", **parameters):
    return node(name, "lmChatOpenAi", 1.2, credentials={"openAiApi": "OpenAI"}, **{"model": "m"} | parameters)


def memory(name="Memory", version=1.3, **parameters):
    return node(name, "memoryBufferWindow", version, **parameters)


def booking(url, name="Book", **parameters):
    body = {"slot": "={{ $fromAI('slot') }}"} | parameters.pop("body", {})
    pairs = {"parameters": [{"name": key, "value": value} for key, value in body.items() if value]}
    sent = {"method": "POST", "url": url, "sendBody": True, "bodyParameters": pairs}
    return node(name, "n8n-nodes-base.httpRequestTool", 4.2, **sent | parameters)


def export(*nodes, version=3.1, id="shop", fields=None, **parameters):
    """An agent named Agent with these nodes, and with a model unless it is among them."""
    if not any(".lm" in each["type"] and each["link"][0] == "Agent" for each in nodes):
        nodes = (model(), *nodes)
    connections = {}
    for each in nodes:
        short, (target, index) = each["type"].rpartition(".")[2], each["link"]
        usual = "ai_tool" if "tool" in short.lower() else "main"
        port = next((port for start, port in PORTS.items() if short.startswith(start)), usual)
        connections[each["name"]] = {port: [[{"node": target, "type": port, "index": index}]]}
    agent = node("Agent", "agent", version, fields=fields, **parameters)
    return {"id": id, "name": "Shop", "nodes": [agent, *nodes], "connections": connections}


def credentials_for(scripted, **others):
    return {"OpenAI": {"apiKey": "sk-only-a-test", "url": scripted.url}, **others}


def run(workflow, scripted, *items, credentials=None, host=None, **options):
    """A text stands for a chat message."""
    items = [
        {"sessionId": "7001", "chatInput": each} if isinstance(each, str) else each
        for each in items or ["Hi"]
    ]
    given = credentials_for(scripted, **credentials or {})
    return run_node(n8n_agent(workflow, "Agent", **options), items=items, credentials=given, **host or {})


def output(*arguments, **options):
    outlets = run(*arguments, **options)
    assert not outlets["error"], outlets["error"]
    return outlets["default"][-1]["json"]["output"]


def error(*arguments, **options):
    return run(*arguments, **options)["error"][0]["json"]["error"]


def told(scripted):
    """The tools' results in the last request, since the last prompt."""
    messages = scripted.requests[-1].messages
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    return [message["content"] for message in messages[start:] if message["role"] == "tool"]


class Service:
    """For `serving`. Gives `replies` in order, and then a booking's reference."""

    def __init__(self, host):
        self.requests, self.headers, self.replies, self.closing = [], [], [], threading.Event()
        self.url = f"http://{host}"

    def handle(self, handler):
        url = urlsplit(handler.path)
        body = json.loads(handler.rfile.read(int(handler.headers.get("content-length", 0))) or "null")
        self.requests.append(
            {"method": handler.command, "path": url.path, "query": dict(parse_qsl(url.query)), "body": body}
        )
        self.headers.append(handler.headers)
        reply = self.replies.pop(0) if self.replies else {"body": {"ref": f"B-{len(self.requests)}"}}
        self.closing.wait(reply.get("delay_ms", 0) / 1000)
        is_text = isinstance(reply["body"], str)
        handler.send_response_only(reply.get("status", 200))
        handler.send_header("content-type", "text/plain" if is_text else "application/json")
        handler.end_headers()
        handler.wfile.write((reply["body"] if is_text else json.dumps(reply["body"])).encode())
