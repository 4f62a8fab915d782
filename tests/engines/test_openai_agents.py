import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    HostedMCPTool,
    InputGuardrailTripwireTriggered,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    RunState,
    Session,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
)
from openai import AsyncOpenAI, BadRequestError

from tembory_nodes import Tembory, ToolFailed, ToolPolicy, Turn, guarded
from tembory_nodes.engines.openai_agents import NotAnswered, TemborySession
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.support import booking, cancel_once, eventually, outline, refused, small_talk

BOOK = Call("book", {"slot": "09:30"})
WAYS = ["run", "run_sync", "run_streamed"]


@pytest.fixture
def booked():
    return []


@pytest.fixture
def book(booked):
    @function_tool
    def book(slot: str) -> str:
        """Book a slot."""
        booked.append(slot)
        return "Reference B-7"

    return book


def agent_for(model, *tools, api=OpenAIResponsesModel, name="Desk", **options):
    client = AsyncOpenAI(base_url=model.url, api_key="none", max_retries=0)
    return Agent(name, instructions="Be brief.", model=api("scripted", client), tools=list(tools), **options)


def ask(agent, given, way="run", session=None):
    session = session or TemborySession("test-chat")
    agent = session.guard(agent)

    async def streamed():
        result = Runner.run_streamed(agent, given, session=session)
        events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")

    if way == "run_sync":
        return Runner.run_sync(agent, given, session=session).final_output
    if way == "run":
        return asyncio.run(Runner.run(agent, given, session=session)).final_output
    return asyncio.run(streamed())


def results(request):
    is_result = [m for m in request.messages if m.get("role") == "tool" or "output" in m]
    return [message.get("output", message.get("content")) for message in is_result]


@pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
@pytest.mark.parametrize("way", WAYS)
def test_a_tool_call_is_remembered_and_its_repeat_is_blocked(chat, book, booked, way, api):
    with ScriptedModel([BOOK, "It is booked.", BOOK, "You have it already."]) as model:
        assert ask(agent_for(model, book, api=api), "Book 09:30", way) == "It is booked."
        assert ask(agent_for(model, book, api=api), "Book it!", way) == "You have it already."

    assert results(model.requests[2]) == ["Reference B-7"]
    assert [m["content"] for m in model.requests[2].messages if m.get("role") == "user"] == [
        "Book 09:30",
        "Book it!",
    ]
    notice = json.loads(results(model.requests[3])[-1])
    assert (notice["status"], notice["result"], booked) == ("repeat", "Reference B-7", ["09:30"])
    assert outline(chat) == [
        ("completed", "Book 09:30", "It is booked.", ["book"]),
        ("completed", "Book it!", "You have it already.", ["book"]),
    ]


def test_the_session_alone_is_memory_without_the_guard(chat, book, booked):
    session = TemborySession("test-chat")
    assert isinstance(session, Session)
    with ScriptedModel([BOOK, "Booked.", BOOK, "Booked again."]) as model:
        agent = agent_for(model, book)
        session.guard(agent)  # This makes a copy, and leaves the agent as it is.
        for text in ("Book 09:30", "Again"):
            Runner.run_sync(agent, text, session=session)
    assert (results(model.requests[2]), len(booked), len(outline(chat))) == (["Reference B-7"], 2, 2)


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_raises_is_stored_as_failed_and_its_retry_does_not_act_again(chat, book, booked, way):
    session = TemborySession("test-chat")
    with ScriptedModel([BOOK, Reply(status=400), BOOK, "Booked."]) as model:
        with pytest.raises(BadRequestError):
            ask(agent_for(model, book), "Book 09:30", way, session)
        assert ask(agent_for(model, book), "Book 09:30", way, session) == "Booked."

    assert (booked, results(model.requests[2])) == (["09:30"], ["Reference B-7"])
    assert outline(chat) == [
        ("failed", "Book 09:30", "", ["book"]),
        ("completed", "Book 09:30", "Booked.", ["book"]),
    ]


KILLED = """
import os, signal, sys
from agents import Agent, OpenAIResponsesModel, RunHooks, Runner, function_tool
from openai import AsyncOpenAI
from tembory_nodes.engines.openai_agents import NotAnswered, TemborySession

@function_tool
def book(slot: str) -> str:
    print("booked", flush=True)
    return "Reference B-7"

class Dying(RunHooks):
    async def on_llm_start(self, context, agent, system_prompt, input_items):
        if len(input_items) > 1:
            os.kill(os.getpid(), signal.SIGKILL)

model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=sys.argv[1], api_key="none"))
session = TemborySession("test-chat")
Runner.run_sync(session.guard(Agent("Desk", model=model, tools=[book])), "Book 09:30", session=session, hooks=Dying())
"""


