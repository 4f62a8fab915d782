"""`tembory serve --workers 2`, as real processes. Most tests share one gateway, since a start takes seconds."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.gateway.serving import Gateway, signed_in
from tests.support import eventually
from tests.telemetry.collector import collector

RATE = 6
CHAT = "/v1/chat/completions"


class Workers(Gateway):
    def __init__(self, process, keys):
        self.process = process
        self.said = "".join(process.stderr.readline() for _ in range(5))
        super().__init__(re.search(r"http://\S+(?=/api)", self.said)[0], keys)

    def workers(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        return found

    @contextmanager
    def clients(self, key=None):
        """Gives a client for each worker. Each connects while the other worker is frozen, and stays connected."""
        eventually(lambda: len(self.workers()) == 2)
        with ExitStack() as stack:
            clients = []
            for other in self.workers():
                clients.append(http := stack.enter_context(self.http(key)))
                other.suspend()
                try:
                    eventually(lambda other=other: other.status() == psutil.STATUS_STOPPED)
                    http.get("/health").raise_for_status()
                finally:
                    other.resume()
            yield clients

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(self.url).port)) == 0


@contextmanager
def served(database_url, upstream, **variables):
    tembory = Path(sys.executable).with_name("tembory")
    command = [tembory, "serve", "--port", "0", "--workers", "2", "--upstream", upstream]
    environment = os.environ | {"TEMBORY_URL": database_url} | variables
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        try:
            yield Workers(process, Keys(Settings.load(url=database_url)))
        finally:
            process.terminate()
        # The workers share this pipe, so it ends only when all of them have.
        assert "Traceback" not in process.stderr.read()


def books(request):
    return Reply("Booked.") if request.messages[-1]["role"] == "tool" else Reply(calls=[Call("book")])


@pytest.fixture(scope="module")
def two(database_url, tmp_path_factory):
    """Its settings file is broken once it has started, which neither a new project nor a new worker may notice."""
    config = tmp_path_factory.mktemp("workers") / "tembory.toml"
    config.write_text(f"max_requests_per_minute = {RATE}")
    with (
        ScriptedModel(books) as model,
        served(database_url, model.url, TEMBORY_CONFIG=str(config)) as gateway,
    ):
        config.write_text("[typo")
        yield gateway
        gateway.process.kill()  # The block can end only if the workers then stop by themselves.
    assert not gateway.is_listening()


def asking(text):
    return {"messages": [{"role": "user", "content": text}], "metadata": {"conversation": "test-chat"}}


def test_the_workers_are_announced(two):
    assert re.search(r"Workers +2, each with up to 10 database connections\n", two.said)


def test_the_workers_count_a_keys_requests_together(two, project):
    with two.clients(two.keys.create(project)) as clients:
        statuses = [clients[number % 2].get("/api/actions").status_code for number in range(RATE + 2)]
    assert statuses == [200] * RATE + [429] * 2


def test_a_revoked_key_is_refused_by_every_worker(two, project):
    with two.clients(key := two.keys.create(project)) as clients:
        assert [http.get("/api/actions").status_code for http in clients] == [200, 200]
        two.keys.revoke(key)
        assert [http.get("/api/actions").status_code for http in clients] == [401, 401]


def test_a_session_and_its_forms_hold_on_every_worker(two, project):
    with two.clients() as (first, second):
        token = signed_in(first, two.keys.create(project, "operator"))
        second.cookies = first.cookies
        assert second.post("/inspector/sign-out", data={"token": "wrong"}).status_code == 403
        assert second.post("/inspector/sign-out", data={"token": token}).status_code == 303
        assert first.get("/inspector/conversations").status_code == 401


def test_one_worker_finishes_the_turn_that_another_began(two, project, chat):
    body = asking("Book it")
    with two.clients(two.keys.create(project)) as (first, second):
        said = first.post(CHAT, json=body).json()["choices"][0]["message"]
        body["messages"] += [
            said,
            {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "B-7"},
        ]
        replies = [http.post(CHAT, json=body).json() for http in (second, first)]
    assert replies[0] == replies[1]
    assert [(turn.output, turn.tools[0].result) for turn in chat.turns()] == [("Booked.", "B-7")]


def test_a_killed_worker_is_replaced(two, project):
    eventually(two.workers)
    (killed := two.workers()[0]).kill()
    eventually(lambda: killed not in two.workers())
    with two.clients(two.keys.create(project)) as clients:
        assert [http.get("/api/actions").status_code for http in clients] == [200, 200]


@pytest.mark.parametrize("way", ["SIGTERM", "Ctrl+C"])
def test_a_stop_finishes_the_requests_under_way_and_exports_their_spans(database_url, project, chat, way):
    asked, may_answer = threading.Event(), threading.Event()

    def slowly(request):
        asked.set()
        may_answer.wait(60)
        return Reply("Hello.")

    with collector() as receiver, ScriptedModel(slowly) as model, ThreadPoolExecutor(1) as pool:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        with (
            served(database_url, model.url, **variables) as gateway,
            gateway.clients(gateway.keys.create(project)) as (first, second),
        ):
            second.get("/api/actions").raise_for_status()
            reply = pool.submit(first.post, CHAT, json=asking("Hi"))
            assert asked.wait(60)
            if way == "SIGTERM":
                gateway.process.terminate()
            else:
                os.killpg(gateway.process.pid, signal.SIGINT)
            eventually(lambda: not gateway.is_listening())
            may_answer.set()
            assert reply.result().status_code == 200
            assert gateway.process.wait(60) == 0

    assert [turn.output for turn in chat.turns()] == ["Hello."]
    sent = [
        ExportTraceServiceRequest.FromString(body) for path, _, body in receiver.posts if "traces" in path
    ]
    attributes = [one for each in sent for spans in each.resource_spans for one in spans.resource.attributes]
    assert len({one.value.string_value for one in attributes if one.key == "service.instance.id"}) == 2
