"""What the gateway's requests leave in spans and metrics."""

import json
import socket
import threading
from urllib.parse import urlsplit

import pytest
from opentelemetry import baggage, context, propagate

from tembory_nodes.gateway import app
from tembory_nodes.providers.presets import Preset
from tembory_nodes.telemetry.metrics import TURN_TOKENS
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.gateway.serving import serving
from tests.support import eventually

CHAT = "/v1/chat/completions"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
TURNS = ("tembory.turn.duration", "tembory.turn.outcome")


@pytest.fixture
def proxy(database_url, project, telemetry, monkeypatch):
    """A client of a gateway whose host, like an instrumentation, traces the requests that bring baggage."""
    script, server_for = [], app.server_for

    def hosted(inner):
        async def host(scope, receive, send):
            headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
            if "baggage" not in headers:
                return await inner(scope, receive, send)
            query = scope["query_string"].decode()
            urls = dict.fromkeys(("url.full", "http.url", "http.target"), f"{scope['path']}?{query}")
            token = context.attach(propagate.extract(headers))
            with telemetry.span("host", attributes={"url.query": query, **urls}):
                await inner(scope, receive, send)
            context.detach(token)

        return server_for(host)

    monkeypatch.setattr("tests.gateway.serving.server_for", hosted)
    with (
        ScriptedModel(lambda _: script.pop(0)()) as model,
        serving(database_url, Preset.parse(model.preset())) as gateway,
        gateway.http(key := gateway.keys.create(project)) as http,
    ):
        http.headers["x-tembory-conversation"] = "c"
        yield http, script, key


def test_a_hosts_span_loses_the_query_and_no_call_sees_the_clients_baggage(proxy, telemetry):
    (http, script, key), seen = proxy, []
    script.append(lambda: "Hello")
    started = telemetry.on_start
    telemetry.on_start = lambda span, **_: started(span) or seen.append((span.name, dict(baggage.get_all())))
    http.post(f"{CHAT}?key={key}&q=zebra", json=ASKED, headers={"baggage": "pet=zebra"}).raise_for_status()

    assert telemetry.values("host", "url.full") == [CHAT]
    assert key not in telemetry.text()
    assert "zebra" not in telemetry.text()
    assert (dict(seen)["host"], dict(seen)["chat m"]) == ({"pet": "zebra"}, {})


def test_a_failed_tool_a_turn_of_two_requests_and_its_redelivery_each_count_once(proxy, telemetry):
    http, script, _ = proxy
    script += [lambda: Call("book", {}), lambda: "Sorry."]
    http.headers["x-tembory-message"] = "1"
    asked = ASKED | {"tools": [{"type": "function", "function": {"name": "book"}}]}
    said = http.post(CHAT, json=asked).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": '{"success": false}'}
    last = asked | {"messages": [*ASKED["messages"], said, result]}
    for body in (last, last, asked):
        assert http.post(CHAT, json=body).json()["choices"][0]["message"]["content"] == "Sorry."

    assert telemetry.values("invoke_agent", TURNS[1]) == [
        "handed_over",
        "completed",
        "duplicate",
        "duplicate",
    ]
    assert telemetry.values("invoke_agent", "error.type") == [None] * 4
    assert telemetry.counts(*TURNS) == {"completed": 1, "duplicate": 2}
    assert telemetry.totals("tembory.tool.outcomes", "tembory.tool.outcome") == {"failed": 1}


def test_a_request_whose_client_left_is_an_error(proxy, telemetry):
    (http, script, key), asked, may_answer = proxy, threading.Event(), threading.Event()
    script.append(lambda: asked.set() or (may_answer.wait(60) and Reply("Hello")))
    body, address = json.dumps(ASKED), urlsplit(str(http.base_url))
    head = f"POST {CHAT} HTTP/1.1\r\nhost: {address.netloc}\r\nauthorization: Bearer {key}\r\n"
    head += f"x-tembory-conversation: c\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n"
    with socket.create_connection((address.hostname, address.port)) as client:
        client.sendall(f"{head}\r\n{body}".encode())
        assert asked.wait(60)
    try:
        eventually(
            lambda: telemetry.counts("http.server.request.duration", "error.type")["client_disconnected"]
        )
    finally:
        may_answer.set()


def test_the_tokens_of_a_turn_that_is_finished_over_http_reach_its_span_and_the_metric(proxy, telemetry):
    http, *_ = proxy
    ticket = http.post("/api/turns/open", json={"conversation": "c", "input": "Hi"}).json()["ticket"]
    tokens = [{"model": "m", "input": 7, "output": 2}]
    for _ in range(2):
        http.post("/api/turns/finish", json={"ticket": ticket, "tokens": tokens}).raise_for_status()
    spans = telemetry.named("invoke_agent")
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 7
    assert sum(point.value for point in telemetry.points(TURN_TOKENS.name)) == 9
