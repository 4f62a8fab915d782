"""What passes between the client and the provider: errors, keys, streams and fields that we don't know."""

import json
import math
import threading
import time
from contextlib import ExitStack, suppress

import openai
import pytest

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import results, transcript
from tests.gateway.proxy.wire import answering, chunk, events, respond, stream
from tests.gateway.serving import serving

BOOK = Call("book", {"slot": "09:30"})
RATE_LIMIT = {"message": "Slow down.", "type": "tokens", "param": None, "code": "rate_limit_exceeded"}
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
ASK = {"model": "gpt-test", "extra_headers": {"X-Tembory-Conversation": "noor"}}
MESSAGES = [{"role": "user", "content": "Book"}]


@pytest.fixture
def behind(database_url, client):
    """A client of a gateway in front of a server whose every answer is written by a function."""
    with ExitStack() as stack:

        def start(answer, **preset):
            url = stack.enter_context(answering(answer))
            upstream = Preset(**{"provider": "openai-compatible", "base_url": url} | preset)
            return client.with_options(
                base_url=f"{stack.enter_context(serving(database_url, upstream)).url}/v1"
            )

        yield start


def test_an_error_keeps_its_shape_and_the_retry_makes_one_turn(agent, model, chat):
    limited = Reply(
        status=429, body={"error": RATE_LIMIT}, headers={"retry-after-ms": "7", "set-cookie": "a=b"}
    )
    model.will(limited, BOOK, limited, "Booked.")

    with pytest.raises(openai.RateLimitError) as refused:
        agent.say("Book")
    [booking] = agent.go_on().calls
    with pytest.raises(openai.RateLimitError):
        agent.report((booking, "B-7"))
    agent.go_on()

    headers = refused.value.response.headers
    assert (refused.value.body, headers["retry-after-ms"], "set-cookie" in headers) == (
        RATE_LIMIT,
        "7",
        False,
    )
    assert "cookie" not in model.requests[-1].headers
    assert [(turn.status, turn.tools[0].result) for turn in chat.turns()] == [("completed", "B-7")]


def test_a_turn_that_the_provider_failed_keeps_its_tools(plain_agent, model, chat):
    plain_agent.keeps_history = True
    model.will(Reply(status=500), BOOK, Reply(status=500), "It is B-7.")
    with pytest.raises(openai.InternalServerError):
        plain_agent.say("I am Noor")
    with pytest.raises(openai.InternalServerError):
        plain_agent.report((plain_agent.say("Book").calls[0], "B-7"))

    plain_agent.say("Did it work?")

    assert [turn.status for turn in chat.turns()] == ["failed", "failed", "completed"]
    assert results(model.requests[-1]) == ["B-7"]
    asked = [text for role, text in transcript(model.requests[-1]) if role == "user"]
    assert asked == ["I am Noor", "Book", "Did it work?"]


def test_an_error_after_the_stream_has_begun_reaches_the_client(agent, model, chat):
    chat.guard.run("book", BOOK.arguments, lambda claim: "B-7")
    model.will(Reply("Let me see.", [BOOK]), Reply(status=429, body={"error": RATE_LIMIT}))

    with pytest.raises(openai.APIError) as refused:
        agent.say("Book")

    assert refused.value.body == RATE_LIMIT


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(body=b"<html>"), "bad_reply"),
        (Reply(body={"choices": [], "output": 3}), "bad_reply"),
        (Reply(status=302, headers={"location": "/v1/elsewhere"}), "bad_reply"),
        (stream({"error": RATE_LIMIT}), "rate_limit_exceeded"),
        (
            stream(
                chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "book", "arguments": "{"}}])
            ),
            "bad_reply",
        ),
    ],
    ids=["no json", "other json", "redirect", "error event", "cut off"],
)
def test_a_broken_reply_is_an_error_and_claims_nothing(agent, model, chat, tembory, reply, code):
    model.will(reply)

    with pytest.raises(openai.InternalServerError) as refused:
        agent.say("Book")

    assert (refused.value.status_code, refused.value.code) == (502, code)
    assert (tembory.actions(), list(chat.turns()), len(model.requests)) == ([], [], 1)


def test_a_call_with_no_name_is_the_providers_fault_and_claims_nothing(agent, model, tembory):
    model.will(Call("", {}))

    with pytest.raises(openai.APIError) as refused:
        agent.say("Book")

    assert (refused.value.code, tembory.actions()) == ("bad_reply", [])


