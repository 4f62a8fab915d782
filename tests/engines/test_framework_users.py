"""A tool that takes its run's context may act for the run's user, whatever its arguments say."""

import asyncio
from dataclasses import replace

import pytest

from tembory_nodes import Tembory, ToolPolicy, guarded
from tembory_nodes.testing import Call, ScriptedModel


def pydantic_ai(url, tembory, act, is_guarded=False):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from tembory_nodes.engines.pydantic_ai import TemboryCapability

    def cancel(ctx: RunContext) -> str:
        return act(ctx.deps)

    async def run(user):
        tool = guarded(cancel, policy=ToolPolicy(ignore=["ctx"])) if is_guarded else cancel
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, tools=[tool], capabilities=[TemboryCapability(tembory)])
            await agent.run("Cancel mine", conversation_id="group", user_id=user, deps=user)

    return lambda user: asyncio.run(run(user))


def decorated(url, tembory, act):
    return pydantic_ai(url, tembory, act, is_guarded=True)


def agents_sdk(url, tembory, act):
    from agents import Agent, OpenAIResponsesModel, RunContextWrapper, Runner, function_tool
    from openai import AsyncOpenAI

    from tembory_nodes.engines.openai_agents import TemborySession

    def cancel(ctx: RunContextWrapper) -> str:
        return act(ctx.context)

    async def run(user):
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            agent = Agent("Desk", model=OpenAIResponsesModel("m", client), tools=[function_tool(cancel)])
            session = TemborySession("group", tembory, user=user)
            await Runner.run(session.guard(agent), "Cancel mine", session=session, context=user)

    return lambda user: asyncio.run(run(user))


def langchain(url, tembory, act, takes="runtime"):
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime, tool
    from langchain_core.runnables import RunnableConfig
    from langchain_openai import ChatOpenAI

    from tembory_nodes.engines.langchain import TemboryMiddleware

    def by_runtime(runtime: ToolRuntime) -> str:
        return act(runtime.config["configurable"]["user_id"])

    def by_config(config: RunnableConfig) -> str:
        return act(config["configurable"]["user_id"])

    function = {"runtime": by_runtime, "config": by_config, "nothing": lambda: act("ana")}[takes]
    model = ChatOpenAI(model="m", base_url=url, api_key="none")
    cancel = tool("cancel", description="To cancel.")(function)
    agent = create_agent(model, [cancel], middleware=[TemboryMiddleware(tembory)])
    return lambda user: agent.invoke(
        {"messages": "Cancel mine"}, {"configurable": {"thread_id": "group", "user_id": user}}
    )


def with_config(*given):
    return langchain(*given, takes="config")


def without_context(*given):
    return langchain(*given, takes="nothing")


@pytest.mark.parametrize(
    ("entry", "policy", "expected"),
    [
        *(
            (entry, {}, ["ana", "bob"])
            for entry in (pydantic_ai, decorated, agents_sdk, langchain, with_config)
        ),
        (without_context, {}, ["ana"]),
        (langchain, {"scope": "conversation"}, ["ana"]),
    ],
)
def test_another_users_call_is_no_repeat_if_the_tool_takes_the_context(entry, policy, expected, project):
    effects = []
    with ScriptedModel([Call("cancel"), "Done."] * 3) as model:
        tembory = Tembory(policies={"cancel": ToolPolicy(**policy)})
        run = entry(model.url, tembory, lambda user: effects.append(user) or "Cancelled.")
        for user in ("ana", "bob", "bob"):
            run(user)
    assert effects == expected


def test_a_call_with_arguments_is_a_repeat_whoever_makes_it(tembory):
    guards = (
        replace(tembory.conversation("group", user=user).guard, _is_per_user=True) for user in ("ana", "bob")
    )
    assert [guard.run("refund", {"order": 31}, lambda claim: "Paid.").status for guard in guards] == [
        "ran",
        "repeat",
    ]
