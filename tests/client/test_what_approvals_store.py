"""Decisions, stopped repeats and notices move, expire and are erased with the rest of a conversation."""

import json

import pytest

from tembory_nodes import Tembory, ToolPolicy, Turn
from tests.receiver import receiving
from tests.support import sql, tables_holding

WORD = "zqxmarkzq"


@pytest.fixture
def url(empty_database_url):
    return empty_database_url


def fill(chat, tembory, word=WORD):
    """One denial with its notice, and one stopped repeat."""
    chat.write(Turn(input="Hello"))
    waiting = chat.guard.claim("refund", {"order": word}, policy=ToolPolicy(approval=True)).action
    for _ in range(2):
        chat.guard.run("book", {"slot": word}, lambda claim: "B-7")
    return tembory.deny(waiting.id, by="Mara", reason=f"Not {word}.")


def stored(tembory):
    url = tembory.store.database.url
    stopped = (
        "SELECT id, tool, status, user_name, at FROM tembory.stopped_calls WHERE project = %s ORDER BY at"
    )
    notices = "SELECT id, kind, user_name, body, at, delivered_to FROM tembory.notices WHERE project = %s ORDER BY at"
    decisions = [action.decisions for action in tembory.actions("denied")]
    return decisions, sql(url, stopped, tembory.project), sql(url, notices, tembory.project)


def test_an_import_and_a_link_keep_them_and_send_only_what_was_not_delivered(tembory, chat):
    fill(chat, tembory)
    with receiving() as receiver:
        Tembory(**receiver.settings).store.deliver(None)
    late = fill(chat, tembory, "late")
    before, copy = stored(tembory), Tembory(project=f"copy-{tembory.project}")
    assert list(map(len, before)) == [2, 2, 2]
    for _ in range(2):
        copy.restore(json.loads(json.dumps(chat.export())))
    assert stored(copy) == before
    copy.conversation("other").link(chat.id)
    assert stored(copy) == before
    with receiving() as receiver:
        Tembory(project=copy.project, **receiver.settings).store.deliver(None)
    assert [(each["conversation"], each["data"]["action"]) for each in receiver.taken] == [("other", late.id)]


def test_a_link_keeps_the_record_that_a_worker_owes(tembory, chat):
    action = tembory.approve(fill(chat, tembory).id)
    assert tembory.store.claim_approved(action.id, "token", 60)
    tembory.store.report(action.id, "token", "succeeded", "F-1")
    tembory.conversation("other").link(chat.id)
    tembory.run_approved([])
    assert list(chat.turns())[-1].tools[0].result == "F-1"


def test_one_users_export_and_erasure_take_their_part_of_a_group(url):
    tembory = Tembory(url)
    fill(tembory.conversation("group", user="ben"), tembory, "kept")
    bens = stored(tembory)
    fill(tembory.conversation("group", user=f"ana-{WORD}"), tembory)
    only_repeats = tembory.conversation("group", user=f"cem-{WORD}").guard
    assert only_repeats.claim("book", {"slot": "kept"}).status == "repeat"
    [part] = tembory.export(user="ben")
    assert (len(part["stopped_calls"]), len(part["notices"]), WORD in json.dumps(part)) == (1, 1, False)
    for user in ("ana", "cem"):
        assert tembory.erase_user(f"{user}-{WORD}") == 1
    assert (tables_holding(url, WORD), stored(tembory)) == ([], bens)
    tembory.conversation("group").erase()
    assert stored(tembory) == ([], [], [])


def test_retention_takes_reasons_notices_and_stopped_repeats_and_leaves_who_decided(url):
    tembory = Tembory(url)
    [decision] = fill(tembory.conversation("chat"), tembory).decisions
    tembory.configure(retention_seconds=0.001)
    with receiving() as receiver:
        Tembory(url, **receiver.settings).store.deliver(None)
    assert receiver.tries == []
    tembory.store.maintain()
    assert tables_holding(url, WORD) == []
    assert stored(tembory) == ([[decision.model_copy(update={"reason": None})]], [], [])


def test_the_outbox_keeps_a_notice_for_a_week_and_one_that_fails_for_a_month(tembory, chat, database_url):
    fill(chat, tembory, "failing")
    with receiving() as receiver:
        receiver.answer = 503
        Tembory(**receiver.settings).store.deliver(None)
    fill(chat, tembory, "untried")
    left = []
    for days in (6, 2, 21, 2):
        aging = "UPDATE tembory.notices SET at = at - make_interval(days => %s) WHERE project = %s"
        sql(database_url, aging, days, tembory.project)
        tembory.store.maintain()
        left.append(tembory.store.undelivered().count)
    assert left == [2, 1, 1, 0]
