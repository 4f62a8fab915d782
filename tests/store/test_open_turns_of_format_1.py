"""Turns that the first release left open are finished by this one."""

import asyncio
import json

import pytest

from tembory_nodes import Tembory
from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import ScriptedModel
from tests.gateway.serving import serving
from tests.store.stored_format import STORED
from tests.support import sql

FOLDER = STORED / "format-1"
PAUSED = json.loads((FOLDER / "open-turns.json").read_text())
QUESTION = {"role": "user", "content": "Book 09:30"}


@pytest.fixture
def url(empty_database_url):
    for name in ("database.sql", "open-turns.sql"):
        sql(empty_database_url, (FOLDER / name).read_text(encoding="utf-8"))
    sql(empty_database_url, "UPDATE tembory.records SET expires_at = now() + (expires_at - updated_at)")
    return empty_database_url


@pytest.fixture
def model():
    with ScriptedModel(lambda request: "Done.") as scripted:
        yield scripted


def outline(url, conversation):
    turns = Tembory(url, "shop").conversation(conversation).turns()
    return [(turn.status, turn.input, [call.result for call in turn.tools]) for turn in turns]


def refund(order: str) -> str:
    """Refund."""
    return "Refunded."


def test_proxied_turns_take_their_results_and_end(url, model):
    key = json.loads((FOLDER / "notes.json").read_text())["key_of_this_dump"]
    with serving(url, Preset.parse(model.preset())) as gateway, gateway.http(key) as http:

        def send(conversation, path, **body):
            headers = {"x-tembory-conversation": conversation}
            http.post(f"/v1/{path}", json={"model": "m", **body}, headers=headers).raise_for_status()

        for conversation, call_id in (("waiting", "call_chat"), ("late", "call_late")):
            result = {"role": "tool", "tool_call_id": call_id, "content": "B-7"}
            send(conversation, "chat/completions", messages=[QUESTION, result])
        result = {"type": "function_call_output", "call_id": "call_responses", "output": "B-7"}
        send("responses", "responses", input=[result])
        send("interrupted", "chat/completions", messages=[{"role": "user", "content": "Anyone?"}])

    booked = ("completed", "Book 09:30", ["B-7"])
    assert outline(url, "waiting") == outline(url, "responses") == [booked]
    assert outline(url, "late") == [("failed", "Book 09:30", [None]), ("completed", "Hello?", []), booked]
    assert outline(url, "interrupted") == [("failed", "Hello", []), ("completed", "Anyone?", [])]
    assert {action.status for action in Tembory(url, "shop").actions() if action.tool == "book"} == {
        "succeeded"
    }
    assert sql(url, "SELECT kind FROM tembory.records") == []


def test_a_paused_run_of_the_agents_sdk_goes_on(url, model):
    from agents import Agent, OpenAIResponsesModel, Runner, RunState, function_tool
    from openai import AsyncOpenAI

    from tembory_nodes.engines.openai_agents import TemborySession

    async def resume():
        session, client = (
            TemborySession("sdk", Tembory(url, "shop")),
            AsyncOpenAI(base_url=model.url, api_key="x"),
        )
        tools = [function_tool(refund, needs_approval=True)]
        agent = session.guard(Agent("Desk", model=OpenAIResponsesModel("m", client), tools=tools))
        await Runner.run(agent, "Any news?", session=session)
        state = await RunState.from_json(agent, PAUSED["run_state"])
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state, session=session)

    asyncio.run(resume())
    assert outline(url, "sdk") == [("completed", "Any news?", []), ("completed", "Refund A-1", ["Refunded."])]


def test_an_interrupted_graph_goes_on(url, model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    from tembory_nodes.engines.langchain import TemboryMiddleware

    llm, config = (
        ChatOpenAI(model="m", base_url=model.url, api_key="x"),
        {"configurable": {"thread_id": "graph"}},
    )
    middleware = [TemboryMiddleware(Tembory(url, "shop"))]
    agent = create_agent(llm, [refund], middleware=middleware, checkpointer=InMemorySaver())
    agent.update_state(config, PAUSED["graph_state"], as_node="model")

    agent.invoke(None, config)

    assert outline(url, "graph") == [("completed", "Refund A-1", ["Refunded."])]
