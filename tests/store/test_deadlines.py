"""Slow statements, locked rows and silent servers. tests/guarantees freezes the server under every entry."""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from tembory_nodes import Tembory, Turn
from tembory_nodes.background.deadline import within
from tests.gateway.serving import serving
from tests.support import eventually, leases, refused, sql

HASTY = {"statement_timeout_seconds": 0.5, "connect_timeout_seconds": 0.2, "reconnect_seconds": 0}
OURS = "FROM pg_stat_activity WHERE application_name = 'tembory' AND datname = current_database()"


def missed(function, *arguments, **options):
    return refused("store_unavailable", function, *arguments, **options).facts["limit"]


def hasty_chat():
    """With its connection open."""
    client = Tembory(**HASTY)
    client.store.database.migrate()
    return client.conversation("chat")


def delay(url, change, seconds):
    """Makes each such statement slow, as in `delay(url, "INSERT ON tembory.turns", 2)`."""
    sleep = f"BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END"
    sql(url, f"CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS '{sleep}'")
    sql(url, f"CREATE TRIGGER delay AFTER {change} EXECUTE FUNCTION delay()")


@contextmanager
def locked(url, project, name="%"):
    with psycopg.connect(url) as holder:
        rows = "tembory.conversations WHERE project = %s AND name LIKE %s"
        assert holder.execute(f"SELECT FROM {rows} FOR UPDATE", [project, name]).rowcount
        yield


def test_the_server_ends_a_slow_statement_and_its_retry_stores_the_turn_once(route, owner):
    Tembory().conversation("chat").read()
    delay(owner.url, "INSERT ON tembory.turns", 600)
    assert missed(hasty_chat().write, Turn(input="Hi")) == "statement_timeout_seconds"
    sql(
        owner.url, "SET lock_timeout = '30s'; DROP TRIGGER delay ON tembory.turns"
    )  # Nothing holds the table.
    assert Tembory().conversation("chat").write(Turn(input="Hi")).revision == 1


def test_our_settings_reach_no_other_client_of_a_pooler(pooler, owner, postgres):
    chat = Tembory().conversation("chat")
    for _ in range(4):
        chat.write(Turn(input="Hi"))
        chat.export()
    url = postgres.url_of(owner.role, owner.database, pooler.port)
    settings = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')"
    assert [sql(url, settings) for _ in range(4)] == [[("0", "0")]] * 4


@pytest.mark.parametrize("call", ["write", "claim", "open"])
def test_what_a_server_does_after_its_caller_gave_up_is_taken_back(postgres, owner, call):
    chat = Tembory(pool_size=1).conversation("chat")
    calls = {
        "write": lambda: chat.write(Turn(input="Hi")),
        "claim": lambda: chat.guard.claim("book", {}),
        "open": lambda: chat.open_turn("Hi"),
    }
    # Or the frozen server would only be asked to prepare the statement.
    other = Tembory(pool_size=1).conversation("other")
    other.write(Turn(input="Hi"))
    other.guard.claim("book", {})
    other.open_turn("Hi").release()
    before = sql(owner.url, f"SELECT pid {OURS}")
    with postgres.frozen(), within(0.3, "a test"):
        assert missed(calls[call]) == "a test"
    eventually(lambda: not set(before) & set(sql(owner.url, f"SELECT pid {OURS}")))
    assert (len(list(chat.turns())), leases(owner.url, "default")) == (0, 0)
    assert chat.guard.claim("book", {}).status == "claimed"


def test_a_callers_own_pool_gets_the_deadlines_and_keeps_its_settings(postgres, owner):
    with ConnectionPool(owner.url, min_size=1, max_size=1, open=True) as pool:
        chat = Tembory(pool=pool).conversation("chat")
        chat.write(Turn(input="Hi"))
        with pool.connection() as connection:
            assert connection.execute("SHOW lock_timeout").fetchone() == ("0",)
        with postgres.frozen(), within(0.3, "a test"):
            assert missed(chat.read) == "a test"
        assert chat.write(Turn(input="Again")).revision == 2


def test_long_work_outlasts_the_deadlines_also_through_a_gateway(route, owner):
    Tembory().conversation("chat").write(Turn(input="Hi"))
    delay(owner.url, "DELETE ON tembory.conversations", 2)
    with serving(None, statement_timeout_seconds=0.5) as gateway:
        remote = Tembory(
            gateway.url, api_key=gateway.keys.create("default", "operator"), statement_timeout_seconds=0.5
        )
        with within(0.1, "a test"):
            assert remote.conversation("chat").erase()


def test_long_work_fails_once_the_server_is_frozen(postgres, owner):
    chat = hasty_chat()
    with postgres.frozen():
        assert missed(chat.export) == "statement_timeout_seconds"


