"""One driver per entry. Each answers a message the way that its part of the manual teaches.

A message that gets no answer gives "".
To add an entry, subclass `Driver` with `answer`, or `AsyncDriver` with `aanswer`, and list it in `DRIVERS`.
"""

import asyncio
import json
import signal
import threading
from contextlib import suppress

import httpx

from tembory_nodes import Execution, Tembory, ToolPolicy, arun_node, run_node
from tests import bare_clients
from tests.guarantees.desk import Desk
from tests.support import cancel_once

MEMORY, GUARD, CHAT = "temboryAgentMemoryV2", "temboryActionGuardV2", "temboryAiChat"


class Driver:
    asks_model_again = False
    """For a redelivered message, because its framework lets nobody else answer."""

    def __init__(self, desk: Desk):
        self.desk = desk

    def answer(self, text, id):
        raise NotImplementedError

    def tools(self):
        """For a framework that takes functions."""
        asking = [self.ask_for_person] if self.desk.may_hand_over else []
        return [*self.desk.tools.values(), *asking]

    @property
    def ask_for_person(self):
        return self.client().conversation(self.desk.conversation).handover_tool()

    def client(self):
        return Tembory()

    def action(self, name, arguments):
        return lambda claim: {tool.__name__: tool for tool in self.tools()}[name](**arguments)

    def cancel(self, text, id, when):
        """Blocking code is cancelled by Ctrl-C."""
        main = threading.main_thread().ident
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
        threading.Thread(target=lambda: when.wait(60) and signal.pthread_kill(main, signal.SIGINT)).start()
        with suppress(KeyboardInterrupt):
            self.answer(text, id)


class AsyncDriver(Driver):
    async def aanswer(self, text, id):
        raise NotImplementedError

    def answer(self, text, id):
        return asyncio.run(self.aanswer(text, id))

    def cancel(self, text, id, when):
        cancel_once(when, lambda: self.aanswer(text, id))


def post(url, body, **headers):
    response = httpx.post(url, json=body, headers=headers, timeout=90, verify=False).raise_for_status()
    return response.json() if response.content else None


async def apost(url, body, **headers):
    async with httpx.AsyncClient(timeout=90, verify=False) as http:
        return (await http.post(url, json=body, headers=headers)).raise_for_status().json()


def calls_in(message):
    return [
        (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in message["tool_calls"]
    ]


def tokens_in(reply):
    used = reply["usage"]
    cached = used.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return {
        "model": "m",
        "input": used["prompt_tokens"],
        "output": used["completion_tokens"],
        "cached": cached,
    }


def result(call_id, value):
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(value)}


def told(outcome):
    return outcome.result if outcome.status == "ran" else outcome.notice


def policy_of(name):
    return {"policy": ToolPolicy(kind="read")} if name == "ask_for_person" else {}


def prompt_of(turn):
    return [*turn.context.payload, {"role": "user", "content": turn.input}] if turn.should_answer else []


