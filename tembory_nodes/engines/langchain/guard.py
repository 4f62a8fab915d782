"""Puts the guard inside a LangChain tool, where no other middleware can retry around it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic import ValidationError

from tembory_nodes.contract.errors import ToolFailed
from tembory_nodes.contract.values import as_text
from tembory_nodes.engines.frameworks import ToolUse, notice_text
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome

Reply = ToolMessage | Command[Any]


@dataclass
class GuardedRequest(ToolCallRequest):
    """A request whose tool stays guarded, even if other middleware puts another in its place."""

    guard: Guard | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # LangGraph's own warns of any field that it does not know.

    def override(self, **changes: Any) -> ToolCallRequest:
        request = super().override(**changes)
        if request.tool and self.guard:
            earlier = getattr(vars(request.tool).get("invoke"), "__self__", None)
            call = _GuardedCall(
                self.guard, earlier.tool if earlier else request.tool, set(request.tool_call["args"])
            )
            request.tool = call.tool.model_copy(update={"invoke": call.invoke, "ainvoke": call.ainvoke})
        return request


def with_guard(request: ToolCallRequest, guard: Guard) -> ToolCallRequest:
    return GuardedRequest(request.tool_call, request.tool, request.state, request.runtime, guard).override()


def tool_message(call: Any, text: str, is_error: bool) -> ToolMessage:
    return ToolMessage(
        text, tool_call_id=call["id"], name=call["name"], status="error" if is_error else "success"
    )


def answer_in(reply: Any, call_id: str | None) -> ToolMessage | None:
    update = reply.update if isinstance(reply, Command) and isinstance(reply.update, dict) else {}
    messages = (one for one in (reply, *update.get("messages", ())) if isinstance(one, ToolMessage))
    return next((message for message in messages if message.tool_call_id == call_id), None)


class _ErrorReply(ToolFailed):
    """The tool answered with an error, which the agent gets as it is."""


@dataclass
class _GuardedCall:
    guard: Guard
    tool: BaseTool
    asked: set[str]
    """The names of the model's own arguments. LangGraph adds the state and the like beside them."""
    reply: Any = None
    """The agent gets this, with its artifact or state update. The guard records only its content."""

    def invoke(self, call: Any, config: Any = None) -> Any:
        with suppress(_ErrorReply):
            self._tell(call, self._use(call).run(lambda _: self._keep(call, self.tool.invoke(call, config))))
        return self.reply

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        def blocking(_claim: object) -> Any:
            return self._keep(call, self.tool.invoke(call, config))

        async def awaited(_claim: object) -> Any:
            return self._keep(call, await self.tool.ainvoke(call, config))

        blocks = getattr(self.tool, "coroutine", type(self.tool)._arun) in (None, BaseTool._arun)
        with suppress(_ErrorReply):
            self._tell(call, await self._use(call).arun(blocking if blocks else awaited))
        return self.reply

    def _use(self, call: Any) -> ToolUse:
        arguments = {name: value for name, value in call["args"].items() if name in self.asked}
        function = getattr(self.tool, "func", None) or getattr(self.tool, "coroutine", None)
        # After `interrupt()`, LangGraph runs the tool again from its start, so the claim must be free.
        return ToolUse(
            self.guard, call["name"], arguments, call["id"], function, (GraphBubbleUp, ValidationError)
        )

    def _keep(self, call: Any, reply: Any) -> Any:
        self.reply = reply
        if (message := answer_in(reply, call["id"])) and message.status == "error":
            raise _ErrorReply(str(message.text))
        return message and message.content

    def _tell(self, call: Any, outcome: Outcome) -> None:
        if outcome.status == "repeat" and self.tool.return_direct:  # This goes to the user, not to a model.
            self.reply = tool_message(call, as_text(outcome.result), is_error=False)
        elif outcome.status != "ran":
            self.reply = tool_message(call, notice_text(outcome), is_error=outcome.status != "repeat")
