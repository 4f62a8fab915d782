"""What a model needs of its history: the order of roles, its own reasoning, cache marks, and no refused parameter."""

import json
import re

import openai
import pytest

from tembory_nodes import Turn
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import ANTHROPICS, GEMINIS, speaking, transcript
from tests.gateway.proxy.wire import chunk, stream

BOOK = Call("book", {"slot": "09:30"})
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
MARK = {"type": "ephemeral"}


def test_a_history_is_fitted_to_the_model_that_the_client_names(plain_agent, model, chat):
    chat.facts.set("phone", "555-0101")
    chat.write(Turn(input="Anyone there?", status="failed"))
    model.will(Call("book", id="call_of_another_shape"), "Booked.")

    [booking] = plain_agent.say("Book", model="mistral-large").calls
    plain_agent.report((booking, "B-7"), model="mistral-large")

    sent = model.requests[-1]
    assert re.fullmatch(
        "system (user assistant )*user call result", " ".join(role for role, _ in transcript(sent))
    )
    assert re.fullmatch("[A-Za-z0-9]{9}", sent.messages[-1]["tool_call_id"])
    assert all(text in str(sent.body) for text in ("555-0101", "Anyone there?", "You run a workshop."))


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        ("/v1/chat/completions", {"temperature": 0.5, "stream": True}),
        ("/v1/messages", {"temperature": 0.5}),
        ("/v1/models/m:generateContent", {"generationConfig": {"temperature": 0.5}}),
    ],
)
def test_a_refused_parameter_is_left_out_and_the_client_and_the_log_are_told(
    proxy, key, model, caplog, path, asked
):
    model.will(Reply("`temperature` is not supported with this model.", status=400), "Hello.")
    history = {"messages": [{"role": "user", "content": "Hi"}], "contents": [{"parts": [{"text": "Hi"}]}]}

    with proxy.http(key) as http:
        response = http.post(path, json=history | asked, headers={"x-tembory-conversation": "noor"})

    assert "Hello." in response.text
    assert ["temperature" in str(request.body) for request in model.requests] == [True, False]
    assert "temperature" in response.headers["x-tembory-warning"]
    assert response.headers["x-tembory-warning"] in caplog.messages


def test_a_refused_request_is_tried_only_once_more(plain_agent, model):
    model.will(*(Reply(f"Unsupported parameter: {name}", status=400) for name in ("top_p", "seed")), "Hello.")

    with pytest.raises(openai.BadRequestError, match="seed"):
        plain_agent.say("Hi", top_p=0.5, seed=1)


@speaking("chat", "chat-streamed", "responses", "anthropic", "gemini")
def test_reasoning_between_marks_is_not_stored_or_replayed_as_the_answer(agent, model, chat):
    agent.keeps_history = True
    model.will("<think>A draft.</think>Hello.", "Bye.")

    agent.say("Hi")
    agent.say("Thanks")

    assert [turn.output for turn in chat.turns()] == ["Hello.", "Bye."]
    assert [text for _, text in transcript(model.requests[-1])[1:]] == ["Hi", "Hello.", "Thanks"]


@speaking("chat", "chat-streamed")
def test_reasoning_content_returns_with_its_call_in_later_turns_too(agent, model, chat):
    call = {"id": "c", "type": "function", "function": {"name": "book", "arguments": "{}"}}
    pieces = (
        chunk(reasoning_content="It is "),
        chunk("tool_calls", reasoning_content="free.", tool_calls=[call]),
    )
    said = {"role": "assistant", "reasoning_content": "It is free.", "tool_calls": [call]}
    whole = Reply(body={"choices": [{"message": said}], "usage": USAGE})
    model.will(
        stream(pieces[0], pieces[1] | {"usage": USAGE}) if agent.streams else whole, "Booked.", "Bye.", "Bye."
    )

    [booking] = agent.say("Book", model="deepseek-reasoner").calls
    assert agent.messages[-1].pop("reasoning_content") == "It is free."
    agent.report((booking, "B-7"), model="deepseek-reasoner")
    agent.say("Thanks", model="deepseek-reasoner")
    agent.say("Thanks again", model="gpt-5")

    sent = [request.messages[2].get("reasoning_content") for request in model.requests[1:]]
    assert sent == ["It is free.", "It is free.", None]
    assert next(iter(chat.turns())).output == "Booked."


THINKING = {"type": "thinking", "thinking": "It is free.", "signature": "c2ln"}


