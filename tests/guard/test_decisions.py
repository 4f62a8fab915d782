"""The ledger keeps every decision, and counts the repeats that were stopped."""

import json
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes import Tembory, TemboryError, ToolPolicy
from tembory_nodes.contract.actions import MAX_REASON_CHARS
from tembory_nodes.guard.held import deny_held
from tembory_nodes.guard.outcome import Outcome
from tests.gateway.serving import serving
from tests.support import refused, sql

ASKS = ToolPolicy(approval=True)


def ask(chat, order="A-1"):
    return chat.guard.run("refund", {"order": order}, lambda claim: "paid", policy=ASKS)


def said(action):
    return [(each.status, each.by, each.reason) for each in action.decisions]


def test_a_stale_decision_is_refused_and_says_who_changed_the_action(tembory, chat):
    action = ask(chat).action.id
    denied = tembory.deny(action, by="Mara", reason="Past 30 days.", expected_status="needs_approval")
    error = refused("action_changed", tembory.approve, action, by="Ben", expected_status="needs_approval")
    at = denied.decisions[0].at
    assert f"is denied, not needs_approval. Mara denied it at {at:%Y-%m-%d %H:%M:%S} UTC" in str(error)
    assert error.facts == {"action": action, "status": "denied", "by": "Mara", "at": at.isoformat()}
    assert tembory.actions() == [denied]
    assert "Mara denied it" in str(refused("action_state", tembory.settle, action, succeeded=True))


def test_a_decision_without_an_expected_status_overturns_and_keeps_the_earlier_one(tembory, chat):
    action = ask(chat).action.id
    tembory.deny(action, by="Mara", reason="Past 30 days.")
    tembory.approve(action, by="Ben", reason="A loyal customer.")
    assert ask(chat).status == "ran"
    [done] = tembory.actions()
    assert said(done) == [("denied", "Mara", "Past 30 days."), ("approved", "Ben", "A loyal customer.")]
    assert done.at < done.decisions[0].at < done.decisions[1].at < done.settled_at


def test_a_denial_through_a_framework_keeps_as_much_of_its_reason_as_any_other(tembory, chat):
    deny_held(chat.guard, ask(chat).action.id, "Mara", "x" * 5000)
    assert tembory.actions("denied")[0].reason == "x" * MAX_REASON_CHARS


def test_a_decision_that_is_sent_again_changes_nothing(tembory, chat):
    first, second = ask(chat).action.id, ask(chat, "A-2").action.id
    tembory.approve(first, by="Ben", expected_status="needs_approval")
    ask(chat)
    again = tembory.approve(first, by="Ben", expected_status="needs_approval")
    assert (again.status, said(again)) == ("succeeded", [("approved", "Ben", None)])

    tembory.store.decide(second, "approved", "Ben", token="lost")
    denied = tembory.deny(second, by="Mara")
    assert tembory.store.decide(second, "approved", "Ben", token="lost") == denied


def test_no_decision_is_ever_removed_and_the_last_one_stands(tembory):
    choices = st.sampled_from
    expected = choices([None, "needs_approval", "approved", "denied"])

    @settings(max_examples=15)
    @given(st.lists(st.tuples(choices(["approved", "denied"]), choices("AB"), expected), max_size=6))
    def check(steps):
        chat = tembory.conversation(uuid4().hex)
        action = ask(chat).action
        for status, by, seen in steps:
            try:
                tembory.store.decide(action.id, status, by, expected_status=seen)
            except TemboryError as error:
                assert (error.code, seen != action.status) == ("action_changed", True)  # noqa: PT017
            before, [action] = action, tembory.actions(conversation=chat.id)
            assert action.decisions[: len(before.decisions)] == before.decisions
            assert action.status == (status if seen in (None, before.status) else before.status)
            assert [each.status for each in action.decisions[-1:]] in ([action.status], [])

    check()


def test_settling_keeps_the_note_and_the_first_error(tembory, chat):
    chat.guard.report(chat.guard.claim("book", {}).claim, error="Timed out", unknown=True)
    [unknown] = tembory.actions()
    settled = tembory.settle(unknown.id, succeeded=True, result="B-7", by="Mara", reason="In the calendar.")
    assert (settled.error, said(settled)) == ("Timed out", [("succeeded", "Mara", "In the calendar.")])
    other = {"result": "B-9", "by": "Mara", "reason": "In the calendar.", "expected_status": "unknown"}
    refused("action_changed", tembory.settle, unknown.id, succeeded=True, **other)
    with chat.turn("Again") as turn:
        repeat = turn.guard.run("book", {}, lambda claim: "B-8")
        turn.output = "Done."
    assert repeat.result == repeat.notice["result"] == "B-7"
    [call] = tembory.store.turns(chat.id)[0].turn.tools
    assert (call.result, call.error) == ("B-7", None)


