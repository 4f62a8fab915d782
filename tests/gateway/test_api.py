import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import ToolCall, Turn

CHAT = {"conversation": "test-chat"}
BOOK = CHAT | {"tool": "book", "arguments": {"slot": "09:30"}}
REFUND = CHAT | {"tool": "refund", "arguments": {"order": 12}}
TURN = {"input": "Book 09:30", "output": "Done.", "tools": [{"name": "book", "result": {"ref": "B-7"}}]}


def claim(http, intent):
    return http.post("/api/claims", json=intent).raise_for_status().json()


def report(http, decision, **outcome):
    http.post("/api/reports", json=CHAT | {"claim": decision["claim"]} | outcome).raise_for_status()


@pytest.mark.parametrize("format", ["openai", "anthropic", "langchain", "history", "text", "contract"])
def test_the_context_is_the_one_that_the_library_reads(agent, chat, format):
    agent.post("/api/turns", json=CHAT | {"turn": TURN}).raise_for_status()
    context = agent.post("/api/context", json=CHAT | {"format": format, "budget_chars": 5000})
    assert context.json() == vars(chat.read(format=format, budget_chars=5000))
    assert "B-7" in context.text


def test_a_write_happens_once_per_key_and_a_stale_one_conflicts(agent):
    write = CHAT | {"turn": TURN, "key": 17}
    first, again = (agent.post("/api/turns", json=write).json() for _ in range(2))
    assert again == first | {"duplicate": True}
    other = agent.post("/api/turns", json=write | {"turn": {"input": "Other"}})
    stale = agent.post("/api/turns", json=CHAT | {"turn": TURN, "expected_revision": 0})
    assert (other.status_code, other.json()["error"]["code"]) == (409, "key_reused")
    assert (stale.status_code, stale.json()["error"]["facts"]) == (409, {"revision": 1, "expected": 0})


@pytest.mark.parametrize(
    "conversation", ["spaces/AAA/threads/b", "../turns", "wa:+1 202?#%2F&", "会話", 4711]
)
def test_any_id_names_its_own_conversation(agent, conversation):
    agent.post("/api/turns", json={"conversation": conversation, "turn": TURN}).raise_for_status()
    (stored,) = agent.get("/api/turns", params={"conversation": conversation}).json()
    assert stored["turn"]["input"] == "Book 09:30"
    assert [each["id"] for each in agent.get("/api/conversations").json()] == [str(conversation)]


@pytest.mark.parametrize("conversation", ["", " ", None, "undefined", "{{ $json.sessionId }}", "a\0b", {}])
def test_the_trace_of_a_broken_expression_is_no_id(agent, conversation):
    response = agent.post("/api/turns", json={"conversation": conversation, "turn": TURN})
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith("Invalid request: conversation:")


def test_an_error_names_the_field_and_not_its_value(agent):
    response = agent.post("/api/turns", json=CHAT | {"turn": {"tools": [{"name": "x", "round": "PIN 4711"}]}})
    assert "turn.tools.0.round" in response.text
    assert "4711" not in response.text


def test_turns_are_listed_in_pages_of_strict_json(agent, chat):
    chat.write(Turn(input="first"))
    chat.write(Turn(input="a\ud800", tools=[ToolCall(name="x", result=math.nan), ToolCall(name="y")]))
    page = agent.get("/api/turns", params=CHAT | {"after": 1}).content.decode()
    (stored,) = json.loads(page, parse_constant=pytest.fail)
    assert stored["turn"]["input"] == "a\ufffd"
    assert [call.get("result", "missing") for call in stored["turn"]["tools"]] == ["NaN", "missing"]


