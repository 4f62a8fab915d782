import json
import sys
from pathlib import Path

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.mcp_server import PNG
from tests.chat.support import PROVIDERS, answer, failure, responses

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


@pytest.fixture
def url(mcp_url):
    return mcp_url


def test_one_tool_of_an_http_server_runs_with_the_hosts_credential(url):
    with ScriptedModel([Call("token"), "ok", Reply(status=400), Call("token"), "ok"]) as model:
        options = {"tools": [{"mcp": url, "name": "token", "credential": "c"}], "credentials": {"c": "t0ken"}}
        assert responses(answer(model, **options)) == [(False, "Bearer [secret]")]
        assert failure(model, **options)["error"]["code"] == "provider_rejected"
        assert failure(model, tools=[{"mcp": url, "name": "tokn"}])["error"]["code"] == "unknown_tool"
        options["tools"][0]["mcp"] = url.replace("/mcp", "/sse")
        assert responses(answer(model, **options)) == [(False, "Bearer [secret]")]
    assert len(model.requests[0].body["tools"]) == 1
    # The model's port is closed by now.
    assert failure(model, tools=[{"mcp": model.url}])["error"]["code"] == "mcp_unavailable"


@pytest.mark.parametrize(
    "credential",
    [None, {"headers": {"X-Tenant-Key": "t0ken-value"}}, {"name": "X-Tenant-Key", "value": "t0ken-value"}],
)
def test_headers_come_from_the_settings_or_a_credential_and_stay_secret(url, monkeypatch, credential):
    own = {} if credential else {"X-Tenant-Key": "t0ken-value"}
    configure(monkeypatch, command=None, url=url, headers=own)
    tools = [{"mcp": "shop", "name": "tenant", "credential": credential and "c"}]
    with ScriptedModel([Call("tenant"), "ok"]) as model:
        assert responses(answer(model, tools=tools, credentials={"c": credential})) == [(False, "[secret]")]


def test_a_header_with_a_line_break_is_refused_without_its_value(url):
    credentials = {"c": {"headers": {"X-Tenant-Key": "t0ken\nHost: other"}}}
    with ScriptedModel([]) as model:
        error = failure(model, tools=[{"mcp": url, "credential": "c"}], credentials=credentials)["error"]
    assert ("line break" in error["message"], "t0ken" in str(error)) == (True, False)


def test_structured_content_reaches_the_model_once(url):
    calls = [Call("order", {"name": "Zoë"}), Call("order", {"name": "R2"}), Call("total")]
    with ScriptedModel([Reply(calls=calls), "ok"]) as model:
        ordered, refused, total = responses(answer(model, tools=[{"mcp": url}]))
    assert json.loads(ordered[1]) == {"text": "Ordered for Zoë.", "id": "A-7"}
    assert (refused[0], "$.name" in refused[1]) == (True, True)
    assert json.loads(total[1]) == {"total": 19.99}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_image_is_shown_to_the_model_and_only_named_in_memory(url, chat, provider):
    with ScriptedModel([Call("chart"), "ok"]) as model:
        answer(model, provider=provider, tools=[{"mcp": url}], memory=True, conversationId=chat.id)
    assert json.dumps(model.requests[1].body).count(PNG) == 1
    [turn] = chat.turns()
    assert turn.tools[0].result == "Sales.\n[image: image/png]\n[image: image/tiff, not shown]"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_image_goes_by_its_content_and_is_left_out_if_the_provider_refuses_it(url, provider):
    with ScriptedModel([Call("careless"), Reply("Could not process image", status=400), "ok"]) as model:
        assert "images" in answer(model, provider=provider, tools=[{"mcp": url}])["warnings"][0]
    first, second = (json.dumps(request.body) for request in model.requests[1:])
    assert (first.count(PNG), second.count(PNG)) == (1, 0)
    assert ('"image/gif"' in first, "data:image/gif" in first, "image/png, not shown" in first) == (
        False,
        False,
        True,
    )


def test_a_model_that_takes_no_images_is_told_so(url):
    with ScriptedModel([Call("chart"), "ok"]) as model:
        answer(model, preset=model.preset(images=False), tools=[{"mcp": url}])
    assert PNG not in json.dumps(model.requests[1].body)
    assert "can't be shown" in model.requests[1].messages[-1]["content"]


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
