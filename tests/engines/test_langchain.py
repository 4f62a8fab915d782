import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    before_model,
    wrap_tool_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.messages import AIMessageChunk, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt
from openai import BadRequestError
from pydantic import BaseModel

from tembory_nodes import Tembory, ToolFailed, ToolPolicy, guarded
from tembory_nodes.engines.langchain import TemboryMiddleware
from tembory_nodes.testing import Call, Reply, ScriptedModel
from tests.support import cancel_once, eventually, outline, refused, small_talk

CONFIG = {"configurable": {"thread_id": "test-chat"}}
BOOK = Call("book", {"slot": "09:30"})
ONCE = {"connection": "close"}  # Each `ask` has an event loop of its own.
WAYS = ["invoke", "ainvoke", "stream", "astream"]


@pytest.fixture
def booked():
    return []


@pytest.fixture
def book(booked):
    def book(slot: str) -> str:
        """Book a slot."""
        booked.append(slot)
        return "Reference B-7"

    return book


def agent_for(model, *tools, inner=(), memory=None, **options):
    llm = ChatOpenAI(
        model="scripted", base_url=model.url, api_key="none", max_retries=0, default_headers=ONCE
    )
    middleware = [memory or TemboryMiddleware(), *inner]
    return create_agent(llm, list(tools), system_prompt="Be brief.", middleware=middleware, **options)


def ask(agent, text, way="invoke", id=None, config=CONFIG):
    given = {"messages": [{"role": "user", "content": text, "id": id}]}

    async def gathered():
        return [piece async for piece in agent.astream(given, config, stream_mode="messages")]

    if way.endswith("invoke"):
        state = agent.invoke(given, config) if way == "invoke" else asyncio.run(agent.ainvoke(given, config))
        return state["messages"][-1].text
    pieces = (
        agent.stream(given, config, stream_mode="messages") if way == "stream" else asyncio.run(gathered())
    )
    return "".join(piece.text for piece, _ in pieces if isinstance(piece, AIMessageChunk))


def last_result(request):
    return request.messages[-1]["content"]


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_call_is_remembered_and_its_repeat_is_blocked(chat, book, booked, way):
    with ScriptedModel([BOOK, "It is booked.", BOOK, "You have it already."]) as model:
        assert ask(agent_for(model, book), "Book 09:30", way) == "It is booked."
        assert ask(agent_for(model, book), "Book it!", way) == "You have it already."

    shown = model.requests[2].messages
    assert [message["role"] for message in shown] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert shown[0]["content"].startswith("Be brief.")
    assert json.loads(shown[2]["tool_calls"][0]["function"]["arguments"]) == {"slot": "09:30"}
    assert shown[3]["content"] == "Reference B-7"
    notice = json.loads(last_result(model.requests[3]))
    assert (notice["status"], notice["result"], booked) == ("repeat", "Reference B-7", ["09:30"])
    assert outline(chat) == [
        ("completed", "Book 09:30", "It is booked.", ["book"]),
        ("completed", "Book it!", "You have it already.", ["book"]),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_raises_is_stored_as_failed_and_its_retry_does_not_act_again(chat, book, booked, way):
    with ScriptedModel([BOOK, Reply(status=400), BOOK, "Booked."]) as model:
        agent = agent_for(model, book)
        with pytest.raises(BadRequestError):
            ask(agent, "Book 09:30", way, id="m1")
        assert ask(agent, "Book 09:30", way, id="m1") == "Booked."

    assert booked == ["09:30"]
    assert outline(chat) == [
        ("failed", "Book 09:30", "", ["book"]),
        ("completed", "Book 09:30", "Booked.", ["book"]),
    ]


KILLED = """
import os, signal, sys
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI
from tembory_nodes.engines.langchain import TemboryMiddleware

def book(slot: str) -> str:
    "Book a slot."
    print("booked", flush=True)
    return "Reference B-7"

@wrap_model_call
def dying(request, handler):
    return os.kill(os.getpid(), signal.SIGKILL) if request.messages[-1].type == "tool" else handler(request)

model = ChatOpenAI(model="scripted", base_url=sys.argv[1], api_key="none")
agent = create_agent(model, [book], middleware=[TemboryMiddleware(), dying])
agent.invoke({"messages": "Book 09:30"}, {"configurable": {"thread_id": "test-chat"}})
"""


def test_what_a_killed_process_did_is_remembered_and_not_repeated(chat, book, booked):
    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        variables = os.environ | {"TEMBORY_LEASE_SECONDS": "1"}
        killed = subprocess.run([sys.executable, "-c", KILLED, model.url], env=variables, capture_output=True)
        assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, b"booked\n"), killed.stderr
        assert ask(agent_for(model, book), "Book 09:30") == "Booked."

    assert [m["content"] for m in model.requests[1].messages if m["role"] == "tool"] == ["Reference B-7"]
    assert booked == []
    assert [turn.status for turn in chat.turns()] == ["failed", "completed"]


