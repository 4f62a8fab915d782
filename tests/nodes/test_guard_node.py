from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import run_node
from tembory_nodes.contract.errors import InvalidInput
from tests.nodes.samples import only
from tests.support import eventually

MESSAGE = {"sessionId": "a", "chatInput": "Book 09:30"}


def claim(item=MESSAGE, tool="book", credentials=None, **parameters):
    parameters = {"operation": "claim", "tool": tool, "arguments": {"slot": "09:30"}, **parameters}
    return run_node("temboryActionGuardV2", parameters, [item], credentials=credentials)


def report(item, **parameters):
    return run_node("temboryActionGuardV2", {"operation": "report", **parameters}, [item])


def memory(operation, item, **parameters):
    return only(run_node("temboryAgentMemoryV2", {"operation": operation, **parameters}, [item]))


def test_an_action_is_claimed_then_in_progress_then_a_repeat(tembory):
    claimed = only(claim())
    assert "temboryClaim" not in only(claim(claimed), "inProgress")
    assert "temboryClaim" not in only(report(claimed, result={"ref": "B-7"}))
    repeat = only(claim(), "repeat")["guard"]
    assert (repeat["result"], repeat["idempotencyKey"]) == (
        {"ref": "B-7"},
        claimed["guard"]["idempotencyKey"],
    )
    assert "B-7" in str(repeat["notice"])
    only(claim({"sessionId": "b"}))


def test_a_probable_repeat_leaves_by_its_own_outlet_once(tembory):
    report(only(claim()), result={"ref": "B-7"})
    respelled = {"arguments": {"slot": "9:30 am"}, "policy": {"similar": "ask"}, "key": "m2"}
    held = only(claim(**respelled), "similar")
    assert held["guard"]["notice"]["result"] == {"ref": "B-7"}
    assert only(claim(held, **respelled))["guard"]["status"] == "claimed"


def test_one_of_many_racing_steps_gets_the_claim(tembory):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: claim(), range(8)))
    assert [sum(len(result[outlet]) for result in results) for outlet in ("default", "inProgress")] == [1, 7]


@pytest.mark.parametrize(
    ("outcome", "status", "next_outlet"),
    [
        ({"result": None}, "succeeded", "repeat"),
        ({}, "succeeded", "repeat"),
        ({"result": "Error: no such slot"}, "failed", "default"),
        ({"error": "Refused"}, "failed", "default"),
        ({"error": {"message": "Refused"}}, "failed", "default"),
        ({"unknown": True, "error": "Timed out"}, "unknown", "unknown"),
    ],
)
def test_only_a_certain_failure_may_be_tried_again(tembory, outcome, status, next_outlet):
    assert only(report(only(claim()), **outcome))["guard"]["status"] == status
    only(claim(), next_outlet)


def test_a_tool_node_that_raised_is_not_reported_as_a_success(tembory):
    crashed = {**only(claim()), "error": {"code": "node_error", "message": "TimeoutError", "node": "Book"}}
    assert only(report(crashed, result="={{ $json.booking }}"))["guard"]["status"] == "unknown"
    only(claim(), "unknown")


def test_a_claim_that_nobody_reports_becomes_unknown_until_its_late_report(tembory):
    claimed = only(claim(claimTimeout=1))
    eventually(lambda: tembory.actions("unknown"))
    only(claim(), "unknown")
    only(report(claimed, result="B-7"))
    assert only(claim(), "repeat")["guard"]["result"] == "B-7"


def test_a_reset_or_force_allows_the_action_again_under_a_new_key(tembory):
    keys = []
    for tool, options in [("book", {}), ("cancel", {}), ("book", {}), ("book", {"force": True})]:
        claimed = only(
            claim(tool=tool, policy={"resetBy": ["cancel"]} if tool == "book" else None, **options)
        )
        keys.append(claimed["guard"]["idempotencyKey"])
        only(report(claimed, result="ok"))
    assert len(set(keys)) == 4


def test_a_read_is_never_blocked(tembory):
    for _ in range(2):
        only(report(only(claim(policy={"kind": "read"})), result="45 EUR"))


@pytest.mark.parametrize(("decision", "outlet"), [("approved", "default"), ("denied", "denied")])
def test_an_approval_waits_for_a_person(tembory, decision, outlet):
    waiting = only(claim(policy={"approval": True}), "needsApproval")["guard"]
    tembory.store.decide(waiting["actionId"], decision, "operator")
    only(claim(policy={"approval": True}), outlet)


def test_recorded_times_decide_the_window(tembory):
    at = "2020-01-01T09:00:00Z"
    only(report(only(claim(at=at)), result="B-7", at=at))
    only(claim(at="2020-01-02T08:00:00Z"), "repeat")
    only(claim(at="2020-01-02T10:00:00Z"))


def test_guarded_calls_join_the_open_turn_in_order(tembory):
    item = memory("open", MESSAGE)
    item = only(report(only(claim(item, "price", policy={"kind": "read"})), result=45))
    item = only(report(only(claim(item, callId="c2")), result={"ref": "B-7"}))
    memory("write", item, output="Done.")
    [turn] = tembory.conversation("a").turns()
    assert [(call.name, call.result) for call in turn.tools] == [("price", 45), ("book", {"ref": "B-7"})]
    assert turn.tools[1].id == "c2"


def test_a_turn_that_books_cancels_and_crashes_is_retried_without_either(tembory):
    policies = {"book": {"resetBy": ["cancel"]}, "cancel": {"resetBy": ["book"]}}
    item = memory("open", MESSAGE, key="m1")
    for tool, policy in policies.items():
        item = only(report(only(claim(item, tool, policy=policy)), result=tool))
    memory("write", item, status="failed")
    item = memory("open", MESSAGE, key="m1")
    for tool, policy in policies.items():
        item = only(claim(item, tool, policy=policy), "repeat")
        assert item["guard"]["result"] == tool


def test_with_the_database_down_nothing_is_let_through(monkeypatch):
    monkeypatch.setenv("TEMBORY_RECONNECT_SECONDS", "0")
    down = {"temboryApi": {"url": "postgresql:///db?host=/nonexistent"}}
    assert only(claim(credentials=down, apiTimeout=200), "error")["error"]["code"] == "store_unavailable"
    with pytest.raises(InvalidInput, match="unchecked item"):
        claim(credentials=down, onError="continue")


def test_a_claim_needs_a_tool_and_a_report_needs_a_claim(tembory):
    with pytest.raises(InvalidInput, match="'tool' is required"):
        run_node("temboryActionGuardV2", {"operation": "claim"}, [])
    assert only(report(MESSAGE, result="ok"), "error")["error"]["code"] == "missing_claim"


def test_a_misspelled_policy_is_refused():
    with pytest.raises(InvalidInput, match=r"Did you mean 'policy\.resetBy'"):
        claim(policy={"resetsBy": ["cancel"]})
