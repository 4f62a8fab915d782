"""What any release stored opens, whole, in this one."""

import json

import pytest

from tembory_nodes import Turn
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.store.postgres.migrations import latest_version
from tests.store.stored_format import BOOKING, FIRST, STORED, TURNS, client, sql_hashes
from tests.support import shown, sql

FORMATS = [STORED / f"format-{version}" for version in range(1, latest_version() + 1)]
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def opened(folder, form, url):
    tembory, stored = client(url), (folder / form).read_text(encoding="utf-8")
    if form == "database.sql":
        sql(url, stored)
        assert Keys(tembory.settings).find(notes_of(folder)["key_of_this_dump"]).project == "shop"
    else:
        for line in stored.splitlines():
            tembory.restore(json.loads(line))
    return tembory


def notes_of(folder):
    return json.loads((folder / "notes.json").read_text())


@each_format
@pytest.mark.parametrize("form", ["database.sql", "export.jsonl"])
def test_stored_data_opens_whole_and_keeps_working(folder, form, empty_database_url):
    tembory = opened(folder, form, empty_database_url)
    chat = tembory.conversation("wa:2000051@lid", user="user-1")

    assert list(chat.turns()) == TURNS
    assert list(next(chat.turns()).tools[1].arguments) == ["z", "a"]
    assert chat.write(FIRST, key="msg-0").duplicate
    assert chat.facts.current() == {"city": "Braga", "language": "Portuguese"}
    assert [fact.value for fact in chat.facts.history("city")] == ["Porto", "Braga"]
    assert "Call on Friday" in shown(chat)
    assert "M-4417" in shown(chat, budget_chars=4000)
    assert [chat.search(query)[0]["turn"] for query in ("informacao", "m-4417", "dog")] == ["t1"] * 3

    assert chat.guard.run("book", BOOKING.arguments, pytest.fail).result == BOOKING.result
    assert chat.guard.run("mail", {"to": "kim@example.com"}, pytest.fail).status == "unknown"
    tembory.approve(chat.guard.run("refund", {"order": 12}, pytest.fail).action.id)
    assert chat.guard.run("refund", {"order": 12}, lambda claim: "F-1").status == "ran"
    assert chat.write(Turn(input="Still there?")).revision == len(TURNS) + 1


@pytest.mark.parametrize("folder", FORMATS[1:], ids=lambda folder: folder.name)
@pytest.mark.parametrize("form", ["database.sql", "export.jsonl"])
def test_what_people_did_opens_whole(folder, form, empty_database_url):
    tembory = opened(folder, form, empty_database_url)
    chat = tembory.conversation("desk")
    assert [(turn.input, turn.author) for turn in chat.turns()] == [("Hi\nIt is lost", None), ("", "Mara")]
    assert (next(chat.turns()).tokens[0].figures, tembory.store.figures().tokens.input) == (
        ("m", 100, 7, 60, 0),
        200,
    )
    assert [one["turn"]["input"] for one in chat.export()["set_aside"]] == ["To Porto"]
    assert [(one.by, one.reason) for one in tembory.actions("denied")[0].decisions] == [("Mara", "Too late.")]
    assert (chat.paused.reason, chat.resume(), chat.open_turn("Hi", key="Hi").duplicate) == (
        "Wants a person",
        True,
        True,
    )
    assert chat.open_turn("Hello", merge_seconds=0.01).input == "Anyone?\nHello"


@each_format
def test_a_released_migration_is_never_edited(folder):
    released = {
        name: digest for name, digest in notes_of(folder)["sql"].items() if name.startswith("migrations/")
    }
    assert released.items() <= sql_hashes().items()


def test_routines_change_only_with_a_migration():
    assert sql_hashes() == notes_of(FORMATS[-1])["sql"], (
        "Add a migration, or databases keep the old routines."
    )
