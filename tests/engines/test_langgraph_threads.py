"""What is done to a checkpointed thread between runs: forks, edits and messages added by hand."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

pytest.importorskip("langchain")

from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tembory_nodes import Turn
from tembory_nodes.engines.langchain import TemboryMiddleware
from tembory_nodes.testing import Reply, ScriptedModel
from tests.engines.test_langchain import BOOK, CONFIG, agent_for, ask
from tests.support import eventually, fall_quiet, leases, shown


@pytest.fixture
def model():
    def reply(request):
        said = request.messages[-1]["content"]
        return Reply(status=400) if said == "Fail" else f"Answer {len(server.requests)} to {said}"

    with ScriptedModel(reply) as server:
        yield server


@pytest.fixture
def agent(model, project):
    return agent_for(model, checkpointer=InMemorySaver())


@pytest.fixture
def trip(agent):
    for number, text in enumerate(["Hello", "Porto", "A hotel"]):
        ask(agent, text, id=f"m{number}")


def said(model):
    return [message["content"] for message in model.requests[-1].messages[1:]]


def inputs(chat):
    return [turn.input or turn.output for turn in chat.turns()]


def checkpoint(agent, messages, before):
    """The one with so many messages at which this node was next. None stands for the end of a run."""
    states = (
        state
        for state in agent.get_state_history(CONFIG)
        if len(state.values.get("messages", ())) == messages
    )
    return next(state.config for state in states if state.next == ((before,) if before else ()))


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_fork_with_a_new_message(agent, trip, model, chat, way):
    ask(agent, "Ghent", way, config=checkpoint(agent, 2, None))
    assert said(model) == ["Hello", "Answer 1 to Hello", "Ghent"]
    ask(agent, "Thanks", way)
    assert (inputs(chat), len(chat.export()["set_aside"])) == (["Hello", "Ghent", "Thanks"], 2)


@pytest.mark.parametrize("node", ["model", "TemboryMiddleware.before_agent"])
def test_a_replayed_checkpoint_regenerates(agent, trip, model, chat, node):
    agent.invoke(None, checkpoint(agent, 3, node))
    assert said(model) == ["Hello", "Answer 1 to Hello", "Porto"]
    assert [turn.output for turn in chat.turns()] == ["Answer 1 to Hello", "Answer 4 to Porto"]


@pytest.mark.parametrize(("messages", "id", "kept"), [(3, "m1", ["Hello"]), (1, "m0", [])])
def test_a_message_that_is_edited_at_its_checkpoint(agent, trip, chat, messages, id, kept):
    edit = {"messages": [HumanMessage("Ghent", id=id)]}
    agent.invoke(None, agent.update_state(checkpoint(agent, messages, "model"), edit))
    assert inputs(chat) == [*kept, "Ghent"]


def test_messages_that_are_removed_from_the_end(agent, trip, model, chat):
    last = agent.get_state(CONFIG).values["messages"][2:]
    agent.update_state(CONFIG, {"messages": [RemoveMessage(id=one.id) for one in last]})
    ask(agent, "Ghent")
    assert inputs(chat) == ["Hello", "Ghent"]


def test_messages_that_are_trimmed_from_the_start_are_no_edit(agent, trip, chat):
    first = agent.get_state(CONFIG).values["messages"][:4]
    agent.update_state(CONFIG, {"messages": [RemoveMessage(id=one.id) for one in first]})
    ask(agent, "Thanks")
    assert inputs(chat) == ["Hello", "Porto", "A hotel", "Thanks"]


def test_the_same_id_is_a_redelivery_with_its_text_and_an_edit_with_another(agent, trip, chat):
    assert ask(agent, "Porto", id="m1") == "Answer 2 to Porto"
    assert ask(agent, "Ghent", id="m1") == "Answer 4 to Ghent"
    ask(agent, "Thanks")
    assert inputs(chat) == ["Hello", "A hotel", "Ghent", "Thanks"]


def test_an_edit_with_no_checkpointer(model, chat):
    agent = agent_for(model)
    start = agent.invoke({"messages": "Hello"}, CONFIG)["messages"]
    for text in ("Porto", "Ghent"):
        agent.invoke({"messages": [*start, HumanMessage(text)]}, CONFIG)
    assert inputs(chat) == ["Hello", "Ghent"]


def test_a_new_checkpointer_forgets_nothing(agent, trip, model, chat):
    ask(agent_for(model, checkpointer=InMemorySaver()), "Back again")
    assert len(inputs(chat)) == 4


def test_a_run_that_overwrote_anothers_checkpoints_and_got_no_answer_is_no_edit(chat, database_url, project):
    def reply(request):
        if request.messages[-1]["content"] == "Porto":
            chat.pause()
            late.append(pool.submit(ask, agent, "Late", config=start))
            eventually(lambda: leases(database_url, project) == 2)
        return "Fine."

    with ScriptedModel(reply) as model, ThreadPoolExecutor() as pool:
        agent, late = agent_for(model, checkpointer=InMemorySaver()), []
        ask(agent, "Hello")
        start = agent.get_state(CONFIG).config
        ask(agent, "Porto")
        assert late[0].result() == ""
        chat.resume()
        lacking = (
            one for one in agent.get_state_history(CONFIG) if not one.next and "Late" in str(one.values)
        )
        ask(agent, "Thanks", config=next(lacking).config)
    assert inputs(chat) == ["Hello", "Porto", "Late", "Thanks"]


@pytest.mark.parametrize("before", ["Hello", "Fail"])
def test_messages_added_by_hand_are_stored_once_and_reach_the_model(agent, model, chat, before):
    with pytest.raises(Exception, match="400") if before == "Fail" else nullcontext():
        ask(agent, before)
    added = [
        HumanMessage("It is lost"),
        AIMessage("Take voucher V-77.", name="Mara"),
        AIMessage("Anything else?"),
    ]
    agent.update_state(CONFIG, {"messages": added})

    ask(agent, "What was the code?")
    assert said(model)[2:-1] == [
        "It is lost",
        "[Written by Mara, a human colleague] Take voucher V-77.",
        "Anything else?",
    ]
    ask(agent, "Thanks")
    assert [turn.role for turn in chat.turns()] == [None, "user", "staff", "assistant", None, None]


def test_a_paused_run_ends_in_an_empty_message_even_with_a_schema(model, chat):
    class Verdict(BaseModel):
        text: str

    chat.pause()
    state = agent_for(model, response_format=ToolStrategy(Verdict)).invoke({"messages": "Hi"}, CONFIG)
    last = state["messages"][-1]
    assert (last.text, last.response_metadata, model.requests) == ("", {"tembory_unanswered": "paused"}, [])


def test_a_burst_on_one_checkpointed_thread(model, chat, tembory):
    agent = agent_for(model, memory=TemboryMiddleware(merge_seconds=60), checkpointer=InMemorySaver())
    with ThreadPoolExecutor() as pool:
        for burst in ("abc", "de"):
            for count, text in enumerate(burst, start=1):
                last = pool.submit(ask, agent, text, id=text)
                eventually(lambda count=count: len(tembory.store.inbox(chat.id)) == count)
            fall_quiet(chat)
            last.result()
    assert inputs(chat) == ["a\nb\nc", "d\ne"]
    assert said(model) == ["a\nb\nc", "Answer 1 to a\nb\nc", "d\ne"]


def test_a_redelivery_is_no_edit_where_other_middleware_has_rewritten_the_text(model, chat):
    agent = agent_for(model, inner=[PIIMiddleware("email")])
    assert len({ask(agent, "I am ana@example.com", id="m1") for _ in range(2)}) == len(model.requests) == 1


def test_taking_the_last_answer_away_regenerates_it(agent, trip, chat):
    agent.update_state(
        CONFIG, {"messages": [RemoveMessage(id=agent.get_state(CONFIG).values["messages"][-1].id)]}
    )
    agent.invoke({"messages": []}, CONFIG)
    assert [turn.output for turn in chat.turns()][1:] == ["Answer 2 to Porto", "Answer 4 to A hotel"]


def test_going_back_to_the_branch_before_a_fork(agent, trip, model):
    end = agent.get_state(CONFIG).config
    ask(agent, "Ghent", config=checkpoint(agent, 2, None))
    ask(agent, "Thanks", config=end)
    assert said(model)[::2] == ["Hello", "Porto", "A hotel", "Thanks"]


def test_a_rewind_takes_a_later_run_that_waits_for_approval_along(chat):
    def book(slot: str) -> str:
        """Book a slot."""

    chat.write(Turn(input="Hello"))
    with ScriptedModel([BOOK]) as model:
        agent = agent_for(
            model, book, inner=[HumanInTheLoopMiddleware({"book": True})], checkpointer=InMemorySaver()
        )
        agent.invoke({"messages": "Book Porto"}, CONFIG)
    assert (chat.rewind("t1"), "Porto" in shown(chat)) == (2, False)
