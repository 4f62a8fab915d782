"""`stream_node` and `astream_node`. Order is shown by events that the model and the tools wait for."""

import asyncio
import gc
import json
import signal
import threading

import pytest

from tembory_nodes import TemboryError, astream_node, run_node, stream_node
from tembory_nodes.testing import Call, Reply, ScriptedModel, anthropic, openai
from tests.chat.support import PROVIDERS
from tests.support import eventually

WIRES = {
    "openai-compatible": (openai.completion, openai.completion_stream),
    "openai-responses": (openai.response, openai.response_stream),
    "anthropic": (anthropic.message, anthropic.message_stream),
}
ERRORS = {
    "openai-compatible": {"error": {"type": "server_error", "message": "Try again."}},
    "openai-responses": {"type": "response.failed", "response": {"error": {"code": "server_error"}}},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
}
FIRST, ANSWER = "Booked: ", "Booked: your court is B-7."
BOOK = Call("book", {"slot": "9"})
AGENT = {"memory": True, "conversationId": "test-chat"}
AT_ONCE = {"retry-after": "0"}


def book(slot: str) -> str:
    """Book a court."""
    return "B-7"


def halves(provider="openai-compatible"):
    """The answer's events up to its first piece of text, and the rest."""
    whole, stream = WIRES[provider]
    events = [event.encode() for event in stream(whole(Reply(ANSWER), "m"), {})]
    cut = next(place for place, event in enumerate(events, 1) if FIRST.encode() in event)
    return events[:cut], events[cut:]


def waiting_for(go, provider="openai-compatible"):
    def body():
        first, rest = halves(provider)
        yield from first
        if go.wait(20):
            yield from rest

    return Reply(body=body())


def sse(*events):
    return [f"data: {json.dumps(event)}\n\n".encode() for event in events]


def chat_node(model, provider="openai-compatible", preset=None, **parameters):
    given = {"preset": model.preset(provider, **preset or {}), "text": "Hi", "dataVariable": "answer"}
    return "temboryAiChat", given | parameters


def streamed(script, *arguments, items=None, **parameters):
    with ScriptedModel(script) as model:
        return list(stream_node(*chat_node(model, *arguments, **parameters), items)), model.requests


def text_in(events):
    return "".join(event["text"] for event in events if event["type"] == "text")


def kinds(events):
    every = [event["type"] for event in events]
    return [kind for kind, last in zip(every, [None, *every], strict=False) if kind != last]


