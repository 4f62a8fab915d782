"""The tokens of streams, and of the rounds that the proxy adds itself."""

from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import speaking

BOOK = Call("book", {"slot": "09:30"})


@speaking("chat-streamed", "responses-streamed", "anthropic-streamed", "gemini-streamed")
def test_a_streamed_turn_counts_each_round_once(agent, model, chat):
    steps = enumerate([("", [BOOK]), ("Booked.", []), ("", [BOOK]), ("It was booked.", [])])
    model.will(
        *(Reply(*step, input_tokens=100 * 2**n, output_tokens=2**n, cached_tokens=50) for n, step in steps)
    )
    agent.report((agent.say("Book it").calls[0], "B-7"))
    assert agent.say("Again").text == "It was booked."

    assert [[used.figures[1:] for used in turn.tokens] for turn in chat.turns()] == [
        [(300, 3, 100, 0)],
        [(1200, 12, 100, 0)],
    ]


def stream(client, text, model="m"):
    messages = [{"role": "user", "content": text}]
    place = {"x-tembory-conversation": "noor"}
    return list(
        client.chat.completions.create(model=model, messages=messages, stream=True, extra_headers=place)
    )


def test_a_client_that_did_not_ask_for_usage_is_counted_and_gets_none(client, model, chat):
    model.will("Hello.")
    assert all(chunk.choices and not chunk.usage for chunk in stream(client, "Hi"))
    assert next(chat.turns()).tokens[0].figures == ("m", 10, 5, 0, 0)


def test_a_server_that_refuses_to_be_asked_for_usage_is_asked_only_once(client, model, chat):
    model.will(Reply("Extra inputs are not permitted: stream_options", status=422), "Hello.", "Bye.")
    stream(client, "Hi", "strict")
    stream(client, "Bye", "strict")
    assert ["stream_options" in request.body for request in model.requests] == [True, False, False]
    assert [(turn.output, turn.tokens[0].calls, turn.tokens[0].input) for turn in chat.turns()] == [
        ("Hello.", 1, 0),
        ("Bye.", 1, 0),
    ]