def thinking(streams, *blocks):
    """Anthropic's reply, whose first block is signed thinking."""
    head = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    ending = {"stop_reason": "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"}
    if not streams:
        return Reply(body=head | ending | {"content": [THINKING, *blocks]})
    deltas = [{"type": f"{name}_delta", name: THINKING[name]} for name in ("thinking", "signature")]
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate([THINKING | {"thinking": "", "signature": ""}, *blocks]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": 0, "delta": one} for one in deltas if not index]
        events.append({"type": "content_block_stop", "index": index})
    return stream(*events, {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 1}})


@speaking(*ANTHROPICS)
def test_thinking_blocks_go_back_within_their_turn_and_no_further(agent, model, chat):
    call = {"type": "tool_use", "id": "toolu_1", "name": "book", "input": BOOK.arguments}
    agent.keeps_history = True
    model.will(
        thinking(agent.streams, call), thinking(agent.streams, {"type": "text", "text": "Booked."}), "Bye."
    )

    [booking] = agent.say("Book").calls
    assert agent.messages[-1]["content"].pop(0) == THINKING
    agent.report((booking, "B-7"))
    agent.say("Thanks")

    assert model.requests[1].messages[1]["content"] == [THINKING, call]
    assert "It is free." not in json.dumps(model.requests[2].body)
    assert next(iter(chat.turns())).output == "Booked."


@speaking(*GEMINIS)
def test_a_thought_signature_outlives_the_withheld_call_that_bore_it(agent, model, chat):
    chat.guard.run("book", BOOK.arguments, lambda claim: "B-7")
    signed = Call("book", BOOK.arguments, provider_fields={"thoughtSignature": "c2ln"})
    model.will(Reply(calls=[signed, Call("get_price")]), "Done.")

    answer = agent.say("Book, and the price")
    [part] = answer.raw.parts
    agent.messages[-1]["parts"][0].pop("thought_signature")
    agent.report((answer.calls[0], "45"))

    assert (part.function_call.name, part.thought_signature) == ("get_price", b"sig")
    assert [one.get("thoughtSignature") for one in model.requests[1].messages[-2]["parts"]] == ["c2ln", None]


@speaking(*GEMINIS)
def test_geminis_thoughts_reach_the_client_and_not_the_stored_answer(agent, model, chat):
    parts = [
        {"text": "It is free.", "thought": True},
        {"text": "Hello."},
        {"text": "", "thoughtSignature": "c2ln"},
    ]
    body = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": {}}
    model.will(stream(body) if agent.streams else Reply(body=body))

    answer = agent.say("Hi")

    assert answer.items[0]["parts"] == [*parts[:2], {"text": "", "thought_signature": b"sig"}]
    assert [turn.output for turn in chat.turns()] == ["Hello."]


@speaking("anthropic")
def test_cache_marks_end_the_stable_prefix_and_stay_there_through_the_rounds(agent, model, chat):
    chat.write(Turn(input="Hi", output="Hello."))
    model.will(BOOK, "Booked.")

    agent.report((agent.say("Book").calls[0], "B-7"))

    for request in model.requests:
        assert request.body["system"][-1]["cache_control"] == MARK
        assert request.messages[1]["content"] == [{"type": "text", "text": "Hello.", "cache_control": MARK}]
        assert json.dumps(request.body).count("cache_control") == 2


@speaking("anthropic")
def test_a_clients_own_cache_marks_stay_and_ours_never_make_a_fifth(agent, model, chat):
    chat.write(Turn(input="Hi", output="Hello."))
    agent.system = [
        {"type": "text", "text": text, "cache_control": MARK} for text in (agent.system, "A", "B")
    ]
    model.will("Yes.")

    agent.say([{"type": "text", "text": "Well?", "cache_control": MARK}])

    [request] = model.requests
    assert [block.get("cache_control") for block in request.body["system"][:3]] == [MARK] * 3
    assert json.dumps(request.body).count("cache_control") == 4


@speaking("anthropic")
def test_a_mark_that_the_client_moves_on_with_each_round_does_not_pile_up(agent, model):
    agent.system = [{"type": "text", "text": agent.system, "cache_control": MARK}]
    model.will(*[Call("get_price")] * 4, "Done.")

    answer = agent.say([{"type": "text", "text": "Prices?", "cache_control": MARK}])
    while answer.calls:
        del agent.messages[-2]["content"][-1]["cache_control"]
        agent.messages.append(agent.result(answer.calls[0], "45", cache_control=MARK))
        answer = agent.go_on()

    last = model.requests[-1]
    assert max(json.dumps(request.body).count("cache_control") for request in model.requests) <= 4
    assert last.body["system"][0]["cache_control"] == last.messages[-1]["content"][0]["cache_control"] == MARK
