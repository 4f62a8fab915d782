"""The server is stopped with SIGSTOP, once, under every entry side by side.

With TEMBORY_TEST_DEFAULT_DEADLINES=1 no timeout is shortened, and the Prefect task joins in, whose server is slow
to start. `-s` shows how long each entry took to fail.
"""

import asyncio
import contextvars
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import httpx
import pytest

from tembory_nodes import Tembory, Turn, run_node
from tests.gateway.serving import every_api, serving
from tests.guarantees.desk import BOOK, POLICIES, Desk
from tests.guarantees.drivers import DRIVERS, GUARD, MEMORY, post
from tests.store.servers import DEBIAN_PROGRAMS, Postgres, program
from tests.support import eventually

IN_FULL = bool(os.environ.get("TEMBORY_TEST_DEFAULT_DEADLINES"))
ENTRIES = {name: driver for name, driver in DRIVERS.items() if IN_FULL or name != "PrefectTask"}
SHORT = {
    "STATEMENT_TIMEOUT_SECONDS": 3,
    "LOCK_TIMEOUT_SECONDS": 3,
    "CONNECT_TIMEOUT_SECONDS": 2,
    "RECONNECT_SECONDS": 1,
    "LEASE_SECONDS": 3,
    "PROXY_TURN_WAIT_SECONDS": 1,
}
DEADLINES = ("_timeout_seconds", "reconnect_seconds", "wait_seconds", "apiTimeout")


@pytest.fixture
def postgres():
    program("initdb", DEBIAN_PROGRAMS)
    with Postgres(DEBIAN_PROGRAMS) as server:
        yield server


@pytest.fixture
def desk(postgres, model, tmp_path, monkeypatch, request):
    if IN_FULL:
        request.getfixturevalue("prefect_server")
    variables = {"URL": postgres.url, "POLICIES": json.dumps(POLICIES)}
    for name, value in (variables | ({} if IN_FULL else SHORT)).items():
        monkeypatch.setenv(f"TEMBORY_{name}", str(value))
    with serving(postgres.url, every_api(model.server)) as gateway:
        yield Desk(model.server.url, str(tmp_path / "effects"), gateway.url, gateway.keys.create("default"))


def plain_calls(desk_for, cli):
    """What is no whole turn. Each can be called again."""
    desk = desk_for("guard")
    direct, remote = Tembory(), Tembory(desk.gateway_url, api_key=desk.gateway_key)

    def wait_a_second(client, name):
        client.conversation(name).open_turn("Hi", wait_seconds=1).release()

    def node(name, conversation, **parameters):
        run_node(name, {"conversationId": conversation, "onError": "stop", **parameters}, [{}])

    def command(*arguments):
        if (done := cli(*arguments, check=False)).returncode:
            raise RuntimeError(done.stdout + done.stderr)

    def api(route, **body):
        post(f"{desk.gateway_url}/api/{route}", body, authorization=f"Bearer {desk.gateway_key}")

    through_gateway = {"temboryApi": {"url": desk.gateway_url, "apiKey": desk.gateway_key}}
    hasty = {"conversationId": "hasty", "apiTimeout": 2000, "onError": "stop"}
    return {
        "read": direct.conversation("read").read,
        "aread": lambda: asyncio.run(direct.conversation("read").aread()),
        "write": lambda: direct.conversation("write").write(Turn(input="Hi")),
        "guard": lambda: direct.conversation("guard").guard.run(
            "book", {}, desk.action("book", BOOK.arguments)
        ),
        "erase": direct.conversation("erased").erase,
        "wait_seconds": partial(wait_a_second, direct, "direct"),
        "wait_seconds, gateway": partial(wait_a_second, remote, "remote"),
        "memory node": partial(node, MEMORY, "memory node"),
        "guard node": partial(node, GUARD, "guard node", tool="book"),
        "apiTimeout": lambda: run_node(MEMORY, hasty, [{}]),
        "apiTimeout, gateway": lambda: run_node(MEMORY, hasty, [{}], credentials=through_gateway),
        "HTTP API": partial(api, "turns", conversation="api", turn={"input": "Hi"}),
        "/health": lambda: httpx.get(
            f"{desk.gateway_url}/health", timeout=90, verify=False
        ).raise_for_status(),
        "conversations list": partial(command, "conversations", "list"),
        "db status": partial(command, "db", "status"),
    }


def outcome_of(call):
    """What the caller was told if the call failed, and when."""
    try:
        call()
    except httpx.HTTPStatusError as error:
        return f"{error.response.status_code} {error.response.text}", time.monotonic()
    except Exception as error:
        return f"{type(error).__name__} {error}", time.monotonic()
    return None, time.monotonic()


def test_every_entry_fails_by_name_runs_no_tool_and_recovers(postgres, desk, model, cli, tmp_path):
    desks, is_frozen, at_the_model = {}, threading.Event(), []

    def desk_for(name):
        (effects := tmp_path / name).touch()
        return desks.setdefault(name, replace(desk, conversation=name, effects_file=str(effects)))

    def book_once_frozen():
        at_the_model.append(True)
        assert is_frozen.wait(180)
        return BOOK

    def turns(when):
        model.plans[when] = [book_once_frozen, "Booked."]
        drivers = {f"{name} {when}": driver for name, driver in ENTRIES.items()}
        return {name: partial(driver(desk_for(name)).answer, when, "m1") for name, driver in drivers.items()}

    def begin(calls):
        in_context = {name: partial(contextvars.copy_context().run, call) for name, call in calls.items()}
        return {name: threads.submit(outcome_of, call) for name, call in in_context.items()}

    under_way, new = turns("midway"), turns("from the start") | plain_calls(desk_for, cli)
    with ThreadPoolExecutor(100) as threads:
        running = {}
        for name, call in under_way.items():  # One by one, since frameworks' imports are not thread-safe.
            running.update(begin({name: call}))
            eventually(lambda: len(at_the_model) == len(running), 120)
        with postgres.frozen():
            frozen_at = time.monotonic()
            is_frozen.set()
            failures = {name: future.result(120) for name, future in (running | begin(new)).items()}
        for name, (said, at) in failures.items():
            print(f"{at - frozen_at:5.1f} s  {name}: {said}")
        assert [
            name for name, (said, _) in failures.items() if not any(map(str(said).count, DEADLINES))
        ] == []
        assert failures["/health"][0].startswith("503")
        assert [name for name, each in desks.items() if each.effects] == []

        again = {name: future.result(180)[0] for name, future in begin(under_way | new).items()}
    assert {name: said for name, said in again.items() if said} == {}
    assert {name: each.effects for name, each in desks.items()} == {name: ["book"] for name in desks}
    for name in (desks.keys() - {"guard"}) | {"write", "api"}:
        statuses = [turn.status for turn in Tembory().conversation(name).turns()]
        assert statuses.count("completed") == 1, name