def test_only_the_servers_key_goes_upstream_and_it_never_comes_back(behind, key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-server")
    seen = []

    def refuse(handler):
        seen.append(handler.headers)
        echo = {"error": {"message": f"Wrong key: {handler.headers['authorization']}"}}
        respond(handler, 401, "application/json", json.dumps(echo).encode())

    client = behind(refuse, provider="openai").with_options(organization="org-of-the-client")
    with pytest.raises(openai.AuthenticationError, match=r"Wrong key: Bearer \[secret\]"):
        client.responses.create(input="Hi", **ASK)

    assert seen[0].get_all("authorization") == ["Bearer sk-of-the-server"]
    assert not any(word in str(seen[0]) for word in (key, "org-of-the-client", "noor"))


def test_the_models_are_the_providers_or_else_the_presets(behind, client):
    listing = json.dumps({"object": "list", "data": [{"id": "large"}, {"id": "small"}]}).encode()
    listed = behind(lambda handler: respond(handler, 200, "application/json", listing))

    assert [model.id for model in listed.models.list()] == ["large", "small"]
    assert [model.id for model in client.models.list()] == ["scripted"]


def test_a_provider_that_is_late_or_hangs_up_is_named(behind, client, model, database_url):
    model.will(Reply(delay_seconds=math.inf))
    with serving(database_url, Preset.parse(model.server.preset(deadline=50))) as hasty:
        for broken, code in [
            (client.with_options(base_url=f"{hasty.url}/v1"), "deadline_exceeded"),
            (behind(lambda handler: None), "provider_unreachable"),
        ]:
            with pytest.raises(openai.InternalServerError) as refused:
                broken.responses.create(input="Hi", **ASK)
            assert refused.value.code == code


def test_a_provider_that_hangs_up_after_working_is_not_asked_again(behind):
    asked = []

    def work_and_hang_up(handler):
        asked.append(handler.path)
        time.sleep(0.6)

    with pytest.raises(openai.InternalServerError):
        behind(work_and_hang_up).responses.create(input="Hi", **ASK)
    assert len(asked) == 1


CALL_ITEM = {"type": "function_call", "id": "fc", "call_id": "c", "name": "book", "arguments": "{}"}
SAID_ITEM = {"type": "message", "id": "m", "role": "assistant", "content": []}
HALVES = {
    "chat": (
        [
            chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "book", "arguments": "{}"}}]),
            chunk(content="So\u2028far"),
        ],
        [chunk("tool_calls")],
    ),
    "responses": (
        [
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.added", "output_index": 0, "item": CALL_ITEM},
            {"type": "response.output_item.done", "output_index": 0, "item": CALL_ITEM},
            {"type": "response.output_item.added", "output_index": 1, "item": SAID_ITEM},
            {"type": "response.output_text.delta", "output_index": 1, "delta": "So\u2028far"},
        ],
        [{"type": "response.completed", "response": {"id": "r", "output": [CALL_ITEM, SAID_ITEM]}}],
    ),
}


def open_stream(client, api):
    if api == "chat":
        return client.chat.completions.create(messages=MESSAGES, stream=True, **ASK)
    return client.responses.create(input=MESSAGES, stream=True, **ASK)


def read_until(opened, text):
    seen = ""
    while text not in seen:
        seen += next(opened).model_dump_json(warnings=False)
    return seen


@pytest.mark.parametrize("api", HALVES)
def test_text_streams_at_once_and_a_call_only_once_it_is_claimed(behind, tembory, api):
    go_on = threading.Event()

    def halting(handler):
        respond(handler, 200, "text/event-stream", events(*HALVES[api][0]))
        go_on.wait(30)
        handler.wfile.write(events(*HALVES[api][1]))

    with open_stream(behind(halting), api) as opened:
        assert "book" not in read_until(opened, "So\u2028far")
        assert tembory.actions() == []
        go_on.set()
        read_until(opened, "book")
        assert [action.status for action in tembory.actions()] == ["running"]


def test_a_streams_last_event_needs_no_blank_line_after_it(behind):
    content = b": keep alive\n\n" + events(chunk(content="Done"), chunk("stop")).rstrip()
    client = behind(lambda handler: respond(handler, 200, "text/event-stream", content))

    with open_stream(client, "chat") as opened:
        assert [part.choices[0].finish_reason for part in opened][-1] == "stop"


@pytest.mark.parametrize(
    "delta",
    [{"content": "Done"}, {"tool_calls": [{"id": "c", "function": {"name": "book", "arguments": "{}"}}]}],
)
def test_a_stream_that_ends_in_done_needs_no_finish_reason(client, model, delta):
    model.will(Reply(body=iter([events(chunk(**delta)), b"data: [DONE]\n\n"])))

    with open_stream(client, "chat") as opened:
        first, last = (part.choices[0] for part in opened)

    assert first.delta.content or first.delta.tool_calls[0].function.name == "book"
    assert last.finish_reason == ("stop" if "content" in delta else "tool_calls")


