"""MCP tools behind the guard, on a server that answers as it is told to."""

import json
from contextlib import contextmanager

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import answer, failure

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}, "notify": {"default": True}}}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("shop.refund", "shop.undo")]
KEY = "Zq8w7Hunter2XyLmN0pQrStUvWxYz0123456789AbCdEfGhJkTail99"
REFUND, UNDO = Call("shop_refund", {"order": 31}), Call("shop_undo")


def says(text, is_error=False):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}


@contextmanager
def shop(ending, tools=TOOLS):
    """Yields the server's URL, and the names of the tools that were called."""
    called = []
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
    answers = {
        "initialize": {"result": {"protocolVersion": "2025-06-18", **about}},
        "tools/list": {"result": {"tools": tools}},
        "tools/call": ending,
    }

    def serve(request):
        if "id" not in request.body:
            return Reply(status=202, body=b"")
        if request.body["method"] == "tools/call":
            called.append(request.body["params"]["name"])
        said = answers.get(request.body["method"], {"error": {"code": -32601, "message": "No such method."}})
        return (
            said
            if isinstance(said, Reply)
            else Reply(body={"jsonrpc": "2.0", "id": request.body["id"], **said})
        )

    with ScriptedModel(serve) as server:
        yield f"{server.url}/mcp", called


def called_for(calls, ending=None):
    with shop(ending or says("Done.")) as (url, called), ScriptedModel([*calls, "ok"]) as model:
        answer(model, tools=[{"mcp": url}], guard=True, conversationId="a")
    return called


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ({"result": {"content": []}}, "succeeded"),
        (says('{"success": false}'), "failed"),
        (says("No such order.", is_error=True), "failed"),
        ({"error": {"code": -32602, "message": "Unknown order"}}, "failed"),
        (Reply(status=401, body=b""), "failed"),
        (says("The bank timed out.", is_error=True), "unknown"),
        (says("Error executing tool shop.refund: 'iban'", is_error=True), "unknown"),
        (Reply(status=202, body=b""), "unknown"),
        (Reply(status=500, body=b""), "unknown"),
    ],
)
def test_only_a_certain_failure_runs_again(tembory, ending, status):
    called = called_for([REFUND, Call("shop_refund", {"order": 31, "notify": True})], ending)
    assert [action.status for action in tembory.actions()] == [status] * len(called)
    assert len(called) == (2 if status == "failed" else 1)


@pytest.mark.parametrize(
    "policies",
    [
        {"shop.refund": {"approval": True}},
        {"shop.refund": {"approval": True}, "shop_refund": {"pick": ["order"]}},
    ],
)
def test_an_approval_holds_under_the_tools_own_name(tembory, monkeypatch, policies):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps(policies))
    assert called_for([REFUND]) == []
    assert [(action.status, action.undeclared) for action in tembory.actions()] == [("needs_approval", False)]
    with shop(says("Done.")) as (url, _), ScriptedModel([]) as model:
        assert failure(model, tools=[{"mcp": url}])["error"]["code"] == "approval_needs_guard"


def test_a_reset_holds_under_the_tools_own_name(tembory, monkeypatch):
    policies = {"shop_refund": {"reset_by": ["shop.undo"]}, "shop.undo": {"kind": "read"}}
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps(policies))
    assert called_for([REFUND, REFUND, UNDO, REFUND]) == ["shop.refund", "shop.undo", "shop.refund"]


def test_an_error_that_shortens_a_key_shows_no_end_of_it_and_a_plain_header_stays_in_data():
    credentials = {"c": {"headers": {"X-Api-Key": KEY, "X-Tenant": "acme"}}}
    told = []
    for ending in ({"result": {"content": f"bad {KEY}"}}, says(f"acme-17 for {KEY}")):
        with shop(ending) as (url, _), ScriptedModel([REFUND, "ok"]) as model:
            answer(model, tools=[{"mcp": url, "credential": "c"}], credentials=credentials)
        told.append(model.requests[1].messages[-1]["content"])
    assert ("[secret]" in told[0], "Hunter" in told[0], "Tail99" in told[0]) == (True, False, False)
    assert told[1] == "acme-17 for [secret]"


def test_nor_does_the_error_about_a_malformed_list_of_tools():
    with shop(says("Done."), tools=f"bad {KEY}") as (url, _), ScriptedModel([]) as model:
        said = failure(model, tools=[{"mcp": url, "credential": "c"}], credentials={"c": KEY})["error"][
            "message"
        ]
    assert ("[secret]" in said, "Hunter" in said, "Tail99" in said) == (True, False, False), said