def test_a_frozen_gateway_fails_by_name():
    with socket.create_server(
        ("127.0.0.1", 0)
    ) as frozen:  # The kernel takes connections, and nobody reads them.
        url = f"http://127.0.0.1:{frozen.getsockname()[1]}"
        chat = Tembory(url, api_key="key", lock_timeout_seconds=0, **HASTY).conversation("chat")
        assert [missed(chat.read), missed(chat.export)] == ["statement_timeout_seconds"] * 2


def test_a_migration_is_waited_for_past_every_deadline(owner):
    chat = Tembory(lock_timeout_seconds=0, statement_timeout_seconds=2).conversation("chat")
    with ThreadPoolExecutor(1) as threads, psycopg.connect(owner.url) as migrating:
        migrating.execute("SELECT pg_advisory_xact_lock(hashtext('tembory migrations'))")
        opening = threads.submit(chat.open_turn, "Hi", wait_seconds=0)
        waited = f"SELECT 1 {OURS} AND wait_event = 'advisory' AND query_start < now() - interval '3.2 s'"
        eventually(lambda: opening.done() or sql(owner.url, waited))
    assert opening.result().finish().revision == 1


def test_tasks_that_queue_for_one_conversation_fail_together(postgres, owner):
    chat = hasty_chat()

    async def answer():
        async with chat.aturn("Hi"):
            pass

    async def crowd():  # One after the other, they would take 400 s.
        return await asyncio.wait_for(
            asyncio.gather(*(answer() for _ in range(200)), return_exceptions=True), 60
        )

    with postgres.frozen():
        assert {error.code for error in asyncio.run(crowd())} == {"store_unavailable"}


@pytest.mark.usefixtures("ordinary_exit")
def test_a_process_exits_while_its_server_is_frozen(postgres, owner):
    script = "from tembory_nodes import *; Tembory().conversation('chat').open_turn('Hi'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as worker:
        worker.stdout.readline()
        with postgres.frozen():
            worker.communicate(b"\n", timeout=60)
    assert worker.returncode == 0


def test_a_locked_conversation_fails_by_name(route, owner):
    chat = Tembory(lock_timeout_seconds=0.3).conversation("chat")
    chat.write(Turn(input="Hi"))
    with locked(owner.url, "default"):
        assert missed(chat.write, Turn(input="Again")) == "lock_timeout_seconds"
        assert missed(chat.guard.claim, "book", {}) == "lock_timeout_seconds"
    assert chat.write(Turn(input="Again")).revision == 2


@pytest.mark.parametrize(
    "stuck", [["chat"] * 12, [f"chat-{n}" for n in range(12)]], ids=["conversation", "project"]
)
def test_locked_rows_hold_up_only_their_own_calls(database_url, project, stuck):
    with serving(database_url, pool_size=3, lock_timeout_seconds=120) as gateway:
        ours, theirs = (
            Tembory(gateway.url, api_key=gateway.keys.create(name), lock_timeout_seconds=120)
            for name in (project, f"{project}-other")
        )
        for name in set(stuck):
            ours.conversation(name).write(Turn(input="Hi"))
        with ThreadPoolExecutor(len(stuck)) as threads, locked(database_url, project):
            writes = [threads.submit(ours.conversation(name).write, Turn(input="Again")) for name in stuck]
            eventually(lambda: sql(database_url, f"SELECT 1 {OURS} AND wait_event_type = 'Lock'"))
            for client in (ours, theirs):
                with client.conversation("free").turn("Book it") as turn:
                    assert turn.guard.run("book", {}, lambda claim: "B-7").status == "ran"
            assert not any(write.done() for write in writes)
        assert len({(write.result().conversation, write.result().revision) for write in writes}) == len(stuck)


def test_a_lease_is_renewed_while_another_renewal_is_stuck(database_url, project):
    client = Tembory(lease_seconds=0.3, pool_size=1)
    lease = "tembory.turn_leases JOIN tembory.conversations ON id = conversation_id WHERE project = %s AND name = %s"
    with (
        client.conversation("stuck").turn("Hi"),
        client.conversation("free").turn("Hi"),
        psycopg.connect(database_url) as holder,
    ):
        holder.execute(f"SELECT FROM {lease} FOR UPDATE OF turn_leases", [project, "stuck"])
        eventually(lambda: sql(database_url, f"SELECT 1 {OURS} AND wait_event_type = 'Lock'"))
        seen = set()
        eventually(
            lambda: (
                seen.update(sql(database_url, f"SELECT lease_until FROM {lease}", project, "free"))
                or len(seen) > 3
            )
        )
