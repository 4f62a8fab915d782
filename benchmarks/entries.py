"""The ways to take a turn with tembory-nodes, each as its users write it and with its defaults."""

import asyncio
import json
from contextlib import ExitStack
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import services
from workload import Exchange, Memory

from tembory_nodes import Tembory, run_node
from tembory_nodes.client import OpenTurn

SYSTEM_PROMPT = "You run a workshop."
_TURNS_PER_CONSOLIDATION = 6


class ReadAndWrite(Memory):
    """No lease and no recall."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.tembory = Tembory(url)

    def turn(self, conversation: str, exchange: Exchange) -> object:
        chat = self.tembory.conversation(conversation)
        context = chat.read()
        chat.write(exchange.as_turn(), key=exchange.id)
        return context.payload

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        chat = self.tembory.conversation(conversation)
        for number, exchange in enumerate(exchanges, 1):
            chat.write(exchange.as_turn(), key=exchange.id)
            if number % _TURNS_PER_CONSOLIDATION == 0:
                chat.read()


class ChatTurn(ReadAndWrite):
    def turn(self, conversation: str, exchange: Exchange) -> object:
        with self.tembory.conversation(conversation).turn(exchange.message, key=exchange.id) as turn:
            return self.answer(turn, exchange)

    def answer(self, turn: OpenTurn, exchange: Exchange) -> object:
        turn.tools, turn.output = exchange.as_turn().tools, exchange.answer
        return turn.context.payload


class GuardedTurn(ChatTurn):
    def answer(self, turn: OpenTurn, exchange: Exchange) -> object:
        assert turn.guard.run("lookup", exchange.arguments, lambda _: exchange.result).status == "ran"
        turn.output = exchange.answer
        return turn.context.payload


class AsyncTurn(ChatTurn):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.wait = asyncio.new_event_loop().run_until_complete

    def turn(self, conversation: str, exchange: Exchange) -> object:
        return self.wait(self.aturn(conversation, exchange))

    async def aturn(self, conversation: str, exchange: Exchange) -> object:
        async with self.tembory.conversation(conversation).aturn(exchange.message, key=exchange.id) as turn:
            return self.answer(turn, exchange)


class ModelClient:
    """Calls a model or the proxy through the standard library, whose own cost per call is small."""

    def __init__(self, url: str, key: str = "", model: str = "fast") -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
        self.key, self.model = key, model
        self.tools_run = 0

    def turn(self, conversation: str, text: str, result: str = "") -> None:
        messages: list[Any] = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": text},
        ]
        while calls := (message := self.call(conversation, messages)).get("tool_calls"):
            self.tools_run += 1
            messages += [message, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]

    def call(self, conversation: str, messages: list[Any]) -> Any:
        body = json.dumps({"model": self.model, "messages": messages}).encode()
        headers = {"authorization": f"Bearer {self.key}", "x-tembory-conversation": conversation}
        self.connection.request("POST", "/v1/chat/completions", body, headers)
        response = self.connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status}: {content[:300]!r}")
        return json.loads(content)["choices"][0]["message"]

    def close(self) -> None:
        self.connection.close()


class ModelAlone(Memory):
    """One call of the scripted model with no memory. Its time is taken off the entries that make such a call."""

    def __init__(self, url: str, model_url: str) -> None:
        self.client = ModelClient(model_url)

    def turn(self, conversation: str, exchange: Exchange) -> object:
        self.client.turn(conversation, exchange.message)
        return None

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        """It remembers nothing."""


class ChatNode(ReadAndWrite):
    calls_model = True

    def __init__(self, url: str, model_url: str) -> None:
        super().__init__(url)
        self.parameters = {
            "preset": {"provider": "openai-compatible", "baseUrl": model_url, "model": "fast"},
            "context": SYSTEM_PROMPT,
            "text": "={{ $json.text }}",
            "conversationId": "={{ $json.chat }}",
            "key": "={{ $json.id }}",
            "memory": True,
            "dataVariable": "answer",
        }

    def turn(self, conversation: str, exchange: Exchange) -> object:
        item = {"json": {"text": exchange.message, "chat": conversation, "id": exchange.id}}
        outlets = run_node(
            "temboryAiChat", self.parameters, [item], credentials={"temboryApi": {"url": self.url}}
        )
        assert outlets["default"], outlets
        return None


class Proxy(ReadAndWrite):
    calls_model = True

    def __init__(self, url: str, model_url: str, running: ExitStack) -> None:
        super().__init__(url)
        self.client = ModelClient(*running.enter_context(services.gateway(url, model_url)))

    def turn(self, conversation: str, exchange: Exchange) -> object:
        self.client.turn(conversation, exchange.message)
        return None


class GatewayClient(ChatTurn):
    def __init__(self, url: str, model_url: str, running: ExitStack) -> None:
        gateway = running.enter_context(services.gateway(url, model_url))
        self.direct = ReadAndWrite(url)
        self.tembory = Tembory(gateway.url, api_key=gateway.key)

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        self.direct.fill(conversation, exchanges)
