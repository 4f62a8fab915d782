import json
import math
import re
import socket
from contextlib import ExitStack

import pytest

from tembory_nodes import Execution, TemboryError, run_node
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import PROVIDERS, answer, failure, run

SCHEMA = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}


def price(sku: str) -> dict:
    """Look up a price."""
    return {"sku": sku, "price": 12}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_result_and_history_have_exactly_the_documented_shape(provider):
    with ScriptedModel([Call("price", {"sku": "K1"}, id="call_1"), 'It is {"price": 12}']) as model:
        result = answer(model, provider=provider, context="Be brief.", tools=[price])
    for entry in result["history"]:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("dateTime"))
    call = {"name": "price", "arguments": {"sku": "K1"}, "contextId": "call_1", "id": "call_1"}
    response = {"isError": False, "content": [{"type": "text", "text": '{"sku":"K1","price":12}'}]}
    chat = {"environment": "chat"}
    assert result == {
        "finishReason": "stop",
        "tokens": {"input": 20, "output": 10, "total": 30},
        "parsed": {"json": [{"price": 12}], "xml": [], "code": []},
        "text": 'It is {"price": 12}',
        "history": [
            {"role": "system", "text": "Be brief."},
            {"role": "user", "text": "Hi", "attachments": [], "attachmentsTexts": [], **chat},
            {"role": "assistant", "text": "", "toolCalls": [call], **chat},
            {
                "role": "tool",
                "toolResponses": [{"name": "price", "id": "call_1", "response": response}],
                **chat,
            },
            {"role": "assistant", "text": 'It is {"price": 12}', "toolCalls": [], **chat},
        ],
        "toolCalls": [call],
    }


def test_prompt_parts_are_joined_and_the_context_follows_the_presets():
    with ScriptedModel(["ok"]) as model:
        preset = model.preset(context="First.")
        answer(
            model, {"n": 7}, preset=preset, context="Second.", preText="A", text="", postText="={{ $json.n }}"
        )
    assert model.requests[0].messages == [
        {"role": "system", "content": "First.\nSecond."},
        {"role": "user", "content": "A\n7"},
    ]


def test_a_plain_chat_touches_no_database_and_answers_to_its_alias(monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", "not a database")
    with ScriptedModel(lambda request: request.messages[-1]["content"].upper()) as model:
        parameters = {
            "preset": model.preset(),
            "text": "={{ $json.q }}",
            "dataVariable": "a",
            "resultFilter": "text",
        }
        outlets = run_node("agorum.ai.chat", parameters, [{"json": {"q": "x"}}, {"json": {"q": "y"}}])
    assert [item["json"] for item in outlets["default"]] == [{"q": "x", "a": "X"}, {"q": "y", "a": "Y"}]
    assert outlets["error"] == outlets["inProgress"] == []


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({}, "dataVariable"),
        ({"dataVariable": "a", "resultFilter": "yaml"}, "resultFilter"),
        ({"dataVariable": "a", "outputSchema": {"type": "thing"}}, "outputSchema"),
        ({"dataVariable": "a", "preset": {"provider": "openai", "apiKey": "k"}}, "apiKey"),
    ],
)
def test_wrong_parameters_are_refused_by_name(parameters, named):
    with pytest.raises(TemboryError, match=named):
        run_node("temboryAiChat", parameters, [])


@pytest.mark.parametrize(
    ("kind", "expected"), [("JSON", {"n": 1}), ("Xml", "<a/>"), ("code", "ls"), ("={{ $json.kind }}", "ls")]
)
def test_a_filter_gives_the_first_match_in_any_letter_case(kind, expected):
    with ScriptedModel(['{"n": 1} {"n": 2} <a/> <b/>\n```\nls\n```']) as model:
        assert answer(model, {"kind": "CODE"}, resultFilter=kind) == expected


def test_a_filter_without_a_match_leaves_the_variable_undefined():
    with ScriptedModel(["No data."]) as model:
        assert run(model, {"answer": "stale", "kept": 1}, resultFilter="json") == ("default", {"kept": 1})


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("kind", ["", "json", "text"])
@pytest.mark.parametrize(
    ("reply", "finish", "code"),
    [
        (Reply('{"lines":[{"qty":1},{"qty":2}', finish="length"), "length", "reply_cut_off"),
        (Reply('{"qty":1} and', finish="length"), "length", "reply_cut_off"),
        (Reply("I can't help with that.", finish="refusal"), "contentFilter", "refused"),
        (Reply(""), "stop", "empty_reply"),
    ],
)
def test_an_incomplete_reply_never_passes_as_an_answer(provider, kind, reply, finish, code):
    with ScriptedModel([reply]) as model:
        result = failure(model, provider=provider, resultFilter=kind)
    assert (result["finishReason"], result["error"]["code"], result["text"]) == (finish, code, reply.text)
    assert result["parsed"]["json"] == []


