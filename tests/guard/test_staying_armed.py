"""What the ledger knows keeps its force through rewordings, upgrades and time."""

from contextlib import suppress

import pytest

from tembory_nodes import ToolFailed, ToolPolicy
from tests.support import eventually, raising, refused, shown

WRITTEN, COMPLETED = {"order": "31"}, {"order": 31, "notify": True}


def refund(chat, arguments, tool=lambda claim: "R-1", **options):
    return chat.guard.run("refund", arguments, tool, **options)


@pytest.mark.parametrize("scope", ["conversation", "project"])
def test_a_set_runs_again_once_another_value_may_have_been_set(chat, scope):
    policy = ToolPolicy(kind="set", scope=scope)
    refund(chat, {"to": "A"}, policy=policy)
    with suppress(ToolFailed):
        refund(chat, {"to": "B"}, raising(ToolFailed()), policy=policy)
    assert refund(chat, {"to": "A"}, policy=policy).status == "repeat"
    with suppress(TimeoutError):
        refund(chat, {"to": "B"}, raising(TimeoutError()), policy=policy)
    assert [refund(chat, {"to": "A"}, policy=policy).status for _ in range(2)] == ["ran", "repeat"]


def test_an_approval_outlasts_rewordings_of_an_ignored_argument(chat, tembory):
    def ask(reason):
        return refund(
            chat, {"order": 1, "reason": reason}, policy=ToolPolicy(approval=True, ignore=["reason"])
        )

    approved = tembory.approve(ask("torn").action.id, by="finance")
    assert [ask(reason).status for reason in ("ripped", "it was torn", "it was torn")] == [
        "needs_approval"
    ] * 3

    assert ask(ask("it was torn").notice["approved"]["reason"]).claim.action == approved.id
    assert [(action.status, action.settled_by) for action in tembory.actions()] == [("succeeded", "finance")]
    assert ask("ripped").status == "repeat"


def test_a_waiting_approval_lapses_and_can_be_asked_for_anew(chat, tembory):
    waiting = refund(chat, WRITTEN, policy=ToolPolicy(approval=True, approval_seconds=0.01)).action
    eventually(lambda: tembory.actions("lapsed"))
    assert "lapsed" in str(refused("action_state", tembory.approve, waiting.id))
    assert tembory.actions("needs_approval") == []
    assert "approval" not in shown(chat)

    again = refund(chat, WRITTEN, policy=ToolPolicy(approval=True, approval_seconds=600))
    assert (again.status, [action.id for action in tembory.actions("lapsed")]) == (
        "needs_approval",
        [waiting.id],
    )
    tembory.approve(again.action.id)
    assert refund(chat, WRITTEN, policy=ToolPolicy(approval=True)).status == "ran"


def test_a_link_closes_the_wait_for_what_the_other_side_has_done(tembory):
    done, waiting = map(tembory.conversation, "ab")
    refund(done, WRITTEN)
    refund(waiting, WRITTEN, policy=ToolPolicy(approval=True))
    done.link(waiting.id)
    assert [action.status for action in tembory.actions()] == ["succeeded"]
    assert refund(done, WRITTEN, policy=ToolPolicy(approval=True)).status == "repeat"


def test_a_number_too_long_for_json_is_refused_as_an_argument_and_loses_no_turn_as_a_result(chat):
    refused("invalid_input", refund, chat, {"cents": 10**5000})
    with chat.turn("Count") as turn:
        turn.guard.run("count", {}, lambda claim: 10**5000)
    assert [(turn.status, len(turn.tools)) for turn in chat.turns()] == [("completed", 1)]


def test_actions_are_listed_by_cursor_while_they_are_decided(chat, tembory):
    waiting = [
        refund(chat, {"order": order}, policy=ToolPolicy(approval=True)).action.id for order in range(7)
    ]
    seen = []
    while page := tembory.actions("needs_approval", limit=3, cursor=seen[-1] if seen else None):
        seen += [action.id for action in page]
        tembory.deny(seen[-1])
    assert seen == waiting[::-1]
    refused("not_found", tembory.actions, cursor="a1_none")


def test_a_call_recorded_as_the_model_wrote_it_still_blocks(tembory):
    done, unknown, failed = map(tembory.conversation, "abc")
    refund(done, WRITTEN)
    for chat, error in ((unknown, TimeoutError()), (failed, ToolFailed())):
        with suppress(type(error)):
            refund(chat, WRITTEN, raising(error))

    outcomes = [refund(chat, COMPLETED, as_sent=WRITTEN).status for chat in (done, unknown, failed)]
    assert outcomes == ["repeat", "unknown", "ran"]
    assert refund(failed, COMPLETED).status == refund(failed, COMPLETED, as_sent=WRITTEN).status == "repeat"


def test_an_approval_of_a_call_as_the_model_wrote_it_still_holds(chat, tembory):
    policy = ToolPolicy(approval=True)
    tembory.approve(refund(chat, WRITTEN, policy=policy).action.id)
    assert [refund(chat, COMPLETED, as_sent=WRITTEN, policy=policy).status for _ in range(2)] == [
        "ran",
        "repeat",
    ]
