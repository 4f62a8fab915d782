"""The processes that benchmarks talk to: a scripted model, a gateway, and a relay that delays the database."""

import json
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from psycopg.conninfo import conninfo_to_dict
from workload import Exchange

from tembory_nodes.testing import Call, Reply, Request, ScriptedModel

_SUMMARY = Exchange.make("summary").answer
_processes = multiprocessing.get_context("spawn")


@contextmanager
def _in_a_process(serve: Callable[..., None], *arguments: Any) -> Iterator[Any]:
    """`serve` sends its address through the pipe, and then waits on the pipe until it is ended."""
    ours, theirs = _processes.Pipe()
    process = _processes.Process(target=serve, args=(theirs, *arguments), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()


def _reply(request: Request) -> Reply:
    """Writes summaries, books what it is asked to book, and answers anything else. The slow model takes 1 s."""
    last = request.messages[-1]
    if "response_format" in request.body:
        events = [event["id"] for event in json.loads(last["content"])["events"]]
        return Reply(json.dumps({"summary": _SUMMARY, "acknowledged": events}))
    seconds = 1 if request.body["model"] == "slow" else 0
    if last["role"] == "user" and last["content"].startswith("Book "):
        return Reply(calls=[Call("book", {"slot": last["content"].split()[1]})], delay_seconds=seconds)
    exchange = Exchange.make(last["content"])
    return Reply(f"{exchange.result[:440]}. {exchange.answer} {exchange.result[440:]}", delay_seconds=seconds)


def _serve_model(pipe: Connection) -> None:
    def reply(request: Request) -> Reply:
        model.requests.clear()  # They would pile up.
        return _reply(request)

    with ScriptedModel(reply) as model:
        pipe.send(model.url)
        pipe.recv()


def scripted_model() -> Any:
    """A context manager that gives the model's base URL."""
    return _in_a_process(_serve_model)


class Gateway(NamedTuple):
    url: str
    key: str


@contextmanager
def gateway(
    database_url: str, model_url: str, *options: str, python: str = sys.executable
) -> Iterator[Gateway]:
    """`python` may belong to an environment that has another version of the product."""
    tembory = Path(python).with_name("tembory")
    environment = os.environ | {"TEMBORY_URL": database_url, "TEMBORY_MAX_REQUESTS_PER_MINUTE": "1000000"}
    key = subprocess.check_output(
        [tembory, "keys", "create"], env=environment, text=True, stderr=subprocess.DEVNULL
    )
    command = [tembory, "serve", "--port", "0", "--upstream", model_url, *options]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = "".join(takewhile(lambda line: not line.startswith("Proxy"), process.stderr or ()))
            url = re.search(r"http://\S+(?=/api)", said) or sys.exit(said)
            # A full pipe would stop the gateway, and its log says why a run failed.
            Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield Gateway(url[0], key.strip())
        finally:
            process.terminate()


# A client's greeting names its database. A request for TLS and its refusal may come first, and are shorter than this.
_LEAST_GREETING_BYTES = 16


class Relay(NamedTuple):
    port: int
    round_trips: Any
    """A shared counter of how often a client has sent something after hearing from the server."""
    counted_database: Any
    """Only this one's clients count, or the background clean-up of all the others would too."""
    delay_seconds: Any
    """Shared too, so that the delay can be left out while conversations are filled."""

    def in_front_of(self, url: str) -> str:
        parts = conninfo_to_dict(url)
        return f"postgresql://{parts['user']}@127.0.0.1:{self.port}/{parts['dbname']}?sslmode=disable"


@contextmanager
def relay(server_url: str) -> Iterator[Relay]:
    """Passes TCP connections on to the embedded server's socket, and delays each direction."""
    parts = conninfo_to_dict(server_url)
    shared = Relay(0, _processes.RawValue("q", 0), _processes.RawArray("c", 64), _processes.RawValue("d", 0))
    path = f"{parts['host']}/.s.PGSQL.{parts.get('port', 5432)}"
    with _in_a_process(_serve_relay, path, shared) as port:
        yield shared._replace(port=port)


def _serve_relay(pipe: Connection, path: str, shared: Relay) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pipe.send(listener.getsockname()[1])
        while True:
            _RelayedConnection(listener.accept()[0], path, shared)


class _RelayedConnection:
    def __init__(self, client: socket.socket, path: str, shared: Relay) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = socket.socket(socket.AF_UNIX)
        server.connect(path)
        self._shared, self._greeting = shared, b""
        self._client, self._last_sender = client, server
        for source, target in ((client, server), (server, client)):
            on_the_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
            Thread(target=self._receive, args=(source, on_the_way), daemon=True).start()
            Thread(target=self._deliver, args=(on_the_way, target), daemon=True).start()

    def _receive(self, source: socket.socket, on_the_way: SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(2**18):
                if len(self._greeting) < _LEAST_GREETING_BYTES:
                    self._greeting += data
                is_counted = self._shared.counted_database.value + b"\0" in self._greeting
                if is_counted and source is self._client and self._last_sender is not source:
                    self._shared.round_trips.value += 1
                self._last_sender = source
                on_the_way.put((time.monotonic() + self._shared.delay_seconds.value, data))
        on_the_way.put((0, b""))

    def _deliver(self, on_the_way: SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
        with suppress(OSError):
            for due, data in iter(on_the_way.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
