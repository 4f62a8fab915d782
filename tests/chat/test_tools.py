import json
import pickle
import threading
from datetime import date
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretStr

from tembory_nodes import Claim, Execution, TemboryError, Tool, hookimpl
from tembory_nodes.plugins.registry import registry
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import answer, failure, responses

SECRET = "s3cret/key+1"
EDITOR = {"toolEditorGroups": ["admins"], "execution": Execution(user={"name": "ana", "groups": ["admins"]})}


class Shop(BaseModel):
    currency: str = "EUR"
    api_key: SecretStr = SecretStr("")


def price(sku: str, settings: Shop) -> str:
    """Look up the price of an article."""
    key = settings.api_key.get_secret_value()
    if sku == "gone":
        raise LookupError(f"404 for /prices/{quote(key, safe='')}")
    return f"12 {settings.currency} {key}".strip()


def book(day: date, guests: int = 1) -> dict:
    """Book a table."""
    return {"weekday": day.weekday(), "day": day, "guests": guests}


@pytest.fixture
def plugin():
    registry().register(SimpleNamespace(register_tools=hookimpl(lambda: [price, Tool(book)])), "shop")
    yield
    registry().unregister("shop")


def offered(model):
    return [tool["function"]["name"] for tool in model.requests[0].body.get("tools", [])]


def test_a_signature_becomes_the_schema_without_the_filled_in_parameters():
    def send(json: str, settings: Shop, claim: Claim, execution: Execution, copies: int = 1):
        """Send it."""

    tool = Tool(send)
    assert (tool.name, tool.description) == ("send", "Send it.")
    assert tool.parameters == {
        "type": "object",
        "properties": {"json": {"type": "string"}, "copies": {"type": "integer", "default": 1}},
        "required": ["json"],
        "additionalProperties": False,
    }


def test_a_tool_pickles_after_use():
    tool = Tool(partial(book, guests=2), name="book_for_two")
    assert tool.parameters == pickle.loads(pickle.dumps(tool)).parameters
    assert list(tool.parameters["properties"]) == ["day"]


def test_a_tool_needs_a_name_that_providers_accept():
    with pytest.raises(TemboryError, match="name="):
        Tool(lambda: 1)


def test_parallel_calls_run_in_order_with_converted_arguments():
    async def whoami(execution: Execution) -> str:
        return execution.user.name

    with ScriptedModel(
        [Reply(calls=[Call("book", {"day": "2026-12-25"}), Call("whoami", "")]), "ok"]
    ) as model:
        result = answer(model, tools=[book, whoami], execution=Execution(user={"name": "ana"}))
    assert responses(result) == [(False, '{"weekday":4,"day":"2026-12-25","guests":1}'), (False, "ana")]
    assert [entry["role"] for entry in result["history"]] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("book_slot", {}), "Did you mean 'book'?"),
        (Call("book", {"day": "soon"}), "day: Input should be a valid date"),
        (Call("book", {"day": "2026-12-25", "claim": {}}), "claim: Extra inputs"),
        (Call("book", '{"day": "2026-'), "valid JSON object"),
        (Call("book", "[1]"), "valid JSON object"),
        (Call("price", {"sku": "gone"}), "LookupError: 404"),
        (Call("stock"), "Out of stock"),
    ],
)
def test_a_wrong_or_failed_call_goes_back_to_the_model_as_an_error(call, told):
    stock = Tool(lambda: {"error": "Out of stock"}, name="stock")
    with ScriptedModel([call, "Sorry."]) as model:
        [(is_error, text)] = responses(answer(model, tools=[book, price, stock]))
    assert is_error
    assert told in text
    assert model.requests[1].messages[-1]["content"] == text


@pytest.mark.parametrize(
    ("parameters", "rounds"), [({}, 25), ({"maxToolRounds": 2}, 2), ({"maxToolRounds": 99}, 25)]
)
def test_rounds_are_bounded(parameters, rounds):
    with ScriptedModel(lambda request: Call("book_slot")) as model:
        result = failure(model, tools=[book], resultFilter="text", **parameters)
    assert (result["finishReason"], result["error"]["limit"]) == ("toolCalls", "max_tool_rounds")
    assert len(responses(result)) == len(model.requests) - 1 == rounds


def test_a_call_in_a_reply_that_was_cut_off_never_runs():
    ran = []
    with ScriptedModel([Reply(calls=[Call("act")], finish="length")]) as model:
        assert failure(model, tools=[Tool(lambda: ran.append(1), name="act")])["finishReason"] == "length"
    assert not ran