def test_a_stream_is_cut_off_at_the_size_limit(behind, monkeypatch):
    monkeypatch.setattr("tembory_nodes.gateway.proxy.upstream.MAX_REPLY_BYTES", 1000)
    content = events(chunk(content="long " * 400), chunk("stop"))
    client = behind(lambda handler: respond(handler, 200, "text/event-stream", content))

    with pytest.raises(openai.APIError) as refused:
        list(open_stream(client, "chat"))
    assert refused.value.code == "bad_reply"


def test_a_client_that_leaves_ends_the_upstream_call_and_claims_nothing(behind, tembory):
    hung_up = threading.Event()

    def endless(handler):
        respond(handler, 200, "text/event-stream", events(*HALVES["chat"][0]))
        with suppress(ConnectionError):
            handler.rfile.read()
        hung_up.set()

    with open_stream(behind(endless), "chat") as opened:
        read_until(opened, "far")

    assert hung_up.wait(30)
    assert tembory.actions() == []


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
def test_streamed_calls_are_told_apart_without_a_usable_index(plain_agent, model, index):
    plain_agent.streams = True
    fragments = [
        {"id": "a", "function": {"name": "book", "arguments": '{"slot":'}},
        {"function": {"arguments": "1}"}},
        {"id": "b", "function": {"name": "book", "arguments": '{"slot":2}'}},
    ]
    chunks = [chunk(tool_calls=[fragment | index]) | {"usage": USAGE} for fragment in fragments]
    model.will(stream(*chunks, chunk("stop")))

    answer = plain_agent.say("Book two")

    assert [(call.id, call.arguments) for call in answer.calls] == [("a", {"slot": 1}), ("b", {"slot": 2})]
    assert answer.total_tokens == 2


@pytest.mark.parametrize("streams", [False, True])
def test_a_thought_signature_goes_back_even_if_the_client_drops_it(plain_agent, model, streams):
    plain_agent.streams = streams
    signature = {"extra_content": {"google": {"thought_signature": "sig-1"}}}
    model.will(Call("book", provider_fields=signature), "Booked.", "Welcome.")

    [booking] = plain_agent.say("Book").calls
    del plain_agent.messages[-1]["tool_calls"][0]["extra_content"]
    plain_agent.report((booking, "B-7"))
    plain_agent.say("Thanks")

    for request in model.requests[1:]:
        assert request.messages[2]["tool_calls"][0]["extra_content"] == signature["extra_content"]


@pytest.mark.parametrize(
    ("reasoning", "store", "goes_back"),
    [({}, True, True), ({"encrypted_content": "x"}, False, True), ({}, False, False)],
)
def test_reasoning_goes_back_unless_the_provider_has_forgotten_it(client, model, reasoning, store, goes_back):
    thought = {"type": "reasoning", "id": "rs", "summary": [], **reasoning}
    model.will(Reply(body={"id": "r", "output": [thought, CALL_ITEM]}), "Booked.")
    result = {"type": "function_call_output", "call_id": "c", "output": "B-7"}

    client.responses.create(input=MESSAGES, store=store, **ASK)
    client.responses.create(input=[*MESSAGES, CALL_ITEM, result], store=store, **ASK)

    bare = {name: value for name, value in CALL_ITEM.items() if name != "id"}
    assert model.requests[1].messages[1:-1] == ([thought, CALL_ITEM] if goes_back else [bare])


def test_a_providers_own_kind_of_call_is_recorded_but_never_held_back(client, model, chat):
    def click(call_id):
        return {"type": "computer_call", "call_id": call_id, "action": {"type": "click"}}

    def screenshot(call_id):
        return {"type": "computer_call_output", "call_id": call_id, "output": {"type": "computer_screenshot"}}

    model.will(*(Reply(body={"id": "r", "output": [click(name)]}) for name in "ab"), "Clicked twice.")
    items = [*MESSAGES, click("a"), screenshot("a"), click("b"), screenshot("b")]

    for count in (1, 3, 5):
        client.responses.create(input=items[:count], **ASK)

    assert model.requests[-1].messages == items
    assert [[call.name for call in turn.tools] for turn in chat.turns()] == [["computer_call"] * 2]


def test_a_custom_tool_is_guarded_by_its_input(client, model, chat):
    chat.guard.run("shell", "make deploy", lambda claim: "deployed")
    call = {"type": "custom_tool_call", "call_id": "c", "name": "shell", "input": "make deploy"}
    model.will(Reply(body={"id": "r", "output": [call]}), "Done before.")

    assert client.responses.create(input="Deploy", **ASK).output_text == "Done before."
    assert model.requests[1].messages[-1]["type"] == "custom_tool_call_output"
