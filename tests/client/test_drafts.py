"""A turn that is saved or suspended, and what becomes of it."""

import pytest

from tembory_nodes import ToolCall, ToolPolicy
from tembory_nodes.client import OpenTurn
from tests.support import FORMATS, eventually, refused, shown, size, tables_holding

REFUND = ToolCall(name="refund", arguments={"order": "A-1"}, id="call_1")


def suspended(chat, text="Refund A-1", *seconds, name="d1"):
    turn = OpenTurn(chat._memory, text, key=name, draft=name)
    turn.open(0)
    turn.tools = [REFUND]
    turn.suspend(*seconds)
    return turn


def resumed(chat):
    turn = OpenTurn(chat._memory, key="d1", draft="d1")
    turn.open(0)
    return turn


def test_a_turn_that_nobody_resumes_in_time_is_stored_as_failed_once_and_under_its_own_user(tembory):
    suspended(tembory.conversation("group", user="ana"), "Refund A-1", 0.001)
    chat = tembory.conversation("group", user="ben")
    eventually(lambda: "approval" not in shown(chat))
    for text in ("Hello", "Again"):
        with chat.turn(text):
            pass
    assert [(turn.status, turn.user, turn.tools) for turn in chat.turns()] == [
        ("failed", "ana", [REFUND]),
        *[("completed", "ben", [])] * 2,
    ]


def test_whoever_had_a_draft_before_it_was_resumed_can_neither_save_nor_write(chat):
    earlier = suspended(chat)
    later = resumed(chat)
    refused("lease_lost", earlier.save)
    refused("lease_lost", earlier.finish)
    later.finish()
    assert [(turn.input, turn.tools) for turn in chat.turns()] == [("Refund A-1", [REFUND])]


@pytest.mark.parametrize("format", FORMATS)
def test_paused_turns_never_take_a_context_past_its_budget(chat, format):
    for number in range(6):
        suspended(chat, "Please " * 5000, name=f"d{number}")
    assert size(chat.read(format=format, budget_chars=500).payload) <= 500
    assert "Please" in str(chat.read(format=format).payload)


def test_a_call_that_a_later_turn_has_made_no_longer_shows_as_waiting(chat):
    suspended(chat)
    assert "approval" in shown(chat)
    chat.guard.run(REFUND.name, REFUND.arguments, lambda claim: "F-1")
    assert "approval" not in shown(chat)


def test_a_paused_turn_follows_a_link(tembory, chat):
    suspended(alias := tembory.conversation("alias"))
    chat.link(alias.id)
    resumed(alias).finish()
    assert [turn.input for turn in chat.turns()] == ["Refund A-1"]


@pytest.mark.parametrize("by", ["erase", "erase_user", "retention"])
def test_a_paused_turn_is_erased_and_expires(tembory, database_url, project, by):
    suspended(chat := tembory.conversation("chat", user="ana"), word := f"secret-{project}")
    assert tables_holding(database_url, word) == ["drafts"]
    if by == "retention":
        tembory.configure(retention_seconds=0.001)
        eventually(lambda: word not in shown(chat))
    else:
        assert chat.erase() if by == "erase" else tembory.erase_user("ana")
    assert tables_holding(database_url, word) == []


def test_the_same_words_are_no_retry_once_the_tools_window_has_passed(chat):
    def send_report(window_seconds):
        turn = OpenTurn(chat._memory, "Send today's report", draft="daily")
        turn.open(0)
        turn.recognize_retry()
        status = turn.guard.run("send", {}, bool, policy=ToolPolicy(window_seconds=window_seconds)).status
        turn.close("The model is down.")
        return status

    assert [send_report(60), send_report(60), send_report(1e-6)] == ["ran", "repeat", "ran"]


def test_a_claim_that_is_taken_back_is_no_failure_and_keeps_its_approval(tembory, chat):
    policy = ToolPolicy(approval=True, max_failures=1)
    tembory.approve(chat.guard.claim("pay", {}, policy=policy).action.id)
    chat.guard.withdraw(chat.guard.claim("pay", {}, policy=policy).claim)
    assert chat.guard.run("pay", {}, bool, policy=policy).status == "ran"