class Turn(Driver):
    def answer(self, text, id):
        chat = self.client().conversation(self.desk.conversation)
        with chat.turn(text, key=id, merge_seconds=self.desk.merge_seconds) as turn:
            messages = prompt_of(turn)
            while messages:
                reply = post(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                turn.count_tokens(**tokens_in(reply))
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    turn.output = said["content"]
                    break
                for call_id, name, arguments in calls_in(said):
                    outcome = turn.guard.run(name, arguments, self.action(name, arguments), **policy_of(name))
                    messages.append(result(call_id, told(outcome)))
        return turn.output


class GatewayClient(Turn):
    def client(self):
        return Tembory(self.desk.gateway_url, api_key=self.desk.gateway_key)


class Aturn(AsyncDriver):
    async def aanswer(self, text, id):
        chat = self.client().conversation(self.desk.conversation)
        async with chat.aturn(text, key=id, merge_seconds=self.desk.merge_seconds) as turn:
            messages = prompt_of(turn)
            while messages:
                reply = await apost(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                turn.count_tokens(**tokens_in(reply))
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    turn.output = said["content"]
                    break
                for call_id, name, arguments in calls_in(said):
                    outcome = await turn.guard.arun(
                        name, arguments, self.action(name, arguments), **policy_of(name)
                    )
                    messages.append(result(call_id, told(outcome)))
        return turn.output


class Nodes(Driver):
    """The memory and guard nodes, under an engine that keeps a message's execution id across retries."""

    def answer(self, text, id):
        execution = Execution(id=f"run-{id}")
        item = {"sessionId": self.desk.conversation, "chatInput": text}
        opened = run_node(
            MEMORY,
            {"operation": "open", "key": id, "advanced": {"format": "openai"}, "onError": "stop"}
            | {"mergeWait": 1000 * (self.desk.merge_seconds or 0)},
            [item],
            execution=execution,
        )
        if opened["duplicate"]:
            return opened["duplicate"][0]["json"]["memory"]["output"]
        if opened["paused"] or opened["merged"]:
            return ""
        item, tokens = opened["default"][0]["json"], []

        def step(node, **parameters):
            outlets = run_node(node, {"onError": "stop", **parameters}, [item], execution=execution)
            return next(items[0]["json"] for items in outlets.values() if items)

        messages = [
            *item["memory"]["context"],
            {"role": "user", "content": item["memory"].get("input", text)},
        ]
        try:
            while True:
                reply = post(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                tokens.append(tokens_in(reply))
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    return step(MEMORY, operation="write", output=said["content"], tokens=tokens)["memory"][
                        "output"
                    ]
                for call_id, name, arguments in calls_in(said):
                    if name == "ask_for_person":
                        messages.append(
                            result(
                                call_id, step(MEMORY, operation="handover", **arguments)["memory"]["output"]
                            )
                        )
                        continue
                    item = step(GUARD, tool=name, arguments=arguments)
                    if (value := item["guard"].get("notice")) is None:
                        item = step(
                            GUARD, operation="report", result=(value := self.desk.tools[name](**arguments))
                        )
                    messages.append(result(call_id, value))
        except BaseException:
            step(MEMORY, operation="write", status="failed", tokens=tokens)
            raise


class ChatNode(AsyncDriver):
    def parameters(self, id):
        preset = {
            "provider": "openai-compatible",
            "baseUrl": self.desk.model_url,
            "model": "m",
            "maxRetries": 0,
        }
        memory = {"mergeWait": 1000 * (self.desk.merge_seconds or 0), "handover": self.desk.may_hand_over}
        agent = {"memory": memory, "tools": list(self.desk.tools.values()), "key": id, "onError": "stop"}
        return {"preset": preset, "text": "={{ $json.chatInput }}", "dataVariable": "ai", **agent}

    def items(self, text):
        return [{"sessionId": self.desk.conversation, "chatInput": text}]

    async def aanswer(self, text, id):
        return self.text_in(await arun_node(CHAT, self.parameters(id), self.items(text)))

    def text_in(self, outlets):
        return "" if outlets["paused"] or outlets["merged"] else outlets["default"][0]["json"]["ai"]["text"]


class PrefectTask(ChatNode):
    cancel = Driver.cancel

    def answer(self, text, id):
        from prefect import flow

        from tembory_nodes.engines.prefect import node_task

        task = node_task(CHAT, self.parameters(id))
        return self.text_in(flow(lambda: task(self.items(text)), name="desk")())


class N8nAgent(ChatNode):
    async def aanswer(self, text, id):
        from tembory_nodes.engines.n8n import n8n_agent
        from tests.engines.n8n.support import export, memory, model, node

        tools = [node(name, "acme.deskTool", item="={{ $fromAI('item') }}") for name in self.desk.tools]
        agent = n8n_agent(
            export(model(options={"maxRetries": 0}), memory(), *tools, version=2), tools=self.desk.tools
        )
        credentials = {"OpenAI": {"apiKey": "sk-only-a-test", "url": self.desk.model_url}}
        parameters = {name: self.parameters(id)[name] for name in ("key", "memory", "onError")}
        outlets = await arun_node(agent, parameters, self.items(text), credentials=credentials)
        return "" if outlets["paused"] or outlets["merged"] else outlets["default"][0]["json"]["output"]


class OverHttp:
    """For programs that have none of our Python."""

    def api(self, path, **body):
        return post(
            f"{self.desk.gateway_url}/api/{path}", body, authorization=f"Bearer {self.desk.gateway_key}"
        )

    @property
    def ask_for_person(self):
        def ask_for_person(reason):
            return json.dumps(
                self.api("conversations/handover", conversation=self.desk.conversation, reason=reason)
            )

        return ask_for_person


class HttpApi(OverHttp, Driver):
    """Its claims are no part of its turn, so it has only some of the guarantees, and is not in `DRIVERS`."""

    def answer(self, text, id):
        message = {"input": text, "key": id, "merge_seconds": self.desk.merge_seconds}
        turn = self.api("turns/open", conversation=self.desk.conversation, **message)
        if turn["status"] != "open":
            return turn["output"]
        messages, ran = [*turn["context"]["payload"], {"role": "user", "content": turn["input"]}], []
        tokens = []
        try:
            while True:
                reply = post(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                tokens.append(tokens_in(reply))
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    self.api(
                        "turns/finish",
                        ticket=turn["ticket"],
                        output=said["content"],
                        tools=ran,
                        tokens=tokens,
                    )
                    return said["content"]
                for call_id, name, arguments in calls_in(said):
                    ran.append(
                        {"name": name, "arguments": arguments, "result": self.guarded(name, arguments)}
                    )
                    messages.append(result(call_id, ran[-1]["result"]))
        except httpx.HTTPError as error:
            self.api("turns/finish", ticket=turn["ticket"], error=str(error), tools=ran, tokens=tokens)
            raise

    def guarded(self, name, arguments):
        place = {"conversation": self.desk.conversation}
        if (asked := self.api("claims", tool=name, arguments=arguments, **place))["status"] != "claimed":
            return asked["notice"]
        self.api(
            "reports", claim=asked["claim"], result=(value := self.action(name, arguments)(None)), **place
        )
        return value


class ProxyChat(OverHttp, AsyncDriver):
    """A client that runs the tools itself, and knows nothing of us but a few headers."""

    provider, dialect = "openai-compatible", staticmethod(bare_clients.chat)
    declares_tools = False

    async def aanswer(self, text, id):
        names = [tool.__name__ for tool in self.tools()] if self.declares_tools else []
        talk = self.dialect("m", text, lambda name, given: self.action(name, given)(None), names=names)
        reply = None
        while True:
            try:
                path, body = talk.send(reply)
            except StopIteration as end:
                return end.value
            reply = await apost(f"{self.desk.gateway_url}{path}", body, **self.headers(id))

    def headers(self, id):
        headers = self.key_header() | {"x-tembory-conversation": self.desk.conversation}
        headers |= {"x-tembory-message": id} if id else {}
        headers |= {"x-tembory-merge": str(self.desk.merge_seconds)} if self.desk.merge_seconds else {}
        return headers

    def key_header(self):
        return {"authorization": f"Bearer {self.desk.gateway_key}"}


class ProxyResponses(ProxyChat):
    dialect = staticmethod(bare_clients.responses)


class ProxyAnthropic(ProxyChat):
    provider, dialect = "anthropic", staticmethod(bare_clients.anthropic)
    declares_tools = True

    def key_header(self):
        return {"x-api-key": self.desk.gateway_key}


class ProxyGemini(ProxyChat):
    provider, dialect = "gemini", staticmethod(bare_clients.gemini)

    def key_header(self):
        return {"x-goog-api-key": self.desk.gateway_key}


class LangChain(AsyncDriver):
    def __init__(self, desk):
        from langgraph.checkpoint.memory import InMemorySaver

        super().__init__(desk)
        self.config, self.saver = {"configurable": {"thread_id": desk.conversation}}, InMemorySaver()

    def agent(self, *middleware, **options):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        from tembory_nodes.engines.langchain import TemboryMiddleware

        once = {"connection": "close"}  # Each message has an event loop of its own.
        model = ChatOpenAI(
            model="m", base_url=self.desk.model_url, api_key="none", max_retries=0, default_headers=once
        )
        memory = TemboryMiddleware(merge_seconds=self.desk.merge_seconds)
        return create_agent(model, self.tools(), middleware=[memory, *middleware], **options)

    async def aanswer(self, text, id):
        given = {"messages": [{"role": "user", "content": text, "id": id}]}
        return (await self.agent().ainvoke(given, self.config))["messages"][-1].text

    def pause_before_booking(self, text):
        """Returns the function that approves the call and resumes the run."""
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langgraph.types import Command

        agent = self.agent(HumanInTheLoopMiddleware({"book": True}), checkpointer=self.saver)
        assert agent.invoke({"messages": text}, self.config)["__interrupt__"]
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        return lambda: agent.invoke(approval, self.config)["messages"][-1].text


class LangChainBlocking(LangChain):
    cancel = Driver.cancel

    def answer(self, text, id):
        given = {"messages": [{"role": "user", "content": text, "id": id}]}
        return self.agent().invoke(given, self.config)["messages"][-1].text


class AgentsSdk(AsyncDriver):
    asks_model_again = True

    async def run(self, given, **options):
        from agents import Agent, OpenAIResponsesModel, Runner, RunState, function_tool
        from openai import AsyncOpenAI

        from tembory_nodes.engines.openai_agents import TemborySession

        session = TemborySession(self.desk.conversation, merge_seconds=self.desk.merge_seconds)
        async with AsyncOpenAI(base_url=self.desk.model_url, api_key="none", max_retries=0) as client:
            tools = [function_tool(tool, **options) for tool in self.tools()]
            agent = session.guard(Agent("Desk", model=OpenAIResponsesModel("m", client), tools=tools))
            if isinstance(given, dict):
                given = await RunState.from_json(agent, given)
                given.approve(given.get_interruptions()[0])
            return await Runner.run(agent, given, session=session)

    async def aanswer(self, text, id):
        from tembory_nodes.engines.openai_agents import NotAnswered

        try:
            return (
                await self.run([{"role": "user", "content": text, "id": id}] if id else text)
            ).final_output
        except NotAnswered:
            return ""

    def pause_before_booking(self, text):
        state = asyncio.run(self.run(text, needs_approval=True)).to_state().to_json()
        return lambda: asyncio.run(self.run(state, needs_approval=True)).final_output


class PydanticAi(AsyncDriver):
    async def run(self, text=None, id=None, pauses=False, **options):
        from openai import AsyncOpenAI
        from pydantic_ai import Agent, DeferredToolRequests, Tool
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from tembory_nodes.engines.pydantic_ai import TemboryCapability

        async with AsyncOpenAI(base_url=self.desk.model_url, api_key="none", max_retries=0) as client:
            agent = Agent(
                OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)),
                tools=[Tool(tool, requires_approval=pauses) for tool in self.tools()],
                output_type=[str, DeferredToolRequests] if pauses else str,
                capabilities=[TemboryCapability(merge_seconds=self.desk.merge_seconds)],
            )
            return await agent.run(
                text, conversation_id=self.desk.conversation, metadata={"message_id": id}, **options
            )

    async def aanswer(self, text, id):
        from tembory_nodes.engines.pydantic_ai import NotAnswered

        try:
            return (await self.run(text, id)).output
        except NotAnswered:
            return ""

    def pause_before_booking(self, text):
        paused = asyncio.run(self.run(text, pauses=True))
        approval = paused.output.build_results(approve_all=True)
        given = {"message_history": paused.all_messages(), "deferred_tool_results": approval}
        return lambda: asyncio.run(self.run(pauses=True, **given)).output


DRIVERS = {
    driver.__name__: driver
    for driver in (
        *(Turn, Aturn, Nodes, ChatNode, PrefectTask, N8nAgent, GatewayClient),
        *(ProxyChat, ProxyResponses, ProxyAnthropic, ProxyGemini),
        *(LangChain, LangChainBlocking, AgentsSdk, PydanticAi),
    )
}
QUICK = [name for name in DRIVERS if name != "PrefectTask"]
"""Prefect's server is slow to start, so test_in_prefect.py gathers that entry's cases."""