def test_a_spent_quota_leaves_by_the_error_outlet_with_the_whole_structure():
    spent = Reply(status=429, body={"error": {"code": "insufficient_quota", "message": "No credit."}})
    with ScriptedModel([spent]) as model:
        result = failure(model, resultFilter="text")
    assert result.keys() == {"finishReason", "tokens", "parsed", "text", "history", "toolCalls", "error"}
    assert result["error"]["code"] == "quota_exhausted"


def test_an_empty_prompt_calls_no_model():
    with ScriptedModel([]) as model:
        assert failure(model, text="={{ $json.missing }}")["error"]["code"] == "empty_prompt"
    assert not model.requests


def test_the_deadline_ends_a_call_that_hangs():
    with ScriptedModel([Reply(delay_seconds=math.inf)]) as model:
        assert failure(model, deadline=100)["error"]["code"] == "deadline_exceeded"


def test_the_connect_timeout_does_not_limit_a_slow_reply():
    with ScriptedModel([Reply("Late.", delay_seconds=0.5)]) as model:
        assert answer(model, apiTimeout=300)["text"] == "Late."


@pytest.mark.parametrize(("parameters", "seconds"), [({"apiTimeout": 50}, "0.05 s"), ({}, "0.08 s")])
def test_the_connect_timeout_is_the_nodes_or_else_the_presets(parameters, seconds):
    with ExitStack() as stack, ScriptedModel([]) as model:
        # A listener whose queue is full lets further connections hang.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(4):
            waiting = stack.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(listener.getsockname())
        preset = model.preset(baseUrl=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", apiTimeout=80)
        error = failure(model, preset=preset, **parameters)["error"]
    assert error["code"] == "connect_timeout"
    assert seconds in error["message"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_invalid_json_is_repaired_once(provider):
    with ScriptedModel(['{"total": "12 EUR"}', 'Was {"total": "x"}, now {"total": 12}']) as model:
        assert answer(model, provider=provider, outputSchema=SCHEMA, resultFilter="json") == {"total": 12}
    assert "$.total" in json.dumps(model.requests[1].messages[-1])


def test_a_second_invalid_answer_is_an_error():
    with ScriptedModel(lambda request: '{"sum": 12}') as model:
        result = failure(model, outputSchema=json.dumps(SCHEMA), resultFilter="json")
    assert (result["error"]["code"], len(model.requests)) == ("schema_mismatch", 2)
    assert "'total' is a required property" in result["error"]["problems"][0]


def test_a_schemas_reference_is_never_fetched():
    with ScriptedModel(["{}"]) as model:
        result = failure(model, outputSchema={"$ref": f"{model.url}/schema.json"})
    assert "$ref" in result["error"]["message"]


@pytest.mark.parametrize(
    ("rights", "user", "allowed"),
    [
        ({"allowedUsers": ["ana"]}, {"name": "ana"}, True),
        ({"allowedUsers": ["ana"], "allowedGroups": ["sales"]}, {"name": "bo", "groups": ["sales"]}, True),
        ({"allowedUsers": ["ana"]}, {"name": "bo", "groups": ["ana"]}, False),
        ({"allowedGroups": ["sales"]}, None, False),
        ({"allowedUsers": []}, {"name": "ana"}, False),
        ({"allowedUsers": "={{ $vars.missing }}"}, {"name": "ana"}, False),
    ],
)
def test_only_named_users_and_groups_reach_the_model(rights, user, allowed):
    with ScriptedModel(["ok"]) as model:
        outlet, data = run(model, execution=Execution(user=user), **rights)
    assert (outlet, len(model.requests)) == (("default", 1) if allowed else ("error", 0))
    assert allowed or data["answer"]["error"]["code"] == "access_denied"


@pytest.mark.parametrize("key", [{"provider": "openai"}, {"credential": "work"}])
def test_an_item_cannot_say_where_a_key_is_sent(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-1")
    with ScriptedModel([]) as model:
        result = failure(
            model, {"p": model.preset(**key)}, preset="={{ $json.p }}", credentials={"work": "key-2"}
        )
    assert (result["error"]["code"], model.requests) == ("access_denied", [])
