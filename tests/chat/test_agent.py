import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, SecretStr

from tembory_nodes import Claim, Execution, Tool, ToolPolicy, guarded, run_node
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.chat.support import PROVIDERS, answer, failure, responses, run
from tests.support import eventually, leases

ITEM = {"sessionId": "test-chat"}
BOOK = Call("book", {"slot": "09:30"})
SIGNATURE = {"thought_signature": "sig-1"}


@pytest.fixture
def booked():
    return []


@pytest.fixture
def agent(booked, project):
    def book(slot: str, claim: Claim) -> dict:
        booked.append(claim.idempotency_key)
        return {"ref": "B-7"}

    return {"item": ITEM, "memory": True, "tools": [book]}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_one_turn_is_stored_and_the_next_sees_its_tool_result_once(provider, agent, chat):
    with ScriptedModel([BOOK, "Done.", "B-7."]) as model:
        answer(model, text="Book 09:30", context="Be brief.", provider=provider, **agent)
        [turn] = chat.turns()
        answer(model, text="My reference?", context="Be brief.", provider=provider, **agent)
    [call] = turn.tools
    assert (turn.input, turn.output, call.name, call.result) == (
        "Book 09:30",
        "Done.",
        "book",
        {"ref": "B-7"},
    )
    sent = json.dumps(model.requests[2].body)
    assert (sent.count("B-7"), sent.count("Be brief."), sent.count("My reference?")) == (1, 1, 1)


def test_provider_fields_go_back_after_save_and_load(agent):
    with ScriptedModel([Call("book", {"slot": "09:30"}, provider_fields=SIGNATURE), "Done.", "ok"]) as model:
        answer(model, **agent)
        answer(model, **agent)
    for request in model.requests[1:]:
        [call] = [call for message in request.messages for call in message.get("tool_calls", ())]
        assert call["thought_signature"] == "sig-1"


def test_reasoning_items_go_back_after_save_and_load(agent):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "book", "arguments": '{"slot":"1"}'},
    ]
    with ScriptedModel([Reply(body={"output": output}), "Done.", "ok"]) as model:
        answer(model, provider="openai-responses", **agent)
        answer(model, provider="openai-responses", **agent)
    assert [item for item in model.requests[2].messages if "id" in item] == output


def test_a_repeated_action_is_answered_without_running_and_its_tool_is_flagged(agent, booked, chat):
    with ScriptedModel([BOOK, "Done.", BOOK, "Already done."]) as model:
        answer(model, **agent)
        [(is_error, notice)] = responses(answer(model, **agent))
    assert (len(booked), is_error, "B-7" in notice) == (1, False, True)
    assert chat.guard.claim("book", {"slot": "09:30"}).action.undeclared


@pytest.mark.parametrize("declared_by", ["entry", "host", "tool", "guard off"])
def test_a_read_is_never_blocked(declared_by, agent, booked, monkeypatch):
    [book] = agent["tools"]
    if declared_by == "host":
        monkeypatch.setenv("TEMBORY_POLICIES", '{"book": {"kind": "read"}}')
    agent |= {
        "entry": {"tools": [{"function": book, "policy": {"kind": "read"}}]},
        "tool": {"tools": [Tool(book, policy=ToolPolicy(kind="read"))]},
        "guard off": {"guard": False},
    }.get(declared_by, {})
    with ScriptedModel([BOOK, BOOK, "Done."]) as model:
        answer(model, **agent)
    assert len(booked) == 2


def test_the_guard_works_without_memory(agent, booked, chat):
    with ScriptedModel([BOOK, "Done."] * 2) as model:
        for _ in range(2):
            answer(model, **agent | {"memory": False, "guard": True})
    assert (len(booked), list(chat.turns())) == (1, [])


def test_a_tool_that_needs_approval_does_not_run(agent, booked):
    agent["tools"] = [{"function": agent["tools"][0], "policy": {"approval": True}}]
    with ScriptedModel([BOOK, "It waits."]) as model:
        [(is_error, notice)] = responses(answer(model, **agent))
    assert (booked, is_error, "approv" in notice) == ([], True, True)


@pytest.mark.parametrize("same", [{"key": "m1"}, {"execution": Execution(id="run-7")}])
def test_a_retry_of_a_finished_turn_gets_the_first_answer_and_calls_no_model(same, agent, chat):
    with ScriptedModel([BOOK, '{"ref": "B-7"}']) as model:
        first, second = answer(model, **agent, **same), answer(model, **agent, **same)
    assert (second["duplicate"], second["parsed"], second["tokens"]["total"]) == (True, first["parsed"], 0)
    assert [entry["role"] for entry in second["history"]] == ["user", "assistant", "tool", "assistant"]
    assert (len(model.requests), len(list(chat.turns()))) == (2, 1)


def test_a_failed_turn_keeps_its_tools_and_its_retry_repeats_none(agent, booked, chat):
    with ScriptedModel([BOOK, Reply("Half an ans", finish="length"), BOOK, "Done."]) as model:
        assert len(failure(model, key="m1", **agent)["toolCalls"]) == 1
        answer(model, key="m1", **agent)
    stored = [(turn.status, turn.output, len(turn.tools)) for turn in chat.turns()]
    assert (stored, len(booked)) == ([("failed", "", 1), ("completed", "Done.", 1)], 1)


