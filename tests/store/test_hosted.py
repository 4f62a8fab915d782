"""PostgreSQL as hosts hand it out: their URLs, their defaults, their place for pgvector, and their failovers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import Tembory, Turn
from tembory_nodes.store.postgres.address import Address
from tests.cli.operating import findings, printed
from tests.gateway.serving import serving
from tests.store.servers import DEBIAN_PROGRAMS, Postgres
from tests.support import TopicEmbedder, eventually, refused, sql

PLACE = "agent:s3cr?et@db.example.com:6543/shop"


@pytest.mark.parametrize(
    ("url", "options"),
    [
        (f"postgres://{PLACE}?pgbouncer=true&connection_limit=1&schema=public", {}),
        (f"postgresql+psycopg://{PLACE}?sslmode=require&supa=base-pooler.x", {"sslmode": "require"}),
        (
            f"postgresql+asyncpg://{PLACE}?ssl=verify-ca&prepared_statement_cache_size=0",
            {"sslmode": "verify-ca"},
        ),
        (f"postgresql://{PLACE}?ssl=true&options=-c%20a%3Db", {"sslmode": "require", "options": "-c a=b"}),
        (f"postgresql://{PLACE}?sslmode=no-verify", {"sslmode": "require"}),
        (f"jdbc:postgresql://{PLACE}?ssl=true&currentSchema=app", {"sslmode": "verify-full"}),
        (f"jdbc:postgresql://{PLACE}?sslmode=require&ssl=true", {"sslmode": "require"}),
        ("jdbc:postgresql://db.example.com:6543/shop?user=agent&password=s3cr%3Fet", {}),
    ],
)
def test_other_libraries_urls_are_read(url, options):
    place = {
        "user": "agent",
        "password": "s3cr?et",
        "host": "db.example.com",
        "port": "6543",
        "dbname": "shop",
    }
    assert Address(url).parts == place | options


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"postgresql://{PLACE}?sslmod=require", "the parameter 'sslmod'"),
        (f"mysql://{PLACE}", "starts with mysql://"),
        ("prisma+postgres://db.example.com/?api_key=s3cr", "starts with prisma+postgres://"),
        (f"psql 'postgresql://{PLACE}'", "around it"),
        (f'DATABASE_URL="postgresql://{PLACE}"', "around it"),
        ("postgresql://agent:a/b?s3cr=t@db.example.com/shop", "percent-encoded"),
        ("postgresql://agent:s3cr@t@db.example.com/shop", "percent-encoded"),
    ],
)
def test_a_url_that_cannot_work_is_refused_for_its_true_cause(url, cause):
    said = str(refused("invalid_url", Tembory, url))
    assert cause in said
    assert "s3cr" not in said


def test_such_a_url_connects(owner):
    url = owner.url.replace("postgresql:", "postgresql+psycopg:") + "?pgbouncer=true&schema=public"
    assert Tembory(url).conversation("chat").write(Turn(input="Hi")).revision == 1


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_turns_never_overlap_whatever_the_default_isolation(postgres, owner, route, level):
    postgres.sql(f"ALTER DATABASE {owner.database} SET default_transaction_isolation = '{level}'")
    chat, together, inside = Tembory().conversation("chat"), threading.Barrier(3), threading.Lock()
    chat.read()
    sql(
        owner.url,
        """CREATE TABLE levels (level text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO levels VALUES (current_setting('transaction_isolation')); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON tembory.turn_leases EXECUTE FUNCTION note();
        CREATE TRIGGER note AFTER INSERT ON tembory.aliases EXECUTE FUNCTION note()""",
    )

    def talk(_):
        for _ in range(3):
            together.wait(60)
            with chat.turn("Hi"):
                assert inside.acquire(blocking=False)
                chat.read()
                inside.release()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(talk, range(3)))
    chat.link("other")
    assert sql(owner.url, "SELECT DISTINCT level FROM levels") == [("read committed",)]
    assert f"default is {level}" in printed("db", "status")


def turn_read_only(postgres, owner, state):
    postgres.sql(f"ALTER DATABASE {owner.database} SET default_transaction_read_only = {state}")


def test_a_read_only_spell_is_named_and_ends_by_itself(postgres, owner):
    with serving(owner.url, reconnect_seconds=0.5) as gateway, gateway.http() as http:
        chat = Tembory(reconnect_seconds=0.5).conversation("chat")
        chat.write(Turn(input="Hi"))
        turn_read_only(postgres, owner, "on")
        postgres.sql(
            f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '{owner.role}'"
        )
        assert "takes no writes" in str(refused("store_unavailable", chat.write, Turn(input="Again")))
        assert http.get("/health").status_code == 503
        assert findings()["writes"]["level"] == "problem"
        turn_read_only(postgres, owner, "off")
        assert chat.write(Turn(input="Again")).revision == 2
        assert http.get("/health").status_code == 200


class Standby(Postgres):
    def __init__(self, primary):
        super().__init__(DEBIAN_PROGRAMS)
        self.primary, self.password = primary, primary.password
        self.url = self.url_of("postgres", "postgres")

    def create(self):
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", self.primary.url]
        assert (
            self._spawn([self.programs / "pg_basebackup", "-D", self.folder / "data", *options]).wait() == 0
        )


def test_a_turn_follows_a_failover_past_the_demoted_primary(postgres):
    with Postgres(DEBIAN_PROGRAMS) as first:
        Tembory(first.url).conversation("chat").read()
        with Standby(first) as second:
            url = first.url_of("postgres", "postgres", f"{first.port},127.0.0.1:{second.port}")
            chat = Tembory(url, reconnect_seconds=60).conversation("chat")
            with chat.turn("Book it", key="m1") as turn:
                turn.guard.run("book", {}, lambda claim: "B-7")
                [(position,)] = first.sql("SELECT pg_current_wal_lsn()::text")
                eventually(lambda: second.sql(f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{position}'"))
                first.stop()
                (first.folder / "data" / "standby.signal").touch()
                first.start()
                second.sql("SELECT pg_promote()")
            assert second.sql("SELECT count(*) FROM tembory.turns") == [(1,)]
            assert chat.guard.run("book", {}, lambda claim: "B-8").result == "B-7"


def test_pgvector_is_found_off_the_search_path(empty_database_url, monkeypatch):
    sql(empty_database_url, 'CREATE SCHEMA "Add-ons 100%"; CREATE EXTENSION vector SCHEMA "Add-ons 100%"')
    monkeypatch.setenv("TEMBORY_URL", empty_database_url)
    chat = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1").conversation("chat")
    chat.write(Turn(input="We got a puppy"))
    chat.write(Turn(input="The invoice came"))
    assert "puppy" in str(chat.search("dog")[0])
    assert 'in the schema "Add-ons 100%"' in printed("db", "status")