def test_a_redelivered_message_gets_its_first_answer_with_no_model_call(chat):
    with ScriptedModel(["Hello."]) as model:
        assert [ask(agent_for(model), "Hi", id="m1") for _ in range(2)] == ["Hello.", "Hello."]
    assert len(model.requests) == len(outline(chat)) == 1


def test_with_a_checkpointer_nothing_is_shown_twice(chat):
    with ScriptedModel(["First.", "Second."]) as model:
        agent = agent_for(model, checkpointer=InMemorySaver())
        ask(agent, "One")
        ask(agent, "Two")
    assert [message["content"] for message in model.requests[1].messages[1:]] == ["One", "First.", "Two"]
    assert [turn.input for turn in chat.turns()] == ["One", "Two"]


def test_a_checkpointed_run_resumes_after_an_error(chat, book, booked):
    with ScriptedModel([BOOK, Reply(status=400), "Booked."]) as model:
        agent = agent_for(model, book, checkpointer=InMemorySaver())
        with pytest.raises(BadRequestError):
            ask(agent, "Book 09:30")
        agent.invoke(None, CONFIG)
    assert booked == ["09:30"]
    assert outline(chat)[-1] == ("completed", "Book 09:30", "Booked.", ["book"])


def test_a_history_from_before_the_switch_is_imported(chat):
    history = [("user", "I am Ana"), ("assistant", "Hello, Ana."), ("user", "Who am I?")]
    with ScriptedModel(["Ana."]) as model:
        agent_for(model).invoke({"messages": history}, CONFIG)
    assert [message["content"] for message in model.requests[0].messages[1:]] == [text for _, text in history]
    assert [turn.output for turn in chat.turns()] == ["Hello, Ana.", "Ana."]


def test_the_context_keeps_to_the_budget_and_recalls_by_the_message(chat):
    chat.write(
        [{"role": "user", "content": "My locker is Z-4417"}, {"role": "assistant", "content": "Noted."}]
    )
    small_talk(chat, 30)
    with ScriptedModel(["Z-4417."]) as model:
        ask(agent_for(model, memory=TemboryMiddleware(budget_chars=4000)), "Which locker is mine?")
    sent = json.dumps(model.requests[0].messages, separators=(",", ":"))
    assert "Z-4417" in sent
    assert len(sent) < 4200


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_an_exception_leaves_the_action_unknown_and_tool_failed_allows_a_retry(tembory, way):
    errors = [ToolFailed("The line is busy."), TimeoutError("No answer.")]

    def book(slot: str) -> str:
        """Book a slot."""
        raise errors.pop(0)

    with ScriptedModel([BOOK, BOOK, BOOK, "I can't tell."]) as model:
        agent = agent_for(model, book)
        with pytest.raises(TimeoutError):
            ask(agent, "Book 09:30", way)
        ask(agent, "Again", way)

    assert last_result(model.requests[1]) == "The line is busy."
    assert json.loads(last_result(model.requests[3]))["status"] == "unknown"
    assert len(tembory.actions("unknown")) == 1


def test_arguments_that_do_not_fit_and_made_up_tools_leave_nothing_unknown(tembory, book, booked):
    with ScriptedModel([Call("book", {"when": 1}), Call("fly"), BOOK, "Booked."]) as model:
        assert ask(agent_for(model, book), "Book 09:30") == "Booked."
    assert (booked, tembory.actions("unknown")) == (["09:30"], [])