def test_what_a_killed_process_did_is_remembered_and_not_repeated(chat, book, booked):
    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        killed = subprocess.run(
            [sys.executable, "-c", KILLED, model.url],
            env=os.environ | {"TEMBORY_LEASE_SECONDS": "1"},
            capture_output=True,
        )
        assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, b"booked\n"), killed.stderr
        assert ask(agent_for(model, book), "Book 09:30") == "Booked."

    assert (booked, results(model.requests[1])) == ([], ["Reference B-7"])
    assert [turn.status for turn in chat.turns()] == ["failed", "completed"]


def test_the_context_keeps_to_the_budget(chat):
    small_talk(chat, 30)
    chat.facts.set("locker", "Z-4417")
    with ScriptedModel(["Z-4417."]) as model:
        ask(agent_for(model), "Which locker?", session=TemborySession("test-chat", budget_chars=4000))
    sent = json.dumps(model.requests[0].messages[:-1], separators=(",", ":"), ensure_ascii=False)
    assert "Z-4417" in sent
    assert len(sent) <= 4000


def test_an_exception_leaves_the_action_unknown_and_tool_failed_allows_a_retry(tembory):
    errors = [ToolFailed("The line is busy."), TimeoutError("No answer.")]

    @function_tool
    async def book(slot: str) -> str:
        raise errors.pop(0)

    with ScriptedModel([BOOK, BOOK, BOOK, "I can't tell."]) as model:
        ask(agent_for(model, book), "Book 09:30")
    assert json.loads(results(model.requests[3])[-1])["status"] == "unknown"
    assert sorted(action.status for action in tembory.actions()) == ["failed", "unknown"]


def test_arguments_that_do_not_fit_leave_nothing_unknown(tembory, book, booked):
    with ScriptedModel([Call("book", {"when": 1}), Call("book", "{oops"), BOOK, "Booked."]) as model:
        assert ask(agent_for(model, book), "Book 09:30") == "Booked."
    assert (booked, tembory.actions("unknown")) == (["09:30"], [])


def test_a_read_is_never_blocked(project, book, booked):
    session = TemborySession("test-chat", Tembory(policies={"book": ToolPolicy(kind="read")}))
    with ScriptedModel([BOOK, BOOK, "Done."]) as model:
        ask(agent_for(model, book), "Look twice", session=session)
    assert booked == ["09:30", "09:30"]


