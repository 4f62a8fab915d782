"""Sends the requests that n8n really sent, and answers them as its model did."""

import json
from pathlib import Path

import pytest

from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import transcript

FIXTURES = Path(__file__).parents[3] / "fixtures/proxy"


def recording(name):
    return [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_text().splitlines()]


def as_reply(recorded):
    if not recorded["request"].get("stream"):
        return Reply(body=recorded["response"])
    message = recorded["response"]["choices"][0]["message"]
    return Reply(
        message["content"] or "", [Call(**c["function"], id=c["id"]) for c in message.get("tool_calls", [])]
    )


def live_input(request):
    return next(message["content"] for message in reversed(request["messages"]) if message["role"] == "user")


@pytest.fixture
def send(proxy, key, model):
    def post(recorded, conversation=None):
        model.steps.clear()
        model.will(as_reply(recorded))
        headers = {"X-Tembory-Conversation": conversation} if conversation else {}
        response = http.post(recorded["path"], json=recorded["request"], headers=headers)
        assert response.status_code == 200, response.text
        return response

    with proxy.http(key) as http:
        yield post


@pytest.mark.parametrize("name", ["responses_with_metadata", "chat_with_marker", "chat_streaming"])
def test_a_turn_is_stored_and_shown_with_its_true_arguments(send, model, tembory, name):
    for recorded in recording(name):
        response = send(recorded, "sess-u" if name == "chat_streaming" else None)
        assert recorded["request"]["stream"] or response.json() == recorded["response"]
        assert model.requests[-1].body["tools"] == recorded["request"]["tools"]

    [turn] = tembory.conversation("sess-u").turns()
    assert [(call.name, call.round, list(call.arguments)) for call in turn.tools] == [
        ("Check_Slots", 0, ["date"]),
        ("Get_Price", 1, ["service"]),
    ]
    assert (turn.tools[0].result[0]["slots"], turn.output) == (
        ["09:30", "14:00", "16:15"],
        "Three slots; 45 EUR.",
    )
    assert ("call", 'Get_Price {"service": "tune-up"}') in transcript(model.requests[-1])
    assert "[session:" not in json.dumps(model.requests[-1].body)


def test_parallel_calls_are_one_round_again(send, model, chat):
    for recorded in recording("parallel_calls_split"):
        send(recorded, "noor")

    [turn] = chat.turns()
    assert [call.round for call in turn.tools] == [0, 0, 1]
    assert [len(m["tool_calls"]) for m in model.requests[-1].messages if m["role"] == "assistant"] == [2, 1]


@pytest.mark.parametrize(
    ("name", "tools"),
    [
        (
            "three_items_mixed_up",
            [
                ["Check_Slots", "Book_Appointment"],
                ["Check_Slots", "Book_Appointment"],
                ["Get_Price", "Calculator"],
            ],
        ),
        ("finished_items_asked_again", [[], ["Check_Slots"], ["Get_Price", "Calculator"]]),
    ],
)
def test_each_item_keeps_its_own_calls(send, model, tembory, name, tools):
    recorded_requests = recording(name)
    inputs = list(dict.fromkeys(live_input(recorded["request"]) for recorded in recorded_requests))
    for recorded in recorded_requests:
        # n8n's memory node, which mixes the items too, has been taken out of the workflow.
        messages, text = recorded["request"]["messages"], live_input(recorded["request"])
        del messages[1 : max(index for index, message in enumerate(messages) if message["role"] == "user")]
        send(recorded, f"item-{inputs.index(text)}")

    turns = [turn for number in range(3) for turn in tembory.conversation(f"item-{number}").turns()]
    assert [[call.name for call in turn.tools] for turn in turns] == tools
    for request in model.requests:
        own = {call.id for call in turns[inputs.index(live_input(request.body))].tools}
        assert {message["tool_call_id"] for message in request.messages if message["role"] == "tool"} <= own


@pytest.mark.parametrize("node", ["anthropic", "gemini", "azure"])
def test_the_other_model_nodes_turns_are_stored_and_shown_once(send, model, tembory, node):
    for recorded in recording(f"{node}_with_memory"):
        send(recorded)

    booked, _ = tembory.conversation("chat-1").turns()
    assert [call.result for call in booked.tools] == [[{"id": "C-12", "free": 4}], [{"reference": "BK-301"}]]
    assert [text for _, text in transcript(model.requests[-1]) if text != "Let me look."] == [
        "You book pottery courses.",
        "Book me a course in Lübeck.",
        r'Find_Courses {"town": "L\u00fcbeck", "limit": 2}',
        '[{"id":"C-12","free":4}]',
        'Book_Seat {"course": "C-12", "gift": false, "extras": {"apron": "L"}}',
        '[{"reference":"BK-301"}]',
        "Your seat is booked: BK-301.",
        "What was the reference?",
    ]