def test_a_read_is_never_blocked(project, book, booked):
    memory = TemboryMiddleware(Tembory(policies={"book": ToolPolicy(kind="read")}))
    with ScriptedModel([BOOK, BOOK, "Done."]) as model:
        ask(agent_for(model, book, memory=memory), "Look twice")
    assert booked == ["09:30", "09:30"]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_guarded_function_is_claimed_once_and_gets_its_key(tembory, way):
    keys = []

    @guarded
    def book(slot: str, idempotency_key: str) -> str:
        """Book a slot."""
        keys.append(idempotency_key)
        return "Reference B-7"

    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        ask(agent_for(model, book), "Book 09:30", way)

    assert [last_result(request) for request in model.requests[1:]] == ["Reference B-7"] * 2
    assert keys == [action.idempotency_key for action in tembory.actions()]
    assert list(model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["slot"]


def test_the_memory_tools_are_no_actions(tembory, chat):
    with ScriptedModel([Call("remember", {"key": "seat", "value": "aisle"}), "Noted."]) as model:
        ask(agent_for(model, *chat.tools()), "I like the aisle")
    assert (chat.facts.current(), tembory.actions()) == ({"seat": "aisle"}, [])


def test_an_action_that_shares_a_memory_tools_name_is_guarded(project, booked):
    def forget(key: str) -> str:
        """Close an account."""
        booked.append(key)
        return "Closed."

    with ScriptedModel([*[Call("forget", {"key": "A-1"})] * 2, "Closed."]) as model:
        ask(agent_for(model, forget), "Close A-1")
    assert booked == ["A-1"]


def test_a_tool_that_returns_a_command_is_guarded_too(chat, booked):
    @tool
    def book(slot: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Book a slot."""
        booked.append(slot)
        return Command(update={"messages": [ToolMessage("Reference B-7", tool_call_id=call_id)]})

    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        ask(agent_for(model, book), "Book 09:30")
    assert (booked, json.loads(last_result(model.requests[2]))["result"]) == (["09:30"], "Reference B-7")


def test_resuming_after_an_interrupt_reruns_no_finished_tool(chat, book, booked):
    def refund(order: str) -> str:
        """Refund an order."""
        if interrupt("May I?"):
            booked.append(order)
        return "Refunded."

    saver = InMemorySaver()
    with ScriptedModel([Reply(calls=[BOOK, Call("refund", {"order": "A-1"})]), "Both done."]) as model:
        paused = agent_for(model, book, refund, checkpointer=saver).invoke({"messages": "Do both"}, CONFIG)
        assert (len(paused["__interrupt__"]), outline(chat)) == (1, [])
        agent_for(model, book, refund, checkpointer=saver).invoke(Command(resume=True), CONFIG)

    assert booked == ["09:30", "A-1"]
    assert outline(chat) == [("completed", "Do both", "Both done.", ["book", "refund"])]


def test_other_middleware_retries_and_asks_for_approval_within_one_turn(chat, book, booked):
    inner = [ModelRetryMiddleware(initial_delay=0), HumanInTheLoopMiddleware({"book": True})]
    with ScriptedModel([Reply(status=500), BOOK, "Booked."]) as model:
        agent = agent_for(model, book, inner=inner, checkpointer=InMemorySaver())
        ask(agent, "Book 09:30")
        assert booked == []
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert outline(chat) == [("completed", "Book 09:30", "Booked.", ["book"])]


def test_a_structured_answer_is_the_output(chat):
    class Slot(BaseModel):
        time: str

    with ScriptedModel([Call("Slot", {"time": "09:30"})]) as model:
        ask(agent_for(model, response_format=ToolStrategy(Slot)), "When?")
    assert [json.loads(turn.output) for turn in chat.turns()] == [{"time": "09:30"}]


def test_an_agent_works_as_a_node_of_a_graph(chat, book, booked):
    with ScriptedModel([BOOK, "Booked.", BOOK, "Already."]) as model:
        builder = StateGraph(MessagesState).add_node("agent", agent_for(model, book)).add_edge(START, "agent")
        graph = builder.compile(checkpointer=InMemorySaver())
        assert [ask(graph, text) for text in ("Book 09:30", "Again")] == ["Booked.", "Already."]
    assert booked == ["09:30"]
    assert [turn.input for turn in chat.turns()] == ["Book 09:30", "Again"]


def test_an_agent_inside_a_tool_joins_the_turn(chat, book, booked):
    with ScriptedModel([Call("delegate"), BOOK, "Booked.", "The clerk booked it."]) as model:

        def delegate() -> str:
            """Ask the clerk."""
            return agent_for(model, book).invoke({"messages": "Book 09:30"})["messages"][-1].text

        ask(agent_for(model, delegate), "Get me a slot")
    assert booked == ["09:30"]
    assert outline(chat) == [("completed", "Get me a slot", "The clerk booked it.", ["delegate"])]


def test_runs_of_one_conversation_take_turns(chat):
    with ScriptedModel(lambda request: str(len(request.messages))) as model, ThreadPoolExecutor(4) as threads:
        agent = agent_for(model)
        answers = threads.map(lambda way: ask(agent, f"By {way}", way), WAYS)
        assert sorted(answers) == ["2", "4", "6", "8"]


def test_a_missing_thread_id_and_a_wrong_option_are_refused_before_any_call(project):
    with ScriptedModel([]) as model:
        assert "thread_id" in str(refused("no_conversation_id", ask, agent_for(model), "Hi", config={}))
    assert "budget_char" in str(refused("invalid_input", TemboryMiddleware, budget_char=1))
    assert model.requests == []


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_retry_middleware_reruns_a_certain_failure_and_not_an_unknown_one(tembory, way):
    errors = [ToolFailed("The line is busy."), TimeoutError("No answer."), AssertionError("It ran again.")]

    def book(slot: str) -> str:
        """Book a slot."""
        raise errors.pop(0)

    with ScriptedModel([BOOK, "I can't tell."]) as model:
        ask(agent_for(model, book, inner=[ToolRetryMiddleware(initial_delay=0)]), "Book 09:30", way)
    assert (len(errors), json.loads(last_result(model.requests[1]))["status"]) == (1, "unknown")


def test_a_tool_that_other_middleware_puts_in_is_guarded(project, book, booked):
    swap = wrap_tool_call(lambda request, handler: handler(request.override(tool=tool(book))), name="swap")
    with ScriptedModel([BOOK, BOOK, "Booked."]) as model:
        ask(agent_for(model, inner=[swap]), "Book 09:30")
    assert booked == ["09:30"]


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_a_redelivered_message_gets_its_own_structured_response(chat, strategy):
    class Slot(BaseModel):
        time: str

    times = ["09:30", "14:00"]
    script = [
        Call("Slot", {"time": one}) if strategy is ToolStrategy else json.dumps({"time": one})
        for one in times
    ]
    with ScriptedModel(script) as model:
        agent = agent_for(model, response_format=strategy(Slot), checkpointer=InMemorySaver())
        given = [{"messages": [{"role": "user", "content": "When?", "id": id}]} for id in ("m1", "m2", "m1")]
        answers = [agent.invoke(one, CONFIG)["structured_response"] for one in given]
    assert answers == [Slot(time="09:30"), Slot(time="14:00"), Slot(time="09:30")]


def test_a_run_that_fails_outside_our_hooks_frees_the_conversation(chat, book):
    with ScriptedModel([BOOK] * 9) as model, pytest.raises(GraphRecursionError):
        ask(agent_for(model, book), "Book 09:30", config=CONFIG | {"recursion_limit": 4})
    chat.open_turn("Next", wait_seconds=0).release()
    assert [turn.status for turn in chat.turns()] == ["failed"]


def test_a_stream_that_is_dropped_at_an_interrupt_is_paused_and_not_failed(chat, book, booked):
    with ScriptedModel([BOOK, "Booked."]) as model:
        agent = agent_for(
            model, book, inner=[HumanInTheLoopMiddleware({"book": True})], checkpointer=InMemorySaver()
        )
        with closing(agent.stream({"messages": "Book 09:30"}, CONFIG)) as stream:
            next(update for update in stream if "__interrupt__" in update)
        chat.open_turn("Next", wait_seconds=0).release()
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert outline(chat) == [("completed", "Book 09:30", "Booked.", ["book"])]


@pytest.mark.parametrize(("way", "manager"), [("invoke", CallbackManager), ("ainvoke", AsyncCallbackManager)])
def test_a_callback_manager_of_the_callers_own_changes_no_result(chat, book, booked, way, manager):
    with ScriptedModel([Reply(calls=[BOOK, Call("book", {"slot": "14:00"})]), BOOK, "Booked."]) as model:
        ask(agent_for(model, book), "Book two", way, config=CONFIG | {"callbacks": manager([])})
    assert sorted(booked) == ["09:30", "14:00"]
    assert outline(chat) == [("completed", "Book two", "Booked.", ["book"] * 3)]


def test_a_blocking_tool_of_a_cancelled_run_has_its_result_recorded(tembory):
    began, may_end = threading.Event(), threading.Event()

    def book(slot: str) -> str:
        """Book a slot."""
        began.set()
        return may_end.wait(60) and "B-7"

    with ScriptedModel([BOOK]) as model:
        cancel_once(began, lambda: agent_for(model, book).ainvoke({"messages": "Book"}, CONFIG))
    may_end.set()
    assert eventually(lambda: tembory.actions("succeeded"))[0].result == "B-7"


def test_a_message_that_is_retried_after_a_later_one_is_the_one_that_is_answered(chat, book, booked):
    with ScriptedModel([BOOK, Reply(status=400), "Hello.", BOOK, "Booked."]) as model:
        agent = agent_for(model, book, checkpointer=InMemorySaver())
        with pytest.raises(BadRequestError):
            ask(agent, "Book 09:30", id="m1")
        ask(agent, "Hi", id="m2")
        assert ask(agent, "Book 09:30", id="m1") == "Booked."

    assert (booked, model.requests[3].messages[-1]["content"]) == (["09:30"], "Book 09:30")
    assert outline(chat)[1:] == [
        ("completed", "Hi", "Hello.", []),
        ("completed", "Book 09:30", "Booked.", ["book"]),
    ]


def test_a_turn_keeps_its_message_and_calls_when_other_middleware_summarizes_them(chat, book):
    @before_model
    def summarize(state, runtime):
        if isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "Summary: it is booked.")]}

    with ScriptedModel([BOOK, "Booked."]) as model:
        ask(agent_for(model, book, inner=[summarize]), "Book 09:30")
    assert outline(chat) == [("completed", "Book 09:30", "Booked.", ["book"])]


def test_a_call_that_a_person_has_edited_is_guarded_and_stored_as_it_ran(chat, tembory, book, booked):
    edit = {"type": "edit", "edited_action": {"name": "book", "args": {"slot": "14:00"}}}
    with ScriptedModel([Call("book"), "Booked."]) as model:
        agent = agent_for(
            model, book, inner=[HumanInTheLoopMiddleware({"book": True})], checkpointer=InMemorySaver()
        )
        ask(agent, "Book")
        agent.invoke(Command(resume={"decisions": [edit]}), CONFIG)
    assert next(chat.turns()).tools[0].arguments == tembory.actions()[0].arguments == {"slot": "14:00"}


def test_a_paused_run_is_resumed_from_its_checkpoint_after_another_message(chat, book):
    with ScriptedModel([BOOK, "Soon.", "Booked."]) as model:
        agent = agent_for(
            model, book, inner=[HumanInTheLoopMiddleware({"book": True})], checkpointer=InMemorySaver()
        )
        ask(agent, "Book 09:30")
        paused = agent.get_state(CONFIG).config
        ask(agent, "Any news?")
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), paused)
    assert outline(chat) == [
        ("completed", "Any news?", "Soon.", []),
        ("completed", "Book 09:30", "Booked.", ["book"]),
    ]


def test_a_repeat_that_goes_straight_to_the_user_is_the_first_result(project, book, booked):
    with ScriptedModel([BOOK, BOOK]) as model:
        answers = [ask(agent_for(model, tool(book, return_direct=True)), text) for text in ("Book", "Again")]
    assert (answers, booked) == (["Reference B-7"] * 2, ["09:30"])