def result(events, outlet="default"):
    return events[-1]["outlets"][outlet][0]["json"]["answer"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_first_text_arrives_before_the_model_sends_more(provider, is_async, chat, tembory):
    go, events = threading.Event(), []

    def take(event):
        events.append(event)
        if event.get("text") == FIRST:
            go.set()

    async def read(node):
        async for event in astream_node(*node):
            take(event)

    with ScriptedModel([Reply("On it.", [BOOK]), waiting_for(go, provider)]) as model:
        node = chat_node(model, provider, tools=[book], **AGENT)
        asyncio.run(read(node)) if is_async else list(map(take, stream_node(*node)))

    assert kinds(events) == ["text", "tool_call", "tool_result", "text", "done"]
    assert (events[1]["arguments"], events[2]["result"]) == ({"slot": "9"}, "B-7")
    assert (text_in(events), result(events)["text"]) == ("On it." + ANSWER, ANSWER)
    assert [(turn.output, turn.tools[0].result) for turn in chat.turns()] == [(ANSWER, "B-7")]
    assert [action.status for action in tembory.actions()] == ["succeeded"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_result_is_that_of_run_node_with_its_tokens(provider):
    script = [Call("book", {"slot": "9"}, id="call_1"), f"<think>Hm.</think>{ANSWER}"]
    events, _ = streamed(script, provider, tools=[book])
    with ScriptedModel(script) as model:
        whole = run_node(*chat_node(model, provider, tools=[book]))["default"][0]["json"]["answer"]
    assert result(events) | {"history": None} == whole | {"history": None}
    assert (text_in(events), whole["reasoning"], whole["tokens"]["total"]) == (ANSWER, "Hm.", 30)


def test_each_event_names_its_item():
    events, _ = streamed(["One.", "Two."], items=[{}, {}])
    assert [(event["item"], event["text"]) for event in events[:-1]] == [(0, "One."), (1, "Two.")]


def test_a_node_without_text_yields_only_done_and_mistakes_raise(project):
    parameters = {"operation": "read", "conversationId": "c", "dataVariable": "context"}
    assert kinds(stream_events := list(stream_node("temboryAgentMemoryV2", parameters))) == ["done"]
    assert "context" in stream_events[0]["outlets"]["default"][0]["json"]
    with pytest.raises(TemboryError, match="dataVariable"):
        list(stream_node("temboryAiChat", {}))
    with pytest.raises(TypeError, match=r"stream_node.*'credential'"):
        stream_node("temboryAiChat", {}, credential={})


def test_a_duplicate_gets_the_first_answer_and_a_paused_conversation_none(chat):
    streamed([ANSWER], key="m1", **AGENT)
    events, requests = streamed([], key="m1", **AGENT)
    assert (text_in(events), result(events)["duplicate"], requests) == (ANSWER, True, [])
    chat.pause(by="Mara")
    events, _ = streamed([], key="m2", **AGENT)
    assert (kinds(events), result(events, "paused")["paused"]) == (["done"], True)


def test_an_answer_with_a_schema_is_sent_only_once_it_is_valid():
    events, _ = streamed(
        ['{"total": "many"}', '{"total": 3}'], outputSchema={"additionalProperties": {"type": "integer"}}
    )
    assert (kinds(events), text_in(events)) == (["text", "done"], '{"total": 3}')


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_server_that_ignores_stream_still_answers(provider):
    events, _ = streamed([Reply(body=WIRES[provider][0](Reply(ANSWER), "m"))], provider)
    assert text_in(events) == result(events)["text"] == ANSWER


def test_a_server_that_refuses_to_stream_is_asked_for_the_whole_reply():
    def script(request):
        if "stream_options" in request.body:
            return Reply("Unknown parameter: 'stream_options'.", status=400)
        if "temperature" in request.body:
            return Reply("Unsupported parameter: 'temperature'.", status=400)
        return (
            Reply("You must be verified to stream this model.", status=400)
            if "stream" in request.body
            else ANSWER
        )

    events, _ = streamed(script, preset={"temperature": 0})
    assert (text_in(events), len(result(events)["warnings"])) == (ANSWER, 3)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_error_in_a_stream_is_retried_only_before_the_first_text(provider):
    first, _ = halves(provider)
    early = Reply(body=iter(first[:-1] + sse(ERRORS[provider])), headers=AT_ONCE)
    assert text_in(streamed([early, ANSWER], provider)[0]) == ANSWER

    events, requests = streamed([Reply(body=iter(first + sse(ERRORS[provider]))), ANSWER], provider)
    code = result(events, "error")["error"]["code"]
    assert (text_in(events), code, len(requests)) == (FIRST, "provider_unavailable", 1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stream_that_is_cut_is_no_answer(provider, chat):
    first, rest = halves(provider)
    events, _ = streamed([Reply(body=iter([*first, rest[0][:-20]]))], provider, **AGENT)
    assert "broke off" in result(events, "error")["error"]["message"]
    assert [(turn.status, turn.output) for turn in chat.turns()] == [("failed", "")]


def test_a_retry_of_the_item_takes_back_the_text_of_the_failed_attempt():
    events, _ = streamed([Reply(body=iter(halves()[0])), ANSWER], retryOnFail={"wait": 0})
    assert (kinds(events), text_in(events[2:])) == (["text", "reset", "text", "done"], ANSWER)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ({"model": "deepseek-r1:14b"}, ["text", "done"]),
        ({"startsInReasoning": True}, ["text", "done"]),
        ({}, ["text", "reset", "text", "done"]),
    ],
)
def test_reasoning_with_only_a_closing_mark_is_held_back_or_else_taken_back(preset, expected):
    events, _ = streamed([f"They sound cross.\n</think>\n\n{ANSWER}"], preset=preset)
    since = max((place for place, event in enumerate(events) if event["type"] == "reset"), default=0)
    assert (kinds(events), text_in(events[since:]), result(events)["text"]) == (expected, ANSWER, ANSWER)


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning_content": "Hm."},
        {"reasoning": "Hm."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
def test_reasoning_in_a_field_of_its_own_holds_nothing_back(thought):
    deltas = [thought, {"content": "Yes, "}, {"content": "at 9."}]
    body = iter([*sse(*({"choices": [{"delta": delta}]} for delta in deltas)), b"data: [DONE]"])
    events, _ = streamed([Reply(body=body)], preset={"model": "deepseek-r1"})
    assert [event["text"] for event in events[:-1]] == ["Yes, ", "at 9."]
    assert (result(events)["text"], result(events)["reasoning"]) == ("Yes, at 9.", "Hm.")


def test_a_call_written_as_text_is_not_streamed():
    written = '<tool_call>{"name": "book", "arguments": {"slot": "9"}}</tool_call>'
    events, _ = streamed([written, BOOK, ANSWER], tools=[book])
    assert (kinds(events), text_in(events)) == (["tool_call", "tool_result", "text", "done"], ANSWER)


def until_text(events):
    next(event for event in events if event["type"] == "text")


def by_break(node):
    for event in stream_node(*node):
        if event["type"] == "text":
            break


def by_close(node):
    until_text(events := stream_node(*node))
    events.close()


def by_garbage_collection(node):
    circle = [stream_node(*node)]
    circle.append(circle)
    until_text(circle[0])
    del circle
    gc.collect()


def by_ctrl_c(node):
    until_text(events := stream_node(*node))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(events)


def by_async_break(node):
    async def read():
        async for event in astream_node(*node):
            if event["type"] == "text":
                break

    asyncio.run(read())


def by_cancellation(node):
    async def read():
        async for event in astream_node(*node):
            if event["type"] == "text":
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read())


def stored_once_free(chat):
    with chat.turn("Hello?", wait_seconds=10) as turn:  # A lease that was left would last 30 s.
        turn.output = "Hello."
    return list(chat.turns())[:-1]


@pytest.mark.parametrize(
    "leave", [by_break, by_close, by_garbage_collection, by_ctrl_c, by_async_break, by_cancellation]
)
def test_a_reader_who_leaves_loses_no_action_and_holds_nothing(leave, chat, tembory):
    go = threading.Event()
    with ScriptedModel([BOOK, waiting_for(go)]) as model:
        leave(chat_node(model, tools=[book], **AGENT))
        [turn] = stored_once_free(chat)
        go.set()
    assert (turn.status, turn.input, [call.result for call in turn.tools]) == ("failed", "Hi", ["B-7"])
    assert [action.status for action in tembory.actions()] == ["succeeded"]


def test_a_reader_who_leaves_ends_the_turn_that_the_memory_node_opened(chat):
    opening = {"operation": "open", "conversationId": chat.id, "input": "Hi", "dataVariable": "context"}
    items, go = run_node("temboryAgentMemoryV2", opening)["default"], threading.Event()
    with ScriptedModel([BOOK, waiting_for(go)]) as model:
        by_close((*chat_node(model, tools=[book], **AGENT), items))
        [turn] = stored_once_free(chat)
        go.set()
    assert (turn.status, [call.result for call in turn.tools]) == ("failed", ["B-7"])


@pytest.mark.parametrize("guard", [True, False])
def test_a_tool_that_outlasts_its_reader_is_in_the_turn_and_runs_once(guard, chat, tembory):
    began, go, ran = threading.Event(), threading.Event(), []

    def book(slot: str) -> str:
        """Book a court."""
        began.set()
        go.wait(20)
        ran.append(slot)
        return "B-7"

    with ScriptedModel([BOOK]) as model:
        events = stream_node(*chat_node(model, tools=[book], guard=guard, **AGENT))
        assert (next(events)["type"], began.wait(20)) == ("tool_call", True)
        events.close()
        [turn] = stored_once_free(chat)
        go.set()
    assert (turn.status, [call.name for call in turn.tools], len(model.requests)) == ("failed", ["book"], 1)
    eventually(lambda: ran == ["9"])
    eventually(lambda: [action.status for action in tembory.actions()] == ["succeeded"] * guard)