def test_a_guarded_function_is_claimed_once_and_gets_its_key(tembory):
    keys = []

    @function_tool
    @guarded
    def book(slot: str, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        return "Reference B-7"

    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        ask(agent_for(model, book), "Book 09:30")

    assert results(model.requests[2]) == ["Reference B-7"] * 2
    assert keys == [action.idempotency_key for action in tembory.actions()]
    assert list(model.requests[0].body["tools"][0]["parameters"]["properties"]) == ["slot"]


def test_the_model_is_told_why_a_guarded_function_did_not_run(tembory):
    @function_tool
    @guarded(policy=ToolPolicy(approval=True))
    def book(slot: str) -> str:
        return "Reference B-7"

    with ScriptedModel([BOOK, "It waits.", BOOK, "Booked."]) as model:
        ask(agent_for(model, book), "Book 09:30")
        tembory.approve(tembory.actions("needs_approval")[0].id)
        ask(agent_for(model, book), "And now?")
    assert "a person's approval" in results(model.requests[1])[-1]
    assert results(model.requests[3])[-1] == "Reference B-7"


def test_the_memory_tools_are_no_actions(tembory, chat):
    tools = map(function_tool, TemborySession("test-chat").conversation.tools())
    with ScriptedModel([Call("remember", {"key": "seat", "value": "aisle"}), "Noted."]) as model:
        ask(agent_for(model, *tools), "I like the aisle")
    assert (chat.facts.current(), tembory.actions()) == ({"seat": "aisle"}, [])


@pytest.mark.parametrize("target", [lambda agent: agent, handoff])
def test_the_guard_follows_handoffs_even_in_a_circle(chat, book, booked, target):
    with ScriptedModel([Call("transfer_to_clerk"), BOOK, BOOK, "Booked."]) as model:
        clerk = agent_for(model, book, name="Clerk")
        desk = agent_for(model, handoffs=[target(clerk)])
        clerk.handoffs.append(desk)
        ask(desk, "Book 09:30")
    assert booked == ["09:30"]
    assert outline(chat) == [("completed", "Book 09:30", "Booked.", ["transfer_to_clerk", "book", "book"])]


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_a_run_that_waits_for_approval_goes_on_in_another_session_object(chat, book, booked, way):
    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        booked.append(order)
        return "Refunded."

    with ScriptedModel([Reply(calls=[BOOK, Call("refund", {"order": "A-1"})]), "Both done."]) as model:
        first, second = TemborySession("test-chat"), TemborySession("test-chat")
        paused = Runner.run_sync(first.guard(agent_for(model, book, refund)), "Do both", session=first)
        assert (booked, outline(chat)) == (["09:30"], [])
        agent = second.guard(agent_for(model, book, refund))
        state = asyncio.run(RunState.from_string(agent, paused.to_state().to_string()))
        state.approve(state.get_interruptions()[0])
        assert ask(agent, state, way, second) == "Both done."

    assert booked == ["09:30", "A-1"]
    assert outline(chat) == [("completed", "Do both", "Both done.", ["book", "refund"])]
    assert [call.result for call in next(chat.turns()).tools] == ["Reference B-7", "Refunded."]


def test_a_run_that_ends_on_a_tool_is_kept(chat, book):
    with ScriptedModel([BOOK, "B-7."]) as model:
        agent = agent_for(model, book, tool_use_behavior="stop_on_first_tool")
        assert ask(agent, "Book 09:30") == "Reference B-7"
        ask(agent_for(model), "My reference?")
    assert results(model.requests[1]) == ["Reference B-7"]
    assert [(turn.input, len(turn.tools)) for turn in chat.turns()] == [
        ("Book 09:30", 1),
        ("My reference?", 0),
    ]


def test_a_message_that_trips_a_guardrail_is_not_joined_to_the_next(chat):
    @input_guardrail(run_in_parallel=False)
    def no_shouting(context, agent, given):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    with ScriptedModel(["Hello."]) as model:
        with pytest.raises(InputGuardrailTripwireTriggered):
            ask(agent_for(model, input_guardrails=[no_shouting]), "HEY")
        ask(agent_for(model), "Hi")
    assert outline(chat)[-1] == ("completed", "Hi", "Hello.", [])


@pytest.mark.parametrize("attempt", range(5))
def test_overlapping_runs_never_mix_their_turns(chat, attempt):
    session = TemborySession("test-chat")

    async def together(agent):
        await asyncio.gather(*(Runner.run(agent, f"Say {number}", session=session) for number in range(4)))

    with ScriptedModel(lambda request: request.messages[-1]["content"][-1]) as model:
        asyncio.run(together(agent_for(model)))
    completed = sorted((turn.input, turn.output) for turn in chat.turns() if turn.status == "completed")
    assert completed == [(f"Say {number}", str(number)) for number in range(4)]


def test_items_can_be_added_limited_taken_back_and_cleared_by_hand(chat):
    session, question = TemborySession("test-chat"), {"role": "user", "content": "And then?"}
    assert asyncio.run(session.pop_item()) is None
    chat.write(booking())

    assert [item["content"] for item in asyncio.run(session.get_items(limit=2))] == ["Done."]
    asyncio.run(session.add_items([question]))
    assert asyncio.run(TemborySession("test-chat").get_items(limit=1)) == [question]
    assert asyncio.run(session.pop_item()) == question
    refused("turn_is_stored", asyncio.run, session.pop_item())
    asyncio.run(session.add_items([question]))
    asyncio.run(session.clear_session())
    assert (asyncio.run(session.get_items()), outline(chat)) == ([], [])


def test_a_blank_id_and_a_wrong_option_are_refused_at_once(project):
    refused("invalid_input", TemborySession, " ")
    assert "budget_char" in str(refused("invalid_input", TemborySession, "a", budget_char=1))


def test_an_agent_that_serves_as_a_tool_is_guarded_on_its_own(chat, book, booked):
    session = TemborySession("test-chat")
    with ScriptedModel([Call("clerk", {"input": "Book"}), BOOK, BOOK, "Booked.", "The clerk did."]) as model:
        clerk = session.guard(agent_for(model, book, name="Clerk")).as_tool("clerk", "Books slots.")
        ask(agent_for(model, clerk), "Get me a slot", session=session)
    assert booked == ["09:30"]
    assert outline(chat) == [("completed", "Get me a slot", "The clerk did.", ["clerk"])]


@pytest.mark.parametrize("inside_a_generator", [False, True])
def test_a_failed_run_frees_the_conversation_while_its_task_lives_on(chat, inside_a_generator):
    async def fail(agent):
        with pytest.raises(BadRequestError) as caught:
            await Runner.run(agent, "Hi", session=TemborySession("test-chat"))
        await asyncio.to_thread(eventually, lambda: outline(chat), 15)
        yield caught  # It keeps all of the run's objects alive.

    async def main(agent):
        if inside_a_generator:
            return await anext(fail(agent))
        with pytest.raises(BadRequestError):
            await Runner.run(agent, "Hi", session=TemborySession("test-chat"))
        await asyncio.to_thread(eventually, lambda: outline(chat), 15)

    with ScriptedModel([Reply(status=400)]) as model:
        asyncio.run(main(agent_for(model)))
    assert outline(chat) == [("failed", "Hi", "", [])]


def test_a_run_inside_a_tool_does_not_wait_for_its_caller(chat):
    session = TemborySession("test-chat")
    with ScriptedModel([Call("ask_clerk"), "It is 45.", "The clerk says 45."]) as model:

        @function_tool
        async def ask_clerk() -> str:
            return (await Runner.run(agent_for(model, name="Clerk"), "Price?", session=session)).final_output

        Runner.run_sync(agent_for(model, ask_clerk), "How much?", session=session)
    assert [turn[:2] for turn in outline(chat)] == [("completed", "Price?"), ("completed", "How much?")]


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_a_pause_that_the_sdk_keeps_from_the_session_is_no_failure(chat, way):
    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        return "Refunded."

    passing = output_guardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=False))
    session = TemborySession("test-chat")
    with ScriptedModel([Call("refund", {"order": "A-1"}), "Soon."]) as model:
        agent = agent_for(model, refund, tool_use_behavior="stop_on_first_tool", output_guardrails=[passing])
        paused = Runner.run_sync(agent := session.guard(agent), "Refund A-1", session=session)
        ask(agent_for(model), "Any news?", way)
        (state := paused.to_state()).approve(paused.interruptions[0])
        Runner.run_sync(agent, state, session=session)
    assert outline(chat) == [
        ("completed", "Any news?", "Soon.", []),
        ("completed", "Refund A-1", "Refunded.", ["refund"]),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_old_turns_are_recalled_and_the_agents_own_hooks_still_run(chat, way):
    class Counting(AgentHooks):
        calls = 0

        async def on_llm_start(self, *arguments):
            self.calls += 1

    chat.write(Turn(input="A word on pets.", output="I see. Well then. That parrot whistles tangos."))
    small_talk(chat, 30)
    hooks, given = Counting(), [{"role": "user", "content": "What does the parrot do?", "id": "wamid.1"}]
    with ScriptedModel(["It whistles."]) as model:
        ask(agent_for(model, hooks=hooks), given, way, TemborySession("test-chat", budget_chars=4000))
    assert "whistles tangos" in json.dumps(model.requests[0].messages)
    assert (model.requests[0].messages[-1].get("id"), hooks.calls) == (None, 1)


def test_a_first_message_recalls_from_the_users_other_conversations(tembory):
    tembory.conversation("other", user="kim").write(Turn(input="That parrot whistles tangos."))
    with ScriptedModel(["It whistles."]) as model:
        ask(
            agent_for(model),
            "What does the parrot do?",
            session=TemborySession("new", user="kim", recall="user"),
        )
    assert "whistles tangos" in json.dumps(model.requests[0].messages)


def test_a_blocking_tool_of_a_cancelled_run_has_its_result_recorded(tembory):
    began, may_end, session = threading.Event(), threading.Event(), TemborySession("test-chat")

    @function_tool
    def book(slot: str) -> str:
        began.set()
        return may_end.wait(60) and "B-7"

    with ScriptedModel([BOOK]) as model:
        cancel_once(began, lambda: Runner.run(session.guard(agent_for(model, book)), "Book", session=session))
    may_end.set()
    assert eventually(lambda: tembory.actions("succeeded"))[0].result == "B-7"


def test_a_hosted_tools_request_for_approval_pauses_the_turn(chat):
    asked = {
        "type": "mcp_approval_request",
        "id": "mcpr_1",
        "name": "refund",
        "arguments": "{}",
        "server_label": "shop",
    }
    hosted = HostedMCPTool({"type": "mcp", "server_label": "shop", "server_url": "https://example.com/mcp"})
    session = TemborySession("test-chat")
    with ScriptedModel([Reply(body={"id": "r", "output": [asked]}), "Soon.", "Refunded."]) as model:
        paused = Runner.run_sync(agent := agent_for(model, hosted), "Refund A-1", session=session)
        ask(agent_for(model), "Any news?", "run_sync")
        (state := paused.to_state()).approve(paused.interruptions[0])
        Runner.run_sync(agent, state, session=session)
    assert [(status, text, answer.strip()) for status, text, answer, _ in outline(chat)] == [
        ("completed", "Any news?", "Soon."),
        ("completed", "Refund A-1", "Refunded."),
    ]


@pytest.mark.parametrize("first_try", [Reply(status=400), "Done."], ids=["failed", "completed"])
def test_an_approved_state_that_is_run_again_repeats_no_action(chat, booked, first_try):
    def tool(name, **options):
        return function_tool(lambda: booked.append(name) or "OK", name_override=name, **options)

    policies = {"pay": ToolPolicy(reset_by=["undo"]), "undo": ToolPolicy(reset_by=["pay"])}
    session = TemborySession("test-chat", Tembory(policies=policies))
    script = [Call("transfer_to_clerk"), Call("pay"), Call("undo"), first_try, Call("undo"), "Done."]
    with ScriptedModel(script) as model:
        clerk = agent_for(model, tool("pay", needs_approval=True), tool("undo"), name="Clerk")
        agent = session.guard(agent_for(model, handoffs=[handoff(clerk)]))
        given = [{"role": "user", "content": "Pay, then undo it", "id": "msg-1"}]
        saved = Runner.run_sync(agent, given, session=session).to_state().to_string()
        for _ in range(2):
            with ThreadPoolExecutor() as pool:
                state = pool.submit(asyncio.run, RunState.from_string(agent, saved)).result()
            state.approve(state.get_interruptions()[0])
            with suppress(BadRequestError):
                Runner.run_sync(agent, state, session=session)

    assert booked == ["pay", "undo"]
    assert [turn for turn in outline(chat) if turn[0] == "completed"] == [
        ("completed", "Pay, then undo it", "Done.", ["transfer_to_clerk", "pay", "undo"])
    ]
    assert "msg-1" not in json.dumps([request.body for request in model.requests])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("merge_seconds", [None, 0.01])
def test_a_pause_ends_the_run_before_its_model_and_memory_goes_on(chat, way, merge_seconds):
    session = TemborySession("test-chat", merge_seconds=merge_seconds)
    chat.pause()
    with ScriptedModel(["Hello."]) as model:
        with pytest.raises(NotAnswered) as stopped:
            ask(agent_for(model), "It is lost", way, session)
        chat.resume()
        assert ask(agent_for(model), "Hello?", way, session) == "Hello."
    assert (stopped.value.code, [turn.role for turn in chat.turns()]) == ("paused", ["user", None])
    assert [item["content"] for item in model.requests[0].messages if item.get("role") == "user"] == [
        "It is lost",
        "Hello?",
    ]


def test_merging_needs_the_guarded_agent(project):
    session = TemborySession("test-chat", merge_seconds=1)
    with ScriptedModel([]) as model:
        refused("invalid_input", asyncio.run, Runner.run(agent_for(model), "Hi", session=session))


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_input_guardrails_see_the_whole_burst(chat, way):
    @input_guardrail
    def forbids(context, agent, given):
        return GuardrailFunctionOutput(None, tripwire_triggered="FORBIDDEN" in str(given))

    chat.open_turn("FORBIDDEN", merge_seconds=0.01).release()
    with ScriptedModel([]) as model, pytest.raises(InputGuardrailTripwireTriggered):
        ask(
            agent_for(model, input_guardrails=[forbids]),
            "please",
            way,
            TemborySession(chat.id, merge_seconds=0.01),
        )
    assert model.requests == []
