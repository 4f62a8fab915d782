"""Any stored conversation, asked through each entry, breaks no rule of any family of models."""

import asyncio
import os
from contextlib import suppress
from uuid import uuid4

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tembory_nodes import ToolCall, Turn, run_node
from tembory_nodes.messages.fitting import fit
from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply, Request, ScriptedModel
from tests import bare_clients
from tests.gateway.serving import serving
from tests.models import rules, wire
from tests.models.rules import FAMILIES, broken
from tests.strategies import calls, long_texts, turns

REASONING = {"reasoning_content": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]}
reasoned = ToolCall(name="book", result=1, id="functions.book:0", metadata={"opaque": {"chat": REASONING}})
conversations = st.lists(
    st.one_of(
        turns,
        st.builds(Turn, input=long_texts, role=st.just("user")),
        st.builds(Turn, output=long_texts, role=st.sampled_from(["assistant", "staff"])),
        st.builds(Turn, tools=st.lists(calls, min_size=1, max_size=2), role=st.just("tool")),
        st.builds(Turn, input=long_texts, tools=st.just([reasoned])),
    ),
    max_size=6,
)
budgets = st.sampled_from([1500, 24_000])
EXAMPLES = int(os.environ.get("TEMBORY_TEST_FUZZ_EXAMPLES", "3"))
PROMPT = "You run the desk."


def look_up(order: int) -> str:
    """Find an order."""
    return "shipped"


def script(request):
    """Two calls with ids as the family makes them, and then an answer."""
    sent = wire.read(request)
    may_call = sent.body.get("tools") and sent.body.get("tool_choice") != {"type": "none"}
    if not may_call or sent.roles[-1] == "tool":
        return "Shipped."
    is_kimi = "Kimi" in sent.body.get("model", "")
    ids = [f"functions.look_up:{number}" if is_kimi else f"call_{number}" for number in range(2)]
    return Reply(calls=[Call("look_up", {"order": number}, id) for number, id in enumerate(ids)])


def stored(tembory, conversation, budget, has_facts):
    chat = tembory.conversation(uuid4().hex)
    for turn in conversation:
        chat.write(turn.model_copy(update={"user": None}))
    if has_facts:
        chat.facts.set("seat", "window")
    chat.read(budget_chars=budget)  # A small one leaves a summary.
    return chat


def chat_node(model, chat, family, question, tools):
    preset = model.preset(family[0], model=family[1], credential="key", context=PROMPT)
    parameters = {"preset": preset, "text": question, "tools": tools, "dataVariable": "ai"}
    parameters |= {"memory": {"consolidation": "off"}, "conversationId": chat.id, "onError": "stop"}
    run_node("temboryAiChat", parameters, [{}], credentials={"key": "not-a-real-key"})


def langchain(model, chat, family, question, tools):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from tembory_nodes.engines.langchain import TemboryMiddleware

    client = ChatOpenAI(model=family[1], base_url=model.url, api_key="none", use_responses_api=False)
    agent = create_agent(client, tools, system_prompt=PROMPT, middleware=[TemboryMiddleware()])
    agent.invoke({"messages": question}, {"configurable": {"thread_id": chat.id}})


def agents_sdk(model, chat, family, question, tools):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    from tembory_nodes.engines.openai_agents import TemborySession

    async def ask():
        session = TemborySession(chat.id)
        async with AsyncOpenAI(base_url=model.url, api_key="none") as client:
            chosen = OpenAIChatCompletionsModel(family[1], client)
            agent = Agent("Desk", instructions=PROMPT, model=chosen, tools=[*map(function_tool, tools)])
            await Runner.run(session.guard(agent), question, session=session)

    asyncio.run(ask())


def pydantic_ai(model, chat, family, question, tools):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from tembory_nodes.engines.pydantic_ai import TemboryCapability

    async def ask():
        async with AsyncOpenAI(base_url=model.url, api_key="none") as client:
            chosen = OpenAIChatModel(family[1], provider=OpenAIProvider(openai_client=client))
            agent = Agent(chosen, instructions=PROMPT, tools=tools, capabilities=[TemboryCapability()])
            await agent.run(question, conversation_id=chat.id)

    asyncio.run(ask())


# A framework's own client for that provider returns the reasoning and signatures of the current turn.
LEFT_TO_THE_CLIENT = (rules.calls_keep_their_reasoning, rules.current_calls_are_signed)
ENTRIES = {
    chat_node: (),
    langchain: LEFT_TO_THE_CLIENT,
    agents_sdk: (*LEFT_TO_THE_CLIENT, rules.has_no_system),  # It sends an agent's instructions itself.
    pydantic_ai: (*LEFT_TO_THE_CLIENT, rules.has_no_system),
}
"""With the rules that each can do nothing about."""