def test_two_messages_at_once_take_turns(agent, database_url, project):
    first_asked = threading.Event()

    def script(request):
        if not first_asked.is_set():
            first_asked.set()
            eventually(lambda: leases(database_url, project) == 2)
        return "Noted."

    with ScriptedModel(script) as model, ThreadPoolExecutor() as threads:
        first = threads.submit(answer, model, text="Friday", **agent)
        first_asked.wait(30)
        answer(model, text="No, Saturday", **agent)
        first.result()
    assert "Friday" in json.dumps(model.requests[1].body)


def test_the_agents_model_and_prompt_write_the_summary(agent):
    agent["memory"] = {"consolidation": "always"}

    def script(request):
        return Reply(status=400) if "response_format" in request.body else "Noted."

    with ScriptedModel(script) as model:
        for text in ("My order is 4417, and I want it sent to Lisbon.", "Thanks"):
            answer(model, text=text, context="Sell lamps.", preset=model.preset(model="gpt-5-mini"), **agent)
    summary, last = model.requests[1], model.requests[-1]
    assert ("Sell lamps." in json.dumps(summary.body), summary.body["reasoning_effort"]) == (True, "low")
    assert (json.dumps(last.body).count("Sell lamps."), "reasoning_effort" in last.body) == (1, False)


def test_memory_tools_are_offered_on_request(agent):
    with ScriptedModel(["ok", Call("remember", {"key": "city", "value": "Porto"}), "Noted."]) as model:
        answer(model, **agent)
        [(is_error, _)] = responses(answer(model, **agent | {"memory": {"tools": True}}))
    assert ([len(request.body["tools"]) for request in model.requests[:2]], is_error) == ([1, 5], False)


def test_a_secret_reaches_neither_the_turn_nor_the_ledger(agent, chat):
    class Bank(BaseModel):
        key: SecretStr

    def pay(settings: Bank) -> None:
        raise TimeoutError(f"No answer for {settings.key.get_secret_value()}")

    agent["tools"] = [{"function": pay, "settings": {"key": "hunter2"}}]
    with ScriptedModel([Call("pay"), "Unsure."]) as model:
        answer(model, **agent)
    blocked = chat.guard.claim("pay", {})
    assert blocked.status == "unknown"
    assert "hunter2" not in repr([blocked.action, *chat.turns()])


@pytest.mark.parametrize(
    ("parameters", "item"), [({}, {"text": "Hi"}), ({"conversationId": "=wa:{{ $json.from }}"}, ITEM)]
)
def test_no_conversation_id_calls_no_model(parameters, item):
    with ScriptedModel([]) as model:
        assert failure(model, item, memory=True, **parameters)["error"]["code"] == "no_conversation_id"


def test_nothing_runs_while_the_database_is_down(agent, booked, monkeypatch, tmp_path):
    monkeypatch.setenv("TEMBORY_URL", f"postgresql:///postgres?host={tmp_path}")
    monkeypatch.setenv("TEMBORY_RECONNECT_SECONDS", "0")
    with ScriptedModel([BOOK]) as model:
        result = failure(model, apiTimeout=200, **agent | {"memory": False, "guard": True})
    assert (result["error"]["code"], booked) == ("store_unavailable", [])


def test_a_turn_that_the_memory_node_opened_is_finished(agent, chat):
    [opened] = run_node("temboryAgentMemoryV2", {"operation": "open", "input": "Hi"}, [{"json": ITEM}])[
        "default"
    ]
    with ScriptedModel([BOOK, "Done."]) as model:
        outlet, data = run(model, **agent | {"item": opened["json"]})
    assert (outlet, "temboryTurn" in data) == ("default", False)
    assert [(turn.output, len(turn.tools)) for turn in chat.turns()] == [("Done.", 1)]


def test_a_tool_that_guards_itself_is_claimed_once(agent, booked):
    @guarded
    def book(slot: str) -> str:
        booked.append(slot)
        return "B-7"

    with ScriptedModel([BOOK, BOOK, "Done."]) as model:
        assert responses(answer(model, **agent | {"tools": [book]})) == [(False, "B-7")] * 2
    assert booked == ["09:30"]


@pytest.mark.parametrize("declared_by", ["entry", "host"])
def test_a_tool_that_needs_approval_never_runs_without_the_guard(agent, booked, declared_by, monkeypatch):
    entry = {"function": agent["tools"][0]}
    if declared_by == "host":
        monkeypatch.setenv("TEMBORY_POLICIES", '{"book": {"approval": true}}')
    else:
        entry["policy"] = {"approval": True}
    with ScriptedModel([BOOK, "Done."]) as model:
        assert failure(model, tools=[entry])["error"]["code"] == "approval_needs_guard"
    assert (booked, model.requests) == ([], [])


@pytest.mark.parametrize(("last", "status"), [("Done.", "completed"), (Reply(status=400), "failed")])
def test_a_retried_item_leaves_one_turn_whichever_way_it_ends(agent, booked, chat, last, status):
    with ScriptedModel([BOOK, Reply(status=400), BOOK, last]) as model:
        run(model, **agent, retryOnFail={"tries": 2, "wait": 0})
    [turn] = chat.turns()
    assert (turn.status, [call.name for call in turn.tools], len(booked)) == (status, ["book"], 1)


def test_a_fact_that_the_system_prompts_tool_sets_is_in_that_turns_context(chat):
    def load_profile() -> str:
        chat.facts.set("plan", "Platinum")
        return "loaded"

    chat.write({"input": "Hello", "output": "Hello."})
    with ScriptedModel(["Fine."]) as model:
        answer(
            model,
            context='${tool("load_profile", {})}',
            tools=[load_profile],
            memory=True,
            conversationId=chat.id,
        )

    assert "plan: Platinum" in json.dumps(model.requests[0].messages)
