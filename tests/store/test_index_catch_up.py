"""A database of format 1 has no index of passages. It is built in steps, beside other work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import Tembory, Turn
from tembory_nodes.store.postgres import search
from tests.store.stored_format import STORED, client
from tests.support import shown, sql

OLD_TURNS = """
WITH chat AS (
    INSERT INTO tembory.conversations (project, name, language, user_name, revision, turn_count, folded_through)
    VALUES ('shop', 'old', 'mixed', 'kim', 700, 700, 512) RETURNING id
)
INSERT INTO tembory.turns SELECT id, now(), n, 40, 'kim', jsonb_build_object(
    'input', CASE n WHEN 3 THEN 'I am allergic to nuts.' ELSE 'Where is ORD-' || 5000 + n END, 'output', 'Soon.')
FROM chat, generate_series(1, 700) n"""


@pytest.fixture
def url(empty_database_url):
    sql(empty_database_url, (STORED / "format-1/database.sql").read_text(encoding="utf-8"))
    sql(empty_database_url, OLD_TURNS)
    return empty_database_url


def passage_counts(url):
    return sql(
        url,
        "SELECT passage_count, (SELECT sum(total) FROM tembory.passages WHERE conversation_id = id) "
        "FROM tembory.conversations WHERE name = 'old'",
    )


def test_every_old_turn_is_found_by_each_search(url):
    tembory = Tembory(url, "shop")
    assert "allergic" in shown(tembory.conversation("new", user="kim"), recall="user")
    assert [result["turn"] for result in tembory.search("M-4417")] == ["t1"]
    for number in (1, 512, 513, 700):
        assert tembory.search(f"ORD-{5000 + number}")[0]["turn"] == f"t{number}"
        assert tembory.conversation("old").search(f"ORD-{5000 + number}")[0]["turn"] == f"t{number}"


def test_a_write_does_not_wait_for_the_index_and_a_stopped_rebuild_resumes(url, monkeypatch):
    tembory, analyzed, index_of = Tembory(url, "shop"), [], search.index_of
    chat = tembory.conversation("old")

    def stop_midway(turn, *place):
        analyzed.append(turn.input)
        if len(analyzed) == 250:
            chat.write(Turn(input="Written meanwhile"))
            raise KeyboardInterrupt
        return index_of(turn, *place)

    monkeypatch.setattr(search, "index_of", stop_midway)
    with pytest.raises(KeyboardInterrupt):
        chat.search("meanwhile")
    assert chat.search("meanwhile")[0]["turn"] == "t701"
    assert len(analyzed) == 250 + 501
    assert passage_counts(url) == [(1401, 1401)]


def test_racing_readers_and_writers_index_each_turn_once(url):
    chat = Tembory(url, "shop").conversation("old")

    def work(number):
        chat.write(Turn(input=f"Racer R-{number}"))
        return chat.search(f"R-{number}")[0]["text"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [f"user: Racer R-{number}" for number in range(8)]
    assert passage_counts(url) == [(1408, 1408)]


def test_the_command_builds_it_ahead(url, cli, monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", url)
    assert "turns for search" in cli("db", "migrate").stderr
    assert sql(url, "SELECT count(*) FROM tembory.conversations WHERE indexed_through IS NOT NULL") == [(0,)]


def test_reindex_gives_old_turns_a_vector_for_each_passage(url):
    tembory = client(url)
    assert tembory.reindex() > 700
    assert tembory.reindex() == 0
    assert tembory.conversation("wa:2000051@lid").search("dog")[0]["turn"] == "t1"
