"""Debian's PostgreSQL 15 without pgvector under a plain role, PgBouncer, and the SQL files for operators."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tembory_nodes import Tembory, TemboryError, Turn
from tembory_nodes.store.embedded import EmbeddedServer
from tests.cli.operating import attempt, findings, printed
from tests.store.servers import DEBIAN_PROGRAMS
from tests.support import TopicEmbedder, booking, race, shown, small_talk, sql, tables_holding

SQL = Path(__file__).parents[2] / "sql"
VECTORS = {"embedder": TopicEmbedder(), "embedding_space": "test/topics/1"}


def run_program(folder, name, *arguments):
    done = subprocess.run([folder / name, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def psql(folder, url, file):
    run_program(folder, "psql", url, "--no-psqlrc", "-v", "ON_ERROR_STOP=1", "-f", SQL / file)


def live_a_conversation(url):
    client = Tembory()
    chat = client.conversation("chat", user="ana")
    chat.write(Turn(input="Zorbaz", at=datetime.now(UTC) - timedelta(days=40)))
    with chat.turn("A reparação, ORD-4417", key="m1") as turn:
        turn.output = turn.guard.run("book", {}, lambda claim: "B-7").result
    small_talk(chat, 12)
    chat.facts.set("phone", "0199")
    assert "ORD-4417" in str(chat.search("reparacao"))
    assert "0199" in shown(chat)
    assert chat.guard.run("book", {}, lambda claim: "B-8").result == "B-7"
    client.configure(retention_seconds=30 * 86_400)
    assert "in 1 conversation" in printed("db", "maintain")
    assert (findings(), tables_holding(url, "Zorbaz")) == ({}, [])
    exported = chat.export()
    assert (client.erase_user("ana"), tables_holding(url, "4417")) == (1, [])
    assert client.restore(exported) == 13


def test_all_but_vectors_works_on_postgresql_15_under_a_plain_role(owner):
    assert sql(owner.url, "SELECT rolsuper FROM pg_roles WHERE rolname = current_user") == [(False,)]
    assert "PostgreSQL 15." in printed("db", "status")
    live_a_conversation(owner.url)


def test_without_pgvector_an_embedder_gets_a_clear_error_and_stores_no_turn(owner, monkeypatch):
    with pytest.raises(TemboryError, match=r"test/topics/1 needs pgvector.*Install pgvector on the server"):
        Tembory(**VECTORS).conversation("chat").write(booking())
    assert Tembory().conversation("chat").write(booking()).revision == 1
    monkeypatch.setenv("TEMBORY_EMBEDDER", "fastembed/any")
    monkeypatch.setenv("TEMBORY_EMBEDDING_SPACE", "test/any/1")
    assert "CREATE EXTENSION vector" in findings()["pgvector"]["remedy"]


def test_all_works_through_pgbouncer(pooler, owner):
    live_a_conversation(owner.url)


def test_workers_that_share_two_pooled_connections_migrate_once_and_act_once(pooler):
    def work(number):
        chat = Tembory().conversation("chat")
        status = chat.guard.run("book", {}, lambda claim: "B-7").status
        for repeat in range(8):  # Past the count at which the driver would prepare a statement.
            with chat.turn(f"{number}/{repeat}") as turn:
                turn.output = "Done."
        return status

    assert race(4, work).count("ran") == 1
    assert len({turn.input for turn in Tembory().conversation("chat").turns()}) == 32


@pytest.mark.parametrize("lost", ["the server connection", "the pooler"])
def test_a_connection_lost_between_load_and_save_stores_the_turn_once(postgres, pooler, owner, lost):
    chat = Tembory().conversation("chat")
    with ThreadPoolExecutor(3) as threads:  # Several idle connections die, not one.
        list(threads.map(lambda _: chat.read(), range(12)))
    with chat.turn("Book 09:30", key="m1") as turn:
        if lost == "the pooler":
            pooler.stop()
            pooler.start()
        else:
            theirs = f"FROM pg_stat_activity WHERE usename = '{owner.role}'"
            assert postgres.sql(f"SELECT pg_terminate_backend(pid, 10000) {theirs}")
        turn.output = "Done."
    assert [(turn.input, turn.status) for turn in chat.turns()] == [("Book 09:30", "completed")]


@pytest.mark.parametrize(
    ("setting", "check"),
    [("synchronous_commit = off", "durability"), ("default_transaction_read_only = on", "writes")],
)
def test_the_sql_that_status_suggests_mends_a_setting(postgres, owner, setting, check):
    postgres.sql(f"ALTER DATABASE {owner.database} SET {setting}")
    postgres.sql(re.search("ALTER .*;", findings()[check]["remedy"])[0])
    Tembory().store.database.close()  # A setting takes effect on new connections.
    assert findings().keys() == {"schema"}


def test_the_sql_that_status_suggests_lets_another_role_work(postgres, owner, monkeypatch):
    worker = postgres.url_of(postgres.new_role(), owner.database)
    monkeypatch.setenv("TEMBORY_URL", worker)
    assert "CREATE SCHEMA tembory AUTHORIZATION" in findings()["rights"]["remedy"]
    Tembory(owner.url).conversations()
    sql(owner.url, re.search("GRANT .*;", findings()["rights"]["remedy"])[0])
    live_a_conversation(owner.url)


def test_status_tells_connection_faults_apart_and_shows_no_password(postgres, owner, monkeypatch):
    latin = postgres.new_database(owner.role, "ENCODING 'LATIN1' TEMPLATE template0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url, remedy in {
            owner.url.replace(
                postgres.password, f"{postgres.password}x"
            ): "Correct the user and the password",
            postgres.url_of(owner.role, "absent"): "create the database",
            postgres.url_of(owner.role, "postgres", deaf.getsockname()[1]): "Start the server",
            f"{owner.url}?sslmode=require": "Check sslmode",
            postgres.url_of(owner.role, latin): "ENCODING 'UTF8'",
        }.items():
            monkeypatch.setenv("TEMBORY_URL", url)
            done = attempt("db", "status")
            assert (done.status, remedy in done.output) == (1, True), done.output
            assert postgres.password not in done.output + done.error


def test_a_dump_of_the_schema_restores_memory_and_the_guard(postgres, owner, tmp_path):
    chat = Tembory().conversation("chat")
    chat.write(booking(), key="m1")
    chat.guard.run("mail", {}, lambda claim: "sent")
    url, dump = postgres.url_of(owner.role, postgres.new_database(owner.role)), tmp_path / "tembory.dump"
    run_program(DEBIAN_PROGRAMS, "pg_dump", owner.url, "--schema=tembory", "--format=custom", "-f", dump)
    run_program(DEBIAN_PROGRAMS, "pg_restore", "--no-owner", "--single-transaction", "-d", url, dump)
    copy = Tembory(url).conversation("chat")
    assert shown(copy, "B-7") == shown(chat, "B-7")
    assert copy.write(booking(), key="m1").duplicate
    assert copy.guard.run("mail", {}, lambda claim: "sent again").status == "repeat"


def test_the_maintenance_file_runs_in_psql_without_pgvector(owner):
    Tembory().conversation("idle").write(Turn(input="Zorbaz", at=datetime.now(UTC) - timedelta(days=2)))
    Tembory().configure(retention_seconds=86_400)
    assert "turns" in tables_holding(owner.url, "Zorbaz")
    psql(DEBIAN_PROGRAMS, owner.url, "vector-maintenance.sql")
    assert tables_holding(owner.url, "Zorbaz") == []


@pytest.mark.parametrize("client", ["psql", "psycopg"])
def test_the_vector_files_set_up_recall_and_delete_expired_vectors(empty_database_url, embedded_home, client):
    def feed(file):
        if client == "psql":
            psql(EmbeddedServer(embedded_home).programs / "bin", url, file)
        else:
            sql(url, (SQL / file).read_text())

    url = empty_database_url
    Tembory(url).conversations()
    chat = Tembory(url, auto_migrate=False, **VECTORS).conversation("chat")
    with pytest.raises(TemboryError, match=r"vector-schema\.sql"):
        chat.write(booking())
    feed("vector-schema.sql")
    chat.write(Turn(input="We got a puppy", at=datetime.now(UTC) - timedelta(days=2)))
    chat.write(Turn(input="The invoice came"))
    feed("vector-schema.sql")
    assert "puppy" in str(chat.search("dog")[0])
    Tembory(url).configure(retention_seconds=86_400)
    feed("vector-maintenance.sql")
    assert sql(url, "SELECT revision FROM tembory.vectors") == [(2,)]
