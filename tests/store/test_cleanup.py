"""What has expired goes in small steps, without being asked, and no listing shows it meanwhile."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tembory_nodes import Tembory, ToolPolicy, Turn
from tembory_nodes.contract.files import shipped
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.postgres import cleanup
from tests.support import eventually, race, sql, tables_holding

WORD = "zqxmarkzq"
LONG_AGO = datetime.now(UTC) - timedelta(days=9)


@pytest.fixture
def url(empty_database_url):
    return empty_database_url


@pytest.fixture
def client(url):
    client = Tembory(url)
    client.configure(retention_seconds=86_400)
    return client


def old_conversation(client, name, count=1):
    turns = {f"m{number}": Turn(input=WORD, at=LONG_AGO) for number in range(count)}
    client.restore(Archive.of(name, turns).to_json())
    return client.conversation(name)


def test_a_running_client_cleans_up_by_itself(url, monkeypatch):
    monkeypatch.setattr(cleanup, "PAUSE_SECONDS", 0.05)
    client = Tembory(url, "other")
    client.conversation(f"chat-{WORD}").write(Turn(input=WORD, at=LONG_AGO))
    client.store.put_record("note", "key", WORD, 0.001)
    client.configure(retention_seconds=86_400)
    eventually(lambda: not tables_holding(url, WORD))


def test_steps_are_small_and_pass_over_what_is_locked(client, url):
    old_conversation(client, "locked")
    old_conversation(client, "long", 250)
    count = "SELECT count(*) FROM tembory.turns"
    with psycopg.connect(url) as writer:
        writer.execute("SELECT FROM tembory.conversations WHERE name = 'locked' FOR NO KEY UPDATE")
        assert [sql(url, count)[0][0] for _ in cleanup.steps(client.store.database)] == [151, 51, 1]
    assert sql(url, shipped("sql").joinpath("vector-maintenance.sql").read_text()) == [(1,)]
    assert tables_holding(url, WORD) == []


def test_processes_share_the_work(client, url):
    for number in range(30):
        old_conversation(client, f"chat-{number}")
    assert sum(race(3, lambda _: client.store.maintain())) == 30
    assert sql(url, "SELECT count(*) FROM tembory.conversations") == [(0,)]


def test_an_emptied_conversation_loses_its_ids_unless_the_guard_or_a_fact_needs_them(client, url):
    emptied, acted, known = (client.conversation(name) for name in (f"chat-{WORD}", "acted", "known"))
    acted.guard.report(acted.guard.claim("pay", {"note": WORD}, at=LONG_AGO).claim, WORD, at=LONG_AGO)
    known.facts.set("plan", "gold")
    emptied.link(f"alias-{WORD}")
    for chat in (emptied, acted, known):
        chat.write(Turn(input=WORD, at=LONG_AGO, user=WORD if chat is emptied else None), key="m1")
    assert client.store.maintain() == 3

    assert tables_holding(url, WORD) == []
    assert {info.id for info in client.conversations()} == {"acted", "known"}
    assert acted.guard.claim("pay", {"note": WORD}, policy=ToolPolicy(window_seconds=None)).status == "repeat"
    with emptied.turn("Delivered again", key="m1") as turn:
        assert turn.duplicate
    assert emptied.write(Turn(input="Back with a puppy")).revision == 2
    assert emptied.search("puppy")[0]["turn"] == "t2"


def test_leftovers_go_and_a_lapsed_approval_is_settled_and_then_expires(client, url):
    chat = client.conversation("chat")
    chat.guard.claim("refund", {"note": WORD}, policy=ToolPolicy(approval=True))
    client.conversation(f"dead-{WORD}").open_turn(WORD)
    client.conversation("erased").erase()
    Tembory(url, f"scratch-{WORD}").conversation("chat").write(Turn(input=WORD))
    for change in (
        f"actions SET lapses_at = %s, held = '\"{WORD}\"'",
        "turn_leases SET lease_until = %s",
        "fences SET until = %s",
        "conversations SET oldest_at = %s WHERE name LIKE 'dead-%%'",
        "projects SET scratch_until = %s WHERE name <> 'default'",
    ):
        sql(url, f"UPDATE tembory.{change}", LONG_AGO)
    client.store.maintain()
    assert tables_holding(url, WORD) == sql(url, "SELECT 1 FROM tembory.fences WHERE until < now()") == []


def test_a_listing_sweeps_nothing_and_shows_nothing_that_has_expired(client, url):
    old_conversation(client, "gone")
    mixed = client.conversation("mixed")
    mixed.write(Turn(input="Hello"))
    mixed.write(Turn(input=WORD, at=LONG_AGO))
    acted = client.conversation("acted")
    acted.guard.report(acted.guard.claim("pay", {"note": WORD}, at=LONG_AGO).claim, WORD, at=LONG_AGO)

    assert [(info.id, info.turns) for info in client.conversations()] == [("mixed", 1), ("acted", 0)]
    assert (client.search(WORD), [action.expired for action in client.actions()]) == ([], [True])
    assert sql(url, "SELECT count(*) FROM tembory.turns") == [(3,)]
    assert WORD not in repr(list(client.export()))
