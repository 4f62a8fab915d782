"""A real `tembory serve` exports OTLP to a receiver on loopback."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tembory_nodes import Tembory
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.telemetry import export
from tembory_nodes.telemetry.export import exporting
from tembory_nodes.telemetry.spans import is_on
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.gateway.serving import Gateway
from tests.telemetry.collector import collector

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def receiver():
    with collector() as server:
        yield server


@contextmanager
def served(upstream, **variables):
    command = [Path(sys.executable).with_name("tembory"), "serve", "--port", "0", "--upstream", upstream]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as server:
        try:
            yield re.search(r"http://\S+(?=/api)", server.stderr.readline() + server.stderr.readline())[0]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == -signal.SIGTERM


def test_the_client_and_the_proxy_each_give_one_connected_trace_without_text(project, receiver, telemetry):
    keys = Keys(Settings.load())
    key, tools = keys.create(project), [{"type": "function", "function": {"name": "book"}}]
    script = [
        Reply(calls=[Call("book", {"item": "zebra"}), Call("zebra_finder")]),
        Reply("No zebra.", status=400),
    ]
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=support",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",  # So only the flush at the end can deliver them.
    }
    with (
        ScriptedModel(script) as model,
        served(model.url, **variables) as url,
        Gateway(url, keys).http(key) as http,
    ):
        with telemetry.span("host"), Tembory(url, api_key=key).conversation("zebra-1").turn("Zebra?") as turn:
            turn.output = turn.guard.run("book", {"item": "zebra"}, lambda _: "A zebra.").result

        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "pet=zebra"}
        http.headers.update(headers | {"x-tembory-conversation": "zebra-2"})
        body = {"model": "m", "messages": [{"role": "user", "content": "Zebra?"}], "tools": tools}
        said = http.post("/v1/chat/completions?pet=zebra", json=body).json()["choices"][0]["message"]
        results = [
            {"role": "tool", "tool_call_id": one["id"], "content": "Zebra."} for one in said["tool_calls"]
        ]
        body["messages"] += [said, *results]
        assert http.post("/v1/chat/completions", json=body).status_code == 400
        assert http.get("/zebra?pet=zebra").status_code == 404

    assert {post[:2] for post in receiver.posts} == {("/v1/traces", "support"), ("/v1/metrics", "support")}
    sent = [
        ExportTraceServiceRequest.FromString(body) for path, _, body in receiver.posts if path == "/v1/traces"
    ]
    resources = [resource for request in sent for resource in request.resource_spans]
    spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
    assert {
        a.value.string_value for r in resources for a in r.resource.attributes if a.key == "service.name"
    } == {"tembory"}

    clients = [span for span in spans if span.trace_id.hex() != TRACE]
    parents = {span.context.span_id: span.name for span in telemetry.all_ended()}
    assert {int.from_bytes(span.trace_id) for span in clients} == {
        span.context.trace_id for span in telemetry.spans
    }
    assert [(parents[int.from_bytes(span.parent_span_id)], span.name) for span in clients] == [
        ("tembory.wait", "POST /api/store/2/open_turn"),
        ("execute_tool book", "POST /api/store/2/claim"),
        ("execute_tool book", "POST /api/store/2/report"),
        ("tembory.write", "POST /api/store/2/write"),
    ]

    proxied = [span for span in spans if span.trace_id.hex() == TRACE]
    names = {CALLER: "caller"} | {span.span_id.hex(): span.name for span in proxied}
    steps = (
        "tembory.wait",
        "tembory.read",
        "chat m",
        "execute_tool book",
        "execute_tool _OTHER",
        "tembory.report",
    )
    assert {(names[span.parent_span_id.hex()], span.name) for span in proxied} == {
        ("caller", "GET"),
        ("caller", "POST /v1/chat/completions"),
        ("POST /v1/chat/completions", "invoke_agent"),
        *(("invoke_agent", step) for step in steps),
    }
    assert [request.headers["traceparent"] for request in model.requests] == [
        f"00-{TRACE}-{span.span_id.hex()}-01" for span in proxied if span.name == "chat m"
    ]
    assert "baggage" not in model.requests[0].headers

    everything = b"".join(body for *_, body in receiver.posts)
    assert b"gen_ai.client.token.usage" in everything
    assert b"zebra" not in (everything + telemetry.text().encode()).lower()
    assert key.encode() not in everything


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return os.environ


def test_nothing_is_set_up_unless_a_variable_asks_for_it(variables, receiver):
    endpoint, none = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}, {"OTEL_TRACES_EXPORTER": "none"}
    for more in ({}, endpoint | {"OTEL_SDK_DISABLED": "true"}, none | {"OTEL_METRICS_EXPORTER": "none"}):
        variables.pop("OTEL_SDK_DISABLED", None)
        variables |= more
        with exporting():
            assert not is_on()


def test_a_provider_that_is_there_is_left_alone(variables, receiver, telemetry, caplog):
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    with exporting():
        assert ("OTEL_TRACES_EXPORTER" in variables, caplog.messages) == (False, [])


def test_the_end_does_not_wait_for_a_collector_that_hangs(telemetry, monkeypatch):
    asked, may_answer, answered = threading.Event(), threading.Event(), []
    telemetry.force_flush = lambda *_: asked.set() or answered.append(may_answer.wait(60))
    monkeypatch.setattr(export, "FLUSH_SECONDS", 0.01)
    with exporting():
        pass
    assert (asked.wait(60), answered) == (True, [])
    may_answer.set()


def test_an_unknown_propagator_is_named_even_with_no_exporter(variables, monkeypatch):
    variables["OTEL_PROPAGATORS"] = "tracecontext,pigeon"
    monkeypatch.delitem(sys.modules, "opentelemetry.propagate", raising=False)
    with pytest.raises(TemboryError, match=r"pigeon.*Check OTEL_PROPAGATORS"), exporting():
        pass


def test_a_missing_part_is_named(variables, monkeypatch):
    variables["OTEL_TRACES_EXPORTER"] = "pigeon"
    with pytest.raises(TemboryError, match=r"pigeon.*install the exporter"), exporting():
        pass
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk._configuration", None)
    with pytest.raises(TemboryError, match="'gateway' extra"), exporting():
        pass
