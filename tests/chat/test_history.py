import json

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import PROVIDERS, answer, failure, run

SIGNATURE = {"thought_signature": "sig-1", "extra_content": {"google": {"thought_signature": "sig-2"}}}
USER = {"role": "user", "text": "Hello"}
CALLED = {"role": "assistant", "toolCalls": [{"name": "book", "arguments": '{"slot": "09:30"}', "id": "a:1"}]}


def book(slot: str) -> str:
    return "B-7"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_one_nodes_history_feeds_the_next_without_doubling_the_system_entry(provider):
    with ScriptedModel([Call("book", {"slot": "09:30"}), "Booked.", "It is B-7."]) as model:
        shared = {"provider": provider, "context": "Be brief.", "historyVariable": "answer.history"}
        _, first = run(model, tools=[book], **shared)
        second = answer(model, first, text="My reference?", **shared)
    assert second["history"][:5] == first["answer"]["history"]
    assert [entry["role"] for entry in second["history"][5:]] == ["user", "assistant"]
    sent = json.dumps(model.requests[2].body)
    assert (sent.count("Be brief."), sent.count("B-7")) == (1, 1)
    assert second["toolCalls"] == []


def test_the_nodes_context_replaces_the_historys():
    history = [{"role": "system", "text": "Old."}, USER]
    with ScriptedModel(["ok"]) as model:
        result = answer(model, {"h": history}, historyVariable="h", context="New.")
    assert [entry["text"] for entry in result["history"] if entry["role"] == "system"] == ["New."]


@pytest.mark.parametrize("pasted", [json.dumps([USER], indent=2), json.dumps(json.dumps([USER]))])
def test_a_history_pasted_as_json_text_is_accepted(pasted):
    with ScriptedModel(["ok"]) as model:
        answer(model, {"h": pasted}, historyVariable="h")
    assert [message["content"] for message in model.requests[0].messages] == ["Hello", "Hi"]


@pytest.mark.parametrize(
    "entry",
    [
        "Hello",
        {"role": "robot", "text": "x"},
        {"role": ["user"]},
        {"role": "user"},
        {"role": "assistant", "content": "In another format."},
        {"role": "user", "text": "x", "dateTime": "yesterday"},
        {"role": "assistant", "toolCalls": [{"arguments": {}}]},
        {"role": "tool", "toolResponses": [{"id": "none", "response": {"content": []}}]},
    ],
)
def test_a_malformed_entry_is_named_by_its_index(entry):
    with ScriptedModel([]) as model:
        error = failure(model, {"h": [USER, entry]}, historyVariable="h")["error"]
    assert (error["code"], error["index"]) == ("invalid_history", 1)
    assert "entry 1" in error["message"]


@pytest.mark.parametrize("value", ['[{"role": "us', {"history": []}, 7])
def test_a_history_that_is_no_array_is_an_error(value):
    with ScriptedModel([]) as model:
        assert failure(model, {"h": value}, historyVariable="h")["error"]["code"] == "invalid_history"


def test_old_calls_get_a_result_and_ids_that_providers_accept():
    with ScriptedModel(["ok"]) as model:
        answer(model, {"h": [USER, CALLED, USER, CALLED]}, historyVariable="h", provider="anthropic")
    blocks = [block for message in model.requests[0].messages for block in message["content"]]
    used = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert used == [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    assert len(set(used)) == 2
    assert all(call_id.replace("_", "").isalnum() for call_id in used)


def test_provider_fields_go_back_in_the_next_round_and_through_a_saved_history():
    with ScriptedModel([Call("book", {"slot": "09:30"}, provider_fields=SIGNATURE), "Done.", "ok"]) as model:
        _, first = run(model, tools=[book])
        answer(model, json.loads(json.dumps(first)), historyVariable="answer.history")
    for request in model.requests[1:]:
        assert request.messages[1]["tool_calls"][0].items() >= SIGNATURE.items()


def test_reasoning_items_go_back_in_the_next_round_and_through_a_saved_history():
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "book", "arguments": '{"slot":"1"}'},
    ]
    with ScriptedModel([Reply(body={"output": output}), "Done.", "ok"]) as model:
        _, first = run(model, tools=[book], provider="openai-responses")
        answer(
            model,
            json.loads(json.dumps(first)),
            historyVariable="answer.history",
            provider="openai-responses",
        )
    assert [request.messages[1:3] for request in model.requests[1:]] == [output, output]


def test_thinking_goes_back_unchanged_and_is_dropped_once_the_provider_refuses_it():
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "tool_use", "id": "t1", "name": "book", "input": {"slot": "1"}},
    ]
    stale = Reply("Invalid `signature` in `thinking` block", status=400)
    with ScriptedModel([Reply(body={"content": content}), "Done.", stale, "ok"]) as model:
        _, first = run(model, tools=[book], provider="anthropic")
        answer(model, first, historyVariable="answer.history", provider="anthropic")
    assert [request.messages[1]["content"] for request in model.requests[1:]] == [
        content,
        content,
        content[1:],
    ]