def test_a_fact_is_set_corrected_and_forgotten(agent, chat):
    fact = CHAT | {"key": "address/billing"}
    for value in ("Rua A", "Rua B"):
        agent.put("/api/facts", json=fact | {"value": value}).raise_for_status()
    history = agent.get("/api/facts", params=CHAT | {"history": True}).json()
    assert {(each["value"], each["current"]) for each in history} == {("Rua A", False), ("Rua B", True)}
    assert "Rua B" in chat.read(format="text").payload
    assert [agent.delete("/api/facts", params=fact).status_code for _ in range(2)] == [204, 404]
    assert "Rua" not in chat.read(format="text").payload


def test_a_context_that_cannot_fit_is_refused_with_its_remedy(agent):
    agent.put("/api/facts", json=CHAT | {"key": "notes", "value": "x" * 500})
    response = agent.post("/api/context", json=CHAT | {"budget_chars": 100})
    assert (response.status_code, response.json()["error"]["code"]) == (422, "budget_exceeded")


def test_one_of_racing_claims_runs_and_later_ones_get_its_result(agent):
    with ThreadPoolExecutor(8) as pool:
        decisions = sorted(pool.map(lambda _: claim(agent, BOOK), range(8)), key=lambda each: each["status"])
    assert [each["status"] for each in decisions] == ["claimed"] + ["in_progress"] * 7
    report(agent, decisions[0], result={"ref": "B-7"})
    repeat = claim(agent, BOOK)
    assert (repeat["status"], repeat["result"], repeat["claim"]) == ("repeat", {"ref": "B-7"}, None)
    assert "B-7" in json.dumps(repeat["notice"])
    assert claim(agent, BOOK | {"force": True})["status"] == "claimed"


def test_a_failure_may_be_retried_and_a_read_is_never_blocked(agent):
    report(agent, claim(agent, BOOK), error="The slot is locked.")
    assert claim(agent, BOOK)["status"] == "claimed"
    report(agent, claim(agent, CHAT | {"tool": "get_price"}), result=12)
    assert claim(agent, CHAT | {"tool": "get_price"})["status"] == "claimed"


@pytest.mark.parametrize(("decision", "then"), [("approve", "claimed"), ("deny", "denied")])
def test_an_operator_decides_and_the_ledger_names_the_key(agent, operator, decision, then):
    waiting = claim(agent, REFUND)["action"]
    assert agent.get("/api/actions", params={"status": "needs_approval"}).json() == [waiting]
    decided = operator.post(f"/api/actions/{waiting['id']}/{decision}").json()
    assert decided["settled_by"].startswith("support desk (key ")
    assert claim(agent, REFUND)["status"] == then


def test_an_unknown_outcome_blocks_until_it_is_settled(agent, operator):
    report(agent, claim(agent, BOOK), unknown=True)
    blocked = claim(agent, BOOK)
    assert blocked["status"] == "unknown"
    path = f"/api/actions/{blocked['action']['id']}"
    assert operator.post(f"{path}/approve").status_code == 409
    operator.post(f"{path}/settle", json={"status": "succeeded", "result": "B-7"}).raise_for_status()
    assert claim(agent, BOOK)["result"] == "B-7"


def test_an_operator_erases_a_conversation(agent, operator):
    agent.post("/api/turns", json=CHAT | {"turn": TURN})
    assert operator.delete("/api/conversations", params=CHAT).status_code == 204
    assert agent.get("/api/turns", params=CHAT).status_code == 404


def test_pages_by_cursor_miss_no_conversation_that_is_written_to_meanwhile(agent, tembory):
    names = [f"chat-{number}" for number in range(5)]
    for name in names:
        tembory.conversation(name).write(Turn(input="Hello"))
    seen, cursor = [], 0
    while page := agent.get("/api/conversations", params={"limit": 2, "cursor": cursor}).json():
        seen, cursor = seen + [each["id"] for each in page], page[-1]["cursor"]
        tembory.conversation(names[0]).write(Turn(input="Again"))
    assert seen == names[::-1]
    assert [each["id"] for each in agent.get("/api/conversations?limit=2&offset=1").json()] == [
        "chat-4",
        "chat-3",
    ]
