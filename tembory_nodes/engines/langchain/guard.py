"""One LangChain tool call on its way through the guard."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.errors import ActionBlocked, ToolFailed
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.engines.frameworks import NotRun, guarding, needs_claim
from tembory_nodes.guard.outcome import Outcome

Reply = ToolMessage | Command[Any]


@dataclass
class GuardedCall:
    tembory: Tembory
    chat: Conversation
    request: ToolCallRequest
    reply: Reply | None = None

    def run(self, handler: Callable[[ToolCallRequest], Reply]) -> Reply:
        def act(_claim: object) -> Any:
            with _pausing():
                return self._result(handler(self.request))

        with guarding(self.chat), self._answering():
            if not self._needs_claim():
                return handler(self.request)
            self._blocked(self.chat.guard.run(function=act, **self._call()))
        return self._reply()

    async def arun(self, handler: Callable[[ToolCallRequest], Awaitable[Reply]]) -> Reply:
        async def act(_claim: object) -> Any:
            with _pausing():
                return self._result(await handler(self.request))

        with guarding(self.chat), self._answering():
            if not self._needs_claim():
                return await handler(self.request)
            self._blocked(await self.chat.guard.arun(function=act, **self._call()))
        return self._reply()

    def _needs_claim(self) -> bool:
        if (tool := self.request.tool) is None:  # The model made its name up.
            return False
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        return needs_claim(self.tembory, tool.name, function)

    def _call(self) -> dict[str, Any]:
        call = self.request.tool_call
        return {"tool": call["name"], "arguments": call["args"], "call_id": call["id"], "undeclared": True}

    def _result(self, reply: Reply) -> Any:
        """What the guard records. The agent gets the reply itself, with its artifact or state update."""
        self.reply = reply
        update = reply.update if isinstance(reply, Command) and isinstance(reply.update, dict) else {}
        for message in (reply, *update.get("messages", ())):
            if isinstance(message, ToolMessage) and message.tool_call_id == self.request.tool_call["id"]:
                if message.status == "error":
                    raise ToolFailed(str(message.text))
                return message.content
        return None

    def _blocked(self, outcome: Outcome) -> None:
        if outcome.status != "ran":
            self.reply = self._message(compact(sendable(outcome.notice)), outcome.status != "repeat")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except NotRun as carrier:
            raise carrier.error from None
        except (ToolFailed, ActionBlocked) as error:
            self.reply = self.reply or self._message(str(error), is_error=True)

    def _message(self, text: str, is_error: bool) -> ToolMessage:
        call = self.request.tool_call
        return ToolMessage(
            text, tool_call_id=call["id"], name=call["name"], status="error" if is_error else "success"
        )

    def _reply(self) -> Reply:
        assert self.reply is not None  # The tool gave one, or else the guard did.
        return self.reply


@contextmanager
def _pausing() -> Iterator[None]:
    """After `interrupt()`, LangGraph runs the tool again from its start, so the claim must be free."""
    try:
        yield
    except GraphBubbleUp as pause:
        raise NotRun(pause) from None