@pytest.mark.parametrize("ask", ENTRIES)
def test_no_entry_breaks_a_rule_whichever_model_answered_before(tembory, ask):
    # A framework's OpenAI client does not tell that Google is the one who serves this Gemma.
    known = [one for one in FAMILIES if ask is chat_node or FAMILIES[one] is not rules.GEMMA_AT_GOOGLE]

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])  # Shrinking would take minutes.
    @given(conversations, budgets, st.booleans(), st.permutations(known), st.data())
    def check(conversation, budget, has_facts, families, data):
        chat = stored(tembory, conversation, budget, has_facts)
        for family in families:
            offers, question = data.draw(st.booleans()), f"Where is order {uuid4().hex}?"
            model.requests.clear()
            ask(model, chat, family, question, [look_up] * offers)
            assert len(model.requests) == 1 + offers, family
            for sent in map(wire.read, model.requests):
                own = {rule: source for rule, source in FAMILIES[family].items() if rule not in ENTRIES[ask]}
                assert not broken(sent, own), f"{family}: {sent.body}"
                assert (sent.text.count(PROMPT), sent.text.count(question)) == (1, 1)

    with ScriptedModel(script) as model:
        check()


def drive(http, talk):
    reply = None
    with suppress(StopIteration):
        while True:
            path, body = talk.send(reply)
            response = http.post(path, json=body)
            assert response.is_success, response.text
            reply = response.json()


def test_the_proxy_breaks_no_rule_whichever_model_and_dialect_answered_before(tembory, database_url, project):
    ways = [(family, client) for family in FAMILIES for client in bare_clients.for_provider(family[0])]
    assert {client for _, client in ways} == set(bare_clients.ALL)

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(conversations, budgets, st.booleans(), st.permutations(ways), st.data())
    def check(conversation, budget, has_facts, ways, data):
        chat = stored(tembory, conversation, budget, has_facts)
        for family, client in ways:
            offers, question = data.draw(st.booleans()), f"Where is order {uuid4().hex}?"
            model.requests.clear()
            http.headers.update(
                {"authorization": f"Bearer {keys[family[0]]}", "x-tembory-conversation": chat.id}
            )
            drive(http, client(family[1], question, lambda *call: "shipped", PROMPT, ["look_up"] * offers))
            requests = [*map(wire.read, model.requests)]  # Some ask the same model for a summary.
            for sent in requests:
                assert not broken(sent, FAMILIES[family]), f"{family}: {sent.body}"
            asking = [sent.text for sent in requests if question in sent.text]
            assert [(text.count(PROMPT), text.count(question)) for text in asking] == [(1, 1)] * (1 + offers)

    with ScriptedModel(script) as model:
        presets = {provider: Preset.parse(model.preset(provider)) for provider, _ in FAMILIES}
        with serving(database_url, presets) as gateway, gateway.http() as http:
            keys = {provider: gateway.keys.create(project, preset=provider) for provider in presets}
            check()


def as_request(messages, tools):
    return wire.read(Request("/chat/completions", {}, {"messages": messages, "tools": tools}))


def test_every_family_takes_every_context_and_no_word_is_lost(tembory):
    unfitted = set()

    @settings(max_examples=25 * EXAMPLES)
    @given(conversations, budgets, st.booleans(), st.sampled_from([[], [{"name": "look_up"}]]))
    def check(conversation, budget, has_facts, tools):
        context = stored(tembory, conversation, budget, has_facts).read("Where?").payload
        messages = [{"role": "system", "content": PROMPT}, *context, {"role": "user", "content": "Where?"}]
        before = as_request(messages, tools)
        words = [text for said in before.messages if said.role != "tool" for text in said.texts]
        for (provider, name), own in FAMILIES.items():
            fitted = fit(messages, "chat", name, provider, {"tools": tools})
            after = as_request(fitted, tools)
            assert not broken(after, own), (name, fitted)
            assert all(text.strip() in after.text for text in words)
            unfitted.update(rule.__name__ for rule in own if not rule(before))

    check()
    # The conversations are hard enough that the rules would be broken without the fitting.
    assert unfitted >= {
        *("system_stands_first", "has_no_system", "no_role_repeats", "words_alternate"),
        *("ids_have_their_shape", "calls_come_with_tools", "calls_keep_their_reasoning"),
    }
