import json
import socket
import subprocess
import sys
from pathlib import Path

from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import answer, failure, responses

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def configure(monkeypatch, *args, command=sys.executable, **fields):
    monkeypatch.setenv(
        "TEMBORY_MCP_SERVERS", json.dumps({"shop": {"command": command, "args": args, **fields}})
    )


def test_tools_of_a_stdio_server_run_and_its_death_is_an_error_result(monkeypatch):
    configure(monkeypatch, SERVER, env={"SHOP_TOKEN": "t0ken-value"})
    calls = [Call("stock_count", {"sku": sku}) for sku in ("K1", "gone", 5)] + [Call("token"), Call("crash")]
    with ScriptedModel([Reply(calls=calls), "ok"]) as model:
        counted, gone, wrong, token, crashed = responses(answer(model, tools=[{"mcp": "shop"}]))
    assert (counted, token) == ((False, "3 of K1"), (False, "[secret]"))
    assert (gone[0], "No such article." in gone[1]) == (True, True)
    assert (wrong[0], "$.sku" in wrong[1]) == (True, True)
    assert crashed[0]
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Count the articles in stock."


def test_a_refusal_may_be_tried_again_and_an_exception_may_not(monkeypatch, tembory):
    configure(monkeypatch, SERVER)
    tools = [{"mcp": "shop", "name": "stock.count", "policy": {}}, {"mcp": "shop", "name": "late"}]
    with ScriptedModel(
        [Reply(calls=[Call("stock_count", {"sku": "gone"}), Call("late")] * 2), "ok"]
    ) as model:
        told = responses(answer(model, tools=tools, guard=True, conversationId="a"))
    assert [action.status for action in reversed(tembory.actions())] == ["failed", "unknown", "failed"]
    assert ["unknown" in text for _, text in told] == [False, True] * 2


def test_one_tool_of_an_http_server_runs_with_the_hosts_credential():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen(
            [sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()]
        )
    try:
        with ScriptedModel([Call("token"), "ok", Reply(status=400), Call("token"), "ok"]) as model:
            options = {
                "tools": [{"mcp": url, "name": "token", "credential": "c"}],
                "credentials": {"c": "t0ken"},
            }
            assert responses(answer(model, **options)) == [(False, "Bearer [secret]")]
            assert failure(model, **options)["error"]["code"] == "provider_rejected"
            assert failure(model, tools=[{"mcp": url, "name": "tokn"}])["error"]["code"] == "unknown_tool"
            options["tools"][0]["mcp"] = url.replace("/mcp", "/sse")
            assert responses(answer(model, **options)) == [(False, "Bearer [secret]")]
    finally:
        process.kill()
        process.wait()
    assert len(model.requests[0].body["tools"]) == 1
    assert failure(model, tools=[{"mcp": url}])["error"]["code"] == "mcp_unavailable"


def test_a_server_that_does_not_start_is_named_with_its_last_words(monkeypatch):
    configure(monkeypatch, "-c", "raise SystemExit('No licence file.')")
    with ScriptedModel([]) as model:
        message = failure(model, tools=[{"mcp": "shop"}])["error"]["message"]
    assert "'shop'" in message
    assert "No licence file." in message


def test_a_server_that_never_answers_times_out(monkeypatch):
    configure(monkeypatch, "-c", "import sys; sys.stdin.read()", timeout_seconds=0.2)
    with ScriptedModel([]) as model:
        assert failure(model, tools=[{"mcp": "shop"}])["error"]["code"] == "mcp_unavailable"
