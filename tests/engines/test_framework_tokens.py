"""The model calls of a framework's run that pass none of the hooks which tests/guarantees goes through."""

import asyncio

import pytest

from tembory_nodes.testing import Call, Reply, ScriptedModel


def by_model(chat):
    return [{used.model: (used.calls, used.input) for used in turn.tokens} for turn in chat.turns()]


def test_langchain_counts_a_fallback_and_a_model_inside_a_tool_but_not_its_own_cache(chat):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelFallbackMiddleware
    from langchain_core.caches import InMemoryCache
    from langchain_openai import ChatOpenAI

    from tembory_nodes.engines.langchain import TemboryMiddleware

    with ScriptedModel([Call("translate"), "Olá.", Reply(status=400), "Done."]) as scripted:
        first, second, inner = (
            ChatOpenAI(
                model=name, base_url=scripted.url, api_key="none", max_retries=0, cache=InMemoryCache()
            )
            for name in ("first", "second", "inner")
        )

        def translate() -> str:
            """To translate."""
            return inner.invoke("Hello.").text + inner.invoke("Hello.").text

        agent = create_agent(
            first, [translate], middleware=[TemboryMiddleware(), ModelFallbackMiddleware(second)]
        )
        agent.invoke({"messages": "Hi"}, {"configurable": {"thread_id": chat.id}})
    assert by_model(chat) == [dict.fromkeys(("first", "second", "inner"), (1, 10))]


@pytest.mark.parametrize(
    ("guarded", "delegates", "expected"),
    [
        (False, False, {"m": (1, 10)}),
        (True, True, {"m": (2, 20), "unknown": (1, 70)}),
        (False, True, {"unknown": (3, 90)}),
    ],
)
def test_the_agents_sdk_counts_streamed_runs_and_agents_without_the_guard(guarded, delegates, expected, chat):
    from agents import Agent, OpenAIResponsesModel, Runner
    from openai import AsyncOpenAI

    from tembory_nodes.engines.openai_agents import TemborySession

    async def run(url):
        async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            clerk = Agent("Clerk", model=OpenAIResponsesModel("clerk", client)).as_tool("clerk", "To ask.")
            agent = Agent("Desk", model=OpenAIResponsesModel("m", client), tools=[clerk] * delegates)
            session = TemborySession(chat.id)
            streamed = Runner.run_streamed(session.guard(agent) if guarded else agent, "Hi", session=session)
            async for _ in streamed.stream_events():
                pass

    asking = [Call("clerk", {"input": "Hi"}), Reply("Hello.", input_tokens=70)]
    with ScriptedModel([*asking * delegates, "Done."]) as scripted:
        asyncio.run(run(scripted.url))
    assert by_model(chat) == [expected]


def test_the_agents_sdk_counts_a_chat_completions_stream_that_includes_its_usage(chat):
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, Runner
    from openai import AsyncOpenAI

    from tembory_nodes.engines.openai_agents import TemborySession

    async def run(url):
        async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            model, session = OpenAIChatCompletionsModel("m", client), TemborySession(chat.id)
            agent = Agent("Desk", model=model, model_settings=ModelSettings(include_usage=True))
            async for _ in Runner.run_streamed(session.guard(agent), "Hi", session=session).stream_events():
                pass

    with ScriptedModel(["Done."]) as scripted:
        asyncio.run(run(scripted.url))
    assert by_model(chat) == [{"m": (1, 10)}]
