"""One driver per entry. Each answers a message the way that its part of the manual teaches.

To add an entry, subclass `Driver` with `answer`, or `AsyncDriver` with `aanswer`, and list it in `DRIVERS`.
"""

import asyncio
import json
import signal
import threading
from contextlib import suppress

import httpx

from tembory_nodes import Execution, Tembory, arun_node, run_node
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
    return httpx.post(url, json=body, headers=headers, timeout=90, verify=False).raise_for_status().json()


async def apost(url, body, **headers):
    async with httpx.AsyncClient(timeout=90, verify=False) as http:
        return (await http.post(url, json=body, headers=headers)).raise_for_status().json()


def calls_in(message):
    return [
        (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in message["tool_calls"]
    ]


def result(call_id, value):
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(value)}


def told(outcome):
    return outcome.result if outcome.status == "ran" else outcome.notice


class Turn(Driver):
    def client(self):
        return Tembory()

    def answer(self, text, id):
        with self.client().conversation(self.desk.conversation).turn(text, key=id) as turn:
            messages = [] if turn.duplicate else [*turn.context.payload, {"role": "user", "content": text}]
            while messages:
                reply = post(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    turn.output = said["content"]
                    break
                for call_id, name, arguments in calls_in(said):
                    outcome = turn.guard.run(name, arguments, self.desk.action(name, arguments))
                    messages.append(result(call_id, told(outcome)))
        return turn.output


class GatewayClient(Turn):
    def client(self):
        return Tembory(self.desk.gateway_url, api_key=self.desk.gateway_key)


class Aturn(AsyncDriver):
    async def aanswer(self, text, id):
        async with Tembory().conversation(self.desk.conversation).aturn(text, key=id) as turn:
            messages = [] if turn.duplicate else [*turn.context.payload, {"role": "user", "content": text}]
            while messages:
                reply = await apost(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    turn.output = said["content"]
                    break
                for call_id, name, arguments in calls_in(said):
                    outcome = await turn.guard.arun(name, arguments, self.desk.action(name, arguments))
                    messages.append(result(call_id, told(outcome)))
        return turn.output


class Nodes(Driver):
    """The memory and guard nodes, under an engine that keeps a message's execution id across retries."""

    def answer(self, text, id):
        execution = Execution(id=f"run-{id}")
        item = {"sessionId": self.desk.conversation, "chatInput": text}
        opened = run_node(
            MEMORY,
            {"operation": "open", "key": id, "advanced": {"format": "openai"}, "onError": "stop"},
            [item],
            execution=execution,
        )
        if opened["duplicate"]:
            return opened["duplicate"][0]["json"]["memory"]["output"]
        item = opened["default"][0]["json"]

        def step(node, **parameters):
            outlets = run_node(node, {"onError": "stop", **parameters}, [item], execution=execution)
            return next(items[0]["json"] for items in outlets.values() if items)

        messages = [*item["memory"]["context"], {"role": "user", "content": text}]
        try:
            while True:
                reply = post(f"{self.desk.model_url}/chat/completions", {"messages": messages})
                messages.append(said := reply["choices"][0]["message"])
                if not said.get("tool_calls"):
                    return step(MEMORY, operation="write", output=said["content"])["memory"]["output"]
                for call_id, name, arguments in calls_in(said):
                    item = step(GUARD, tool=name, arguments=arguments)
                    if (value := item["guard"].get("notice")) is None:
                        item = step(
                            GUARD, operation="report", result=(value := self.desk.tools[name](**arguments))
                        )
                    messages.append(result(call_id, value))
        except BaseException:
            step(MEMORY, operation="write", status="failed")
            raise


class ChatNode(AsyncDriver):
    def parameters(self, id):
        preset = {
            "provider": "openai-compatible",
            "baseUrl": self.desk.model_url,
            "model": "m",
            "maxRetries": 0,
        }
        agent = {"memory": True, "tools": list(self.desk.tools.values()), "key": id, "onError": "stop"}
        return {"preset": preset, "text": "={{ $json.chatInput }}", "dataVariable": "ai", **agent}

    def items(self, text):
        return [{"sessionId": self.desk.conversation, "chatInput": text}]

    async def aanswer(self, text, id):
        return (await arun_node(CHAT, self.parameters(id), self.items(text)))["default"][0]["json"]["ai"][
            "text"
        ]


class PrefectTask(ChatNode):
    cancel = Driver.cancel

    def answer(self, text, id):
        from prefect import flow

        from tembory_nodes.engines.prefect import node_task

        task = node_task(CHAT, self.parameters(id))
        return flow(lambda: task(self.items(text)), name="desk")()["default"][0]["json"]["ai"]["text"]


class ProxyChat(AsyncDriver):
    """A client that runs the tools itself, and knows nothing of us but two headers."""

    async def aanswer(self, text, id):
        messages = [{"role": "user", "content": text}]
        while (
            said := (await self.send("chat/completions", id, messages=messages))["choices"][0]["message"]
        ).get("tool_calls"):
            done = [
                result(call_id, self.desk.tools[name](**given)) for call_id, name, given in calls_in(said)
            ]
            messages += [said, *done]
        return said["content"]

    async def send(self, path, id, **body):
        headers = {"authorization": f"Bearer {self.desk.gateway_key}"}
        headers |= {"x-tembory-conversation": self.desk.conversation} | (
            {"x-tembory-message": id} if id else {}
        )
        return await apost(f"{self.desk.gateway_url}/v1/{path}", {"model": "m", **body}, **headers)


class ProxyResponses(ProxyChat):
    async def aanswer(self, text, id):
        items = [{"role": "user", "content": text}]
        while (last := (await self.send("responses", id, input=items))["output"][-1])[
            "type"
        ] == "function_call":
            output = self.desk.tools[last["name"]](**json.loads(last["arguments"]))
            items += [last, {"type": "function_call_output", "call_id": last["call_id"], "output": output}]
        return last["content"][0]["text"]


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
        tools = list(self.desk.tools.values())
        return create_agent(model, tools, middleware=[TemboryMiddleware(), *middleware], **options)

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

        session = TemborySession(self.desk.conversation)
        async with AsyncOpenAI(base_url=self.desk.model_url, api_key="none", max_retries=0) as client:
            tools = [function_tool(tool, **options) for tool in self.desk.tools.values()]
            agent = session.guard(Agent("Desk", model=OpenAIResponsesModel("m", client), tools=tools))
            if isinstance(given, dict):
                given = await RunState.from_json(agent, given)
                given.approve(given.get_interruptions()[0])
            return await Runner.run(agent, given, session=session)

    async def aanswer(self, text, id):
        return (await self.run([{"role": "user", "content": text, "id": id}] if id else text)).final_output

    def pause_before_booking(self, text):
        state = asyncio.run(self.run(text, needs_approval=True)).to_state().to_json()
        return lambda: asyncio.run(self.run(state, needs_approval=True)).final_output


DRIVERS = {
    driver.__name__: driver
    for driver in (
        *(Turn, Aturn, Nodes, ChatNode, PrefectTask, GatewayClient, ProxyChat, ProxyResponses),
        *(LangChain, LangChainBlocking, AgentsSdk),
    )
}
