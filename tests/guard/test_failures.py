"""Which results are a success, a certain failure, or neither."""

import json
from pathlib import Path

import pytest
from hypothesis import given

from tembory_nodes import ToolCall, ToolPolicy
from tembory_nodes.contract.actions import FailedWhen
from tembory_nodes.guard.failures import judge_result
from tembory_nodes.n8n.results import judge_observation, judge_recorded
from tests import strategies

N8N = json.loads((Path(__file__).parents[2] / "fixtures/n8n/tool-results.json").read_text())
DONE = [
    None,
    "",
    [],
    {},
    False,
    "Error report filed as T-7",
    "Sent, after one timeout and an error 503",
    {"success": True, "error": "The receipt could not be mailed"},
    {"ok": True, "errors": [{"message": "deprecated"}]},
    {"imported": 98, "errors": ["row 3"]},
    {"data": {"order": {"id": 7}}, "errors": [{"message": "no avatar"}]},
    {"ticket": "T-7", "error_message": "timeout in checkout"},
    {"errors": [], "errcode": 0, "errorMessage": "none"},
    {"status": "cancelled"},
    {"id": 1, "error": "none"},
    {"door": "north", "code": 404},
    {"id": 7, "last_run": {"success": False}},
    {"statusCode": 201, "body": {"id": 7}},
]
FAILED = [
    {"success": False, "message": "Card declined"},
    {"ok": False},
    {"Success": "false"},
    {"is_error": True},
    {"status": "error", "message": "No such slot"},
    {"id": "ch_1", "status": "FAILED"},
    {"result": "failure"},
    {"status": 422, "title": "timeout must be positive"},
    {"code": 404, "message": "Not found"},
    {"errors": [{"detail": "Name is missing"}], "request_id": "r-1"},
    {"data": {"createOrder": None}, "errors": [{"message": "Sold out"}]},
    {"errorMessage": "Sold out"},
    {"statusCode": 200, "headers": {"a": "b"}, "body": {"ok": False}},
    {"success": False, "order": {"note": "the last one timed out"}},
    "ERROR: no such slot",
    "ValueError: no such slot",
    "Failed to book: the slot is taken",
    "Error: 500 seats are more than we have",
    "Error: the password reset is off",
    "Error: connect ECONNREFUSED, request aborted",
    "Error: Request failed with status code 409",
]
UNKNOWN = [
    "<html><head><title>502 Bad Gateway</title></head></html>",
    "Error: timeout of 10000ms exceeded",
    "Error: socket hang up",
    "Error: 503",
    "Error: HTTP 502",
    "TimeoutError: the calendar",
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "An error occurred while running the tool.",
    "Tool 'book' timed out after 3 seconds.",
    "Error executing tool book",
    {"error": "The operation was aborted"},
    {"error": {"code": 500, "message": "Oops"}},
    {"error": {"type": "internal_server_error"}},
    {"success": False, "message": "Gateway Timeout"},
    {"status": "timed_out"},
    {"statusCode": 503},
    {"isError": True, "content": [{"type": "text", "text": "read ECONNRESET"}]},
]


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (one, verdict)
        for verdict, all in {"succeeded": DONE, "failed": FAILED, "unknown": UNKNOWN}.items()
        for one in all
    ],
    ids=str,
)
def test_a_result_is_judged_alike_in_any_wrapping(result, verdict):
    text = result if isinstance(result, str) else json.dumps(result, indent=2)
    assert [judge_result(one) for one in (result, [result], text)] == [verdict] * 3
    assert judge_observation([{"response": text or "ok"}], FailedWhen()) == verdict


@given(strategies.json_objects)
def test_no_result_makes_the_judge_raise_and_a_plain_yes_is_never_rerun(result):
    assert judge_result(result) in ("succeeded", "failed", "unknown")
    assert judge_result({"success": True, "data": result, "error": result}) == "succeeded"


@pytest.mark.parametrize(
    ("rule", "result", "verdict"),
    [
        ({"fields": ["problem"]}, {"success": False, "error": "x"}, "succeeded"),
        ({"fields": ["problem"]}, {"success": True, "problem": "x"}, "failed"),
        ({"equals": {"status": "timeout"}}, {"status": "timeout"}, "failed"),
        ({"equals": {"status": "timeout"}}, {"error": "timeout"}, "unknown"),
        ({"prefixes": ["[no]"]}, "[no] timeout", "failed"),
        ({"prefixes": []}, "Error: x", "succeeded"),
    ],
)
def test_a_policys_own_rule_is_taken_at_its_word(rule, result, verdict):
    assert judge_result(result, FailedWhen(**rule)) == verdict


@pytest.mark.parametrize("agent", N8N)
def test_what_each_n8n_agent_tells_its_model(agent):
    def expected(case):
        is_http_error = case.startswith(("HTTP 4", "HTTP 5", "HTTP timeout"))
        if agent != "agent 3.1" and (is_http_error or case == "Code returns an empty text"):
            return "unknown"
        if case.startswith("HTTP 4") or case == "Code throws":
            return "failed"
        return "unknown" if is_http_error or case == "Code returns an object" else "succeeded"

    def judged(text):
        return judge_observation(json.loads(text) if text.startswith("[") else text, FailedWhen())

    assert {case: judged(text) for case, text in N8N[agent].items()} == {
        case: expected(case) for case in N8N[agent]
    }


def test_a_recording_tells_an_empty_result_from_an_error():
    outcomes = [
        {"result": ""},
        {"error": "out of clay"},
        {"error": "The service failed to process your request"},
    ]
    verdicts = [judge_recorded(ToolCall(name="book", **outcome), FailedWhen()) for outcome in outcomes]
    assert verdicts == ["succeeded", "failed", "unknown"]


def test_the_ledger_follows_the_judge_and_keeps_no_key(tembory, chat):
    result = {"error": "timeout, sent x-api-key: k-52417", "retry_at": "https://example.com/?order=7"}
    first = chat.guard.run("book", {}, lambda claim: result)
    assert (first.failed, first.result) == (True, result)
    assert chat.guard.run("book", {}, pytest.fail).status == "unknown"
    assert tembory.actions()[0].result == result | {"error": "timeout, sent x-api-key: ***"}
    again = chat.guard.run("book", {}, lambda claim: "ok", policy=ToolPolicy(idempotent=True))
    assert (again.status, again.failed) == ("ran", False)