def test_the_deadline_ends_the_wait_for_a_tool():
    released = threading.Event()
    with ScriptedModel([Call("hang")]) as model:
        result = failure(model, tools=[Tool(lambda: released.wait(), name="hang")], deadline=500)
    released.set()
    assert result["error"]["code"] == "deadline_exceeded"


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (None, ["price"]),
        ({"book": {"enabled": True}}, ["price", "book"]),
        ({"price": {"enabled": False}}, []),
        ({"price": {"removed": True}, "book": {"enabled": True}}, ["book"]),
    ],
)
def test_a_plugins_tools_can_be_disabled_enabled_and_removed(overrides, expected):
    with ScriptedModel(["ok"]) as model:
        answer(model, tools=["price", {"name": "book", "enabled": False}], toolOverrides=overrides, **EDITOR)
    assert offered(model) == expected


@pytest.mark.usefixtures("plugin")
def test_the_model_cannot_call_a_tool_that_is_disabled_or_not_listed():
    with ScriptedModel([Reply(calls=[Call("price", {"sku": "K1"}), Call("book")]), "ok"]) as model:
        result = answer(model, tools=[{"name": "price", "enabled": False}])
    assert [text.startswith("No tool is named") for _, text in responses(result)] == [True, True]


@pytest.mark.usefixtures("plugin")
def test_the_context_can_run_a_tool_that_the_model_never_sees():
    with ScriptedModel(["ok"]) as model:
        answer(model, context='K1 costs ${tool("price", {"sku": "K1"})}.')
    assert (model.requests[0].messages[0]["content"], offered(model)) == ("K1 costs 12 EUR.", [])


def test_settings_are_overridden_only_by_an_editor():
    tools = [{"function": price, "settings": {"currency": "USD"}}]
    overrides = {"price": {"settings": {"currency": "BRL"}}}
    with ScriptedModel([Call("price", {"sku": "K1"}), "ok"] * 2) as model:
        assert responses(answer(model, tools=tools)) == [(False, "12 USD")]
        assert responses(answer(model, tools=tools, toolOverrides=overrides, **EDITOR)) == [(False, "12 BRL")]
        stranger = EDITOR | {"execution": Execution(user={"name": "bo"})}
        assert (
            failure(model, tools=tools, toolOverrides=overrides, **stranger)["error"]["code"]
            == "access_denied"
        )


@pytest.mark.parametrize(
    ("parameters", "code"),
    [
        ({"tools": ["absent"]}, "unknown_tool"),
        ({"tools": ["os:getcwd"]}, "unknown_tool"),
        ({"tools": [book], "toolOverrides": {"bok": {"enabled": False}}}, "unknown_tool"),
        ({"tools": [book, book]}, "duplicate_tool"),
        ({"tools": [{"function": price, "settings": {"currency": 5}}]}, "invalid_settings"),
        ({"tools": [{"function": price, "settings": {"curency": SECRET}}]}, "invalid_settings"),
        ({"tools": [{"function": book, "settings": {"a": 1}}]}, "invalid_settings"),
        ({"tools": [{"function": price, "credential": "shop"}]}, "missing_credential"),
        ({"tools": [{"mcp": "absent"}]}, "unknown_mcp_server"),
    ],
)
def test_a_wrong_list_of_tools_calls_no_model(parameters, code):
    with ScriptedModel([]) as model:
        result = failure(model, **parameters, **EDITOR)
    assert (result["error"]["code"], model.requests) == (code, [])
    assert SECRET not in json.dumps(result)


def test_a_secret_setting_reaches_the_tool_and_nothing_else():
    calls = [Call("price", {"sku": "K1"}), Call("price", {"sku": "gone"})]
    with ScriptedModel([Reply(calls=calls), "ok"]) as model:
        tools = [{"function": price, "credential": "shop"}]
        result = answer(model, tools=tools, credentials={"shop": {"apiKey": SECRET, "other": 1}})
    assert responses(result) == [
        (False, "12 EUR [secret]"),
        (True, "LookupError: 404 for /prices/[secret]"),
    ]
    assert "s3cret" not in json.dumps([result, [request.body for request in model.requests]])


@pytest.mark.usefixtures("plugin")
def test_an_item_may_pick_tools_but_only_an_editor_configures_them():
    configured = {"t": [{"name": "price", "settings": {"currency": "BRL"}}]}
    with ScriptedModel(["ok", "ok"]) as model:
        answer(model, {"t": ["book"]}, tools="={{ $json.t }}")
        assert failure(model, configured, tools="={{ $json.t }}")["error"]["code"] == "access_denied"
        answer(model, configured, tools="={{ $json.t }}", **EDITOR)
    assert offered(model) == ["book"]