def test_what_was_decided_in_format_1_shows_who_decided(tembory, chat, database_url):
    approved, denied = tembory.approve(ask(chat).action.id, by="Ben"), ask(chat, "A-2").action
    denied = tembory.deny(denied.id, by="Mara")
    sql(database_url, "UPDATE tembory.actions SET decisions = NULL WHERE project = %s", tembory.project)
    ask(chat)
    now = {action.id: action for action in tembory.actions()}
    assert (said(now[approved.id]), now[approved.id].decisions[0].at) == ([("approved", "Ben", None)], None)
    assert now[denied.id].decisions[0].at == denied.settled_at
    assert said(tembory.approve(denied.id, by="Ben")) == [("denied", "Mara", None), ("approved", "Ben", None)]


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"reason": "x" * 2001}, "limit_exceeded"),
        ({"reason": "a\0b"}, "invalid_input"),
        ({"reason": 7}, "invalid_input"),
        ({"expected_status": "waiting"}, "invalid_input"),
    ],
)
def test_a_malformed_decision_changes_nothing(tembory, chat, wrong, code):
    waiting = ask(chat).action
    refused(code, tembory.deny, waiting.id, **wrong)
    assert tembory.actions() == [waiting]


def test_the_api_and_the_gateways_client_take_a_reason_and_an_expected_status(tembory, chat, database_url):
    action, seen = ask(chat).action.id, {"expected_status": "needs_approval"}
    with serving(database_url) as gateway:
        key = gateway.keys.create(tembory.project, "operator", "desk")
        denied = Tembory(gateway.url, api_key=key).deny(action, by="Mara", reason="Too late.", **seen)
        with gateway.http(key) as http:
            stale = http.post(f"/api/actions/{action}/approve", json=seen)
            approved = http.post(f"/api/actions/{action}/approve", json={"reason": "Goodwill."}).json()
    assert (stale.status_code, stale.json()["error"]["code"]) == (409, "action_changed")
    assert stale.json()["error"]["facts"]["by"] == denied.decisions[0].by
    assert [each["reason"] for each in approved["decisions"]] == ["Too late.", "Goodwill."]


def test_the_notice_of_a_denial_quotes_its_reason(tembory, chat):
    reason = 'No "refunds"\nafter {30} days.'
    tembory.deny(ask(chat).action.id, reason=reason)
    notice = ask(chat).notice
    assert notice["reason"] == reason
    assert notice["message"].endswith(f"Their reason: {json.dumps(reason)}")


def test_the_notice_of_a_probable_repeat_says_so_if_the_earlier_call_has_just_failed(tembory, chat):
    chat.guard.report(chat.guard.claim("book", {}).claim, error="Full")
    assert "no effect. Call it again" in Outcome.blocked("similar", tembory.actions()[0]).notice["message"]


def stopped(tembory):
    query = "SELECT tool, status FROM tembory.stopped_calls WHERE project = %s ORDER BY at"
    return sql(tembory.store.database.url, query, tembory.project)


def test_each_kind_of_stopped_repeat_is_counted_and_nothing_else(tembory, chat):
    guard, similar = chat.guard, ToolPolicy(similar="ask")
    claim = guard.claim("book", {}).claim
    guard.claim("book", {})
    guard.report(claim, unknown=True)
    guard.claim("book", {})
    guard.report(claim, "B-7")
    guard.claim("book", {})
    for text in ("Your order A-17 has shipped.", "Your order A-17 has shipped!"):
        guard.run("mail", {"to": "ana@example.com", "text": text}, lambda claim: "sent", policy=similar)
    tembory.deny(ask(chat).action.id)
    ask(chat)
    guard.run("book", {}, lambda claim: "B-8", policy=ToolPolicy(shadow=True))
    assert stopped(tembory) == [
        ("book", "in_progress"), ("book", "unknown"), ("book", "repeat"), ("mail", "similar"),
    ]  # fmt: skip


def test_a_retried_turn_adds_no_stopped_repeats(tembory, chat):
    def attempt(key, calls):
        guard = chat.guard.within(key)
        return [guard.run("book", {}, lambda claim: "B-7").status for _ in range(calls)]

    assert attempt("m1", 1) + attempt("m1", 1) == ["ran", "repeat"]
    assert stopped(tembory) == []
    assert attempt("m2", 2) + attempt("m2", 2) == ["repeat"] * 4
    assert stopped(tembory) == [("book", "repeat")] * 2
