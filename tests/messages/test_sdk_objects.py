"""A write takes what the SDKs' own loops leave behind."""

import asyncio

import anthropic
import openai
import pytest

from tembory_nodes import run_node
from tembory_nodes.testing import Call, ScriptedModel

ASKED = {"role": "user", "content": "Book 09:30"}


def chat_completions_loop(url):
    sdk = openai.OpenAI(base_url=url, api_key="none")
    first = sdk.chat.completions.create(model="scripted", messages=[ASKED]).choices[0].message
    messages = [ASKED, first, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "B-7"}]
    return [*messages, sdk.chat.completions.create(model="scripted", messages=messages).choices[0].message]


def calls_inside_a_dict(url):
    asked, first, *rest = chat_completions_loop(url)
    return [asked, {"role": "assistant", "content": first.content, "tool_calls": first.tool_calls}, *rest]


def responses_loop(url):
    sdk = openai.OpenAI(base_url=url, api_key="none")
    items = [ASKED, *sdk.responses.create(model="scripted", input=[ASKED]).output]
    items.append({"type": "function_call_output", "call_id": items[-1].call_id, "output": "B-7"})
    return [*items, *sdk.responses.create(model="scripted", input=items).output]


def anthropic_loop(url):
    sdk = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="none")
    first = sdk.messages.create(model="scripted", max_tokens=50, messages=[ASKED])
    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "B-7"}
    messages = [ASKED, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    return [*messages, sdk.messages.create(model="scripted", max_tokens=50, messages=messages)]


def book(slot: str) -> str:
    """Book a slot."""
    return "B-7"


def langchain_agent(url):
    create_agent = pytest.importorskip("langchain.agents").create_agent
    model = pytest.importorskip("langchain_openai").ChatOpenAI(model="scripted", base_url=url, api_key="none")
    return create_agent(model, [book]).invoke({"messages": [ASKED]})["messages"]


def langchain_stored(url):
    return pytest.importorskip("langchain_core.messages").messages_to_dict(langchain_agent(url))


def agents_sdk_run(url):
    agents = pytest.importorskip("agents")

    async def run():
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as sdk:
            model = agents.OpenAIResponsesModel("scripted", sdk)
            agent = agents.Agent("Desk", model=model, tools=[agents.function_tool(book)])
            return await agents.Runner.run(agent, [ASKED], run_config=agents.RunConfig(tracing_disabled=True))

    return asyncio.run(run()).to_input_list()


@pytest.fixture(
    params=[
        chat_completions_loop,
        calls_inside_a_dict,
        responses_loop,
        anthropic_loop,
        langchain_agent,
        langchain_stored,
        agents_sdk_run,
    ]
)
def messages(request):
    with ScriptedModel([Call("book", {"slot": "09:30"}), "Booked."]) as server:
        return request.param(server.url)


def test_a_write_and_the_memory_node_store_the_same_turn(chat, messages):
    chat.write(messages)
    parameters = {"operation": "write", "conversationId": chat.id, "messages": messages}
    run_node("temboryAgentMemoryV2", parameters, [{}])

    said = [(turn.input, turn.output) for turn in chat.turns()]
    calls = [(call.name, call.arguments, call.result) for turn in chat.turns() for call in turn.tools]
    assert said == [("Book 09:30", "Booked.")] * 2
    assert calls == [("book", {"slot": "09:30"}, "B-7")] * 2


def test_langchains_streamed_and_broken_messages_are_read(chat):
    kinds = pytest.importorskip("langchain_core.messages")
    broken = {"name": "book", "args": "{slot", "id": "a", "error": "no JSON"}
    pieces = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Sor"}, "ry."]
    chat.write(
        [
            kinds.SystemMessage("Be brief."),
            kinds.ChatMessage("Book", role="user"),
            kinds.AIMessage("", invalid_tool_calls=[broken]),
            kinds.ToolMessage("No JSON.", tool_call_id="a", status="error"),
            kinds.AIMessageChunk(pieces),
        ]
    )
    [turn] = chat.turns()
    assert (turn.input, turn.output) == ("Book", "Sorry.")
    assert [(call.arguments, call.error) for call in turn.tools] == [("{slot", "No JSON.")]
