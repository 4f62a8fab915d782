"""A database of format 1 migrates whole although the migrating process is killed."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tembory_nodes.store.postgres.migrations import latest_version
from tests.store.stored_format import STORED, TURNS, client
from tests.store.test_index_catch_up import OLD_TURNS, passage_counts
from tests.support import eventually, shown, sql

# The triggers make a migration wait for HOLD while it moves the open turns, and in the middle of a batch of the index.
HOLD = "SELECT pg_advisory_xact_lock(7)"
STOP = f"""
CREATE FUNCTION public.stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE '{HOLD}'; RETURN NULL; END $$"""
AT_OPEN_TURNS = "CREATE TRIGGER stop AFTER DELETE ON tembory.records EXECUTE FUNCTION public.stop()"
AT_TURN_350 = """
CREATE TRIGGER stop AFTER UPDATE ON tembory.conversations FOR EACH ROW
WHEN (to_jsonb(NEW) ->> 'indexed_through' = '350') EXECUTE FUNCTION public.stop()"""
LOCKS = {
    "amid the changes to the tables": "LOCK tembory.api_keys IN ACCESS SHARE MODE",
    "as it records its version": "INSERT INTO tembory.migrations (version) VALUES (2)",
    "as it moves the open turns": HOLD,
}
OPEN = ["graph", "interrupted", "late", "responses", "sdk", "waiting"]
UNINDEXED = """
SELECT count(*) FROM tembory.turns t JOIN tembory.conversations c ON c.id = conversation_id
WHERE t.revision > indexed_through"""
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
SHAPE = """
SELECT table_name || '.' || column_name FROM information_schema.columns WHERE table_schema = 'tembory'
UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'tembory'::regnamespace AND prokind = 'f'
UNION ALL SELECT 'version ' || version FROM tembory.migrations
UNION ALL SELECT records::text FROM tembory.records ORDER BY 1"""


@pytest.fixture
def url(empty_database_url, monkeypatch):
    for name in ("database.sql", "open-turns.sql"):
        sql(empty_database_url, (STORED / "format-1" / name).read_text(encoding="utf-8"))
    sql(empty_database_url, "UPDATE tembory.records SET expires_at = now() + (expires_at - updated_at)")
    sql(empty_database_url, OLD_TURNS)
    sql(empty_database_url, STOP)
    monkeypatch.setenv("TEMBORY_URL", empty_database_url)
    return empty_database_url


def kill_a_migration_that_waits_for(lock, url):
    with psycopg.connect(url) as holder:
        holder.execute(lock)
        blocked = f"SELECT pid {OTHERS} AND {holder.info.backend_pid} = ANY (pg_blocking_pids(pid))"
        with subprocess.Popen([Path(sys.executable).with_name("tembory"), "db", "migrate"]) as migration:
            try:
                [(backend,)] = eventually(lambda: sql(url, blocked), 120)
            finally:
                migration.kill()
        holder.rollback()
    # Its statement runs on in the server until it finds the client gone.
    eventually(lambda: not sql(url, f"SELECT pid {OTHERS} AND pid = {backend}"))


def assert_whole(url):
    assert sql(url, "SELECT max(version), count(*) FROM tembory.migrations") == [(latest_version(),) * 2]
    assert sql(url, "SELECT count(*) FROM tembory.conversations WHERE indexed_through IS NOT NULL") == [(0,)]
    assert passage_counts(url) == [(1400, 1400)]
    assert sql(url, "SELECT kind FROM tembory.records") == []
    drafts = (
        "SELECT name FROM tembory.drafts JOIN tembory.conversations c ON c.id = conversation_id ORDER BY 1"
    )
    assert [name for (name,) in sql(url, drafts)] == OPEN
    with client(url) as tembory:
        chat, old = tembory.conversation("wa:2000051@lid", user="user-1"), tembory.conversation("old")
        assert list(chat.turns()) == TURNS
        assert chat.facts.current() == {"city": "Braga", "language": "Portuguese"}
        assert chat.guard.run("book", {"slot": "09:30"}, pytest.fail).result == {"ref": "B-7"}
        for number in (1, 300, 301, 350, 512, 513, 700):
            assert old.search(f"ORD-{5000 + number}")[0]["turn"] == f"t{number}"
        assert shown(tembory.conversation("new", user="kim"), recall="user").count("allergic") == 1


@pytest.mark.parametrize("moment", LOCKS)
def test_a_killed_migration_changes_nothing_and_the_next_one_is_whole(url, cli, moment):
    sql(url, AT_OPEN_TURNS)
    before = sql(url, SHAPE)

    kill_a_migration_that_waits_for(LOCKS[moment], url)

    assert sql(url, SHAPE) == before
    cli("db", "migrate")
    assert_whole(url)


def test_a_killed_catch_up_of_the_index_keeps_its_batches_and_resumes(url, cli):
    sql(url, AT_TURN_350)

    kill_a_migration_that_waits_for(HOLD, url)

    [(indexed,)] = sql(url, "SELECT indexed_through FROM tembory.conversations WHERE name = 'old'")
    assert indexed in (300, 400)  # The server may finish the batch that it was given.
    assert passage_counts(url) == [(2 * indexed, 2 * indexed)]
    [(left,)] = sql(url, UNINDEXED)
    assert f"Indexed {left} turns" in cli("db", "migrate").stderr
    assert_whole(url)
