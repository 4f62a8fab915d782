"""Listing and export while others write, and the guard after a link or an import."""

import json
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from tembory_nodes import Tembory, ToolPolicy, Turn
from tembory_nodes.store import listing
from tests.support import sql

NAMES = [f"chat-{number}" for number in range(9)]


def test_a_listing_misses_and_doubles_nothing_while_others_write(tembory, monkeypatch):
    for name in NAMES:
        tembory.conversation(name).write(Turn(input="Hello"))
    page, waiting = tembory.store.conversations, list(NAMES)

    def between_pages(*arguments, **options):
        tembory.conversation(waiting.pop(0)).write(Turn(input="Again"))
        return page(*arguments, **options)

    monkeypatch.setattr(listing, "PAGE", 2)
    monkeypatch.setattr(tembory.store, "conversations", between_pages)
    found = tembory.conversations()
    assert sorted(info.id for info in found) == NAMES
    assert [info.last_at for info in found] == sorted((info.last_at for info in found), reverse=True)


def test_an_export_goes_on_past_an_erasure_and_a_link(tembory):
    for name in NAMES[:4]:
        tembory.conversation(name).write(Turn(input=name))
    export = tembory.export()
    first = next(export)
    tembory.conversation("chat-1").erase()
    tembory.conversation("chat-3").link("chat-2")
    turns = [turn["turn"]["input"] for each in (first, *export) for turn in each["turns"]]
    assert turns == ["chat-0", "chat-3", "chat-2"]


def attempt(chat, outcome, minutes_ago):
    at = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    claim = chat.guard.claim("charge", {"order": 7}, at=at).claim
    reported = {"failed": {"error": "Declined"}, "unknown": {"unknown": True}, "old": {}, "fresh": {}}[
        outcome
    ]
    chat.guard.report(claim, outcome, **reported, at=at)


@pytest.mark.parametrize("merge", ["link", "import"])
def test_merged_attempts_are_numbered_by_time_and_the_guard_stays_armed(tembory, project, merge):
    ages = {"old": 3000, "unknown": 30, "fresh": 20, "failed": 10}
    for ours, theirs in permutations(ages, 2):
        chat = tembory.conversation(f"{ours}-{theirs}")
        other = (
            tembory.conversation(f"other-{chat.id}")
            if merge == "link"
            else Tembory(project=f"{project}-2").conversation(chat.id)
        )
        attempt(chat, ours, ages[ours])
        attempt(other, theirs, ages[theirs])
        chat.link(other.id) if merge == "link" else tembory.restore(other.export())

        merged = sorted(tembory.actions(conversation=chat.id), key=lambda action: action.attempt)
        assert [action.result for action in merged] == sorted(
            {ours, theirs}, key=["old", "fresh", "failed", "unknown"].index
        )
        expected = "unknown" if "unknown" in chat.id else "repeat" if "fresh" in chat.id else "claimed"
        assert chat.guard.claim("charge", {"order": 7}).status == expected


def test_an_export_carries_what_the_guard_compares_and_when_an_approval_lapses(chat, project, database_url):
    waiting = chat.guard.claim("refund", {}, policy=ToolPolicy(approval=True)).action
    change = "values_hash = 'v1', lapses_at = now() + interval '1 day', held = '\"kept back\"'"
    sql(database_url, f"UPDATE tembory.actions SET {change} WHERE id = %s", waiting.id)
    Tembory(project=f"{project}-2").restore(json.loads(json.dumps(chat.export())))
    query = "SELECT values_hash, lapses_at, held FROM tembory.actions WHERE id = %s ORDER BY project"
    original, copy = sql(database_url, query, waiting.id)
    assert copy == (*original[:2], None)
