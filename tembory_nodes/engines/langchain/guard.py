"""Puts the guard inside a LangChain tool, where no other middleware can retry around it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast, get_type_hints

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from tembory_nodes.contract.arguments import by_schema, by_value
from tembory_nodes.contract.values import as_text
from tembory_nodes.engines.frameworks import is_exempt, notice_text
from tembory_nodes.guard.decorator import guarded_as
from tembory_nodes.guard.failures import ErrorReply
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome
from tembory_nodes.guard.tool_use import ToolUse

Reply = ToolMessage | Command[Any]


@dataclass
class GuardedRequest(ToolCallRequest):
    """A request whose tool stays guarded, even if other middleware puts another in its place."""

    guard: Guard | None = None
    round: int | None = None
    raised: list[tuple[ToolUse, Exception]] = field(default_factory=list)
    """The exception of the tool's latest attempt, if it raised one. All copies of the request share this
    list.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # LangGraph's version warns about fields that it does not know.

    def override(self, **changes: Any) -> ToolCallRequest:
        request = super().override(**changes)
        if request.tool and self.guard:
            earlier = getattr(vars(request.tool).get("invoke"), "__self__", None)
            tool, asked = earlier.tool if earlier else request.tool, set(request.tool_call["args"])
            call = _GuardedCall(self.guard, tool, asked, self.round, self.raised)
            request.tool = call.tool.model_copy(update={"invoke": call.invoke, "ainvoke": call.ainvoke})
        return request

    def told(self, reply: Reply) -> Reply:
        """If the tool raised, hide secrets in the reply and add whether the tool may have acted.

        This is done last, because any other middleware may have turned the exception into the reply.
        """
        if self.raised and (message := answer_in(reply, self.tool_call["id"])):
            use, error = self.raised.pop()
            message.content = use.told(message.content, error)
        return reply


def with_guard(request: ToolCallRequest, guard: Guard, round: int | None) -> GuardedRequest:
    fields = (request.tool_call, request.tool, request.state, request.runtime)
    return cast(GuardedRequest, GuardedRequest(*fields, guard, round).override())


def tool_message(call: Any, text: str, is_error: bool) -> ToolMessage:
    return ToolMessage(
        text, tool_call_id=call["id"], name=call["name"], status="error" if is_error else "success"
    )


def answer_in(reply: Any, call_id: str | None) -> ToolMessage | None:
    update = reply.update if isinstance(reply, Command) and isinstance(reply.update, dict) else {}
    messages = (one for one in (reply, *update.get("messages", ())) if isinstance(one, ToolMessage))
    return next((message for message in messages if message.tool_call_id == call_id), None)


@dataclass
class _GuardedCall:
    guard: Guard
    tool: BaseTool
    asked: set[str]
    """The names of the arguments that the model sent. LangGraph injects others, such as the state."""
    round: int | None
    raised: list[tuple[ToolUse, Exception]]
    reply: Any = None
    """The tool's whole reply, with any artifact or state update, for the agent. The guard records only its
    content.
    """

    def invoke(self, call: Any, config: Any = None) -> Any:
        with self._using(call) as use:
            self._tell(call, use, use.run(lambda _: self._keep(call, self.tool.invoke(call, config))))
        return self.reply

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        def blocking(_claim: object) -> Any:
            return self._keep(call, self.tool.invoke(call, config))

        async def awaited(_claim: object) -> Any:
            return self._keep(call, await self.tool.ainvoke(call, config))

        blocks = getattr(self.tool, "coroutine", type(self.tool)._arun) in (None, BaseTool._arun)
        with self._using(call) as use:
            self._tell(call, use, await use.arun(blocking if blocks else awaited))
        return self.reply

    @contextmanager
    def _using(self, call: Any) -> Iterator[ToolUse]:
        sent = {name: value for name, value in call["args"].items() if name in self.asked}
        function = getattr(self.tool, "func", None) or getattr(self.tool, "coroutine", None)
        use = ToolUse(
            self.guard,
            call["name"],
            as_sent=sent,
            arguments=_received(self.tool, call["args"], sent),
            parameters=self.tool.args if guarded_as(function) else (),
            call_id=call["id"],
            round=self.round,
            function=function,
            # After `interrupt()`, LangGraph runs the tool again from its start, so the claim must be free.
            not_started=(GraphBubbleUp, ValidationError),
            is_exempt=is_exempt(self.guard, call["name"], function),
            takes_context=len(sent) < len(call["args"]) or _takes_config(function or self.tool._run),
        )
        self.raised.clear()
        try:
            yield use
        except Exception as error:
            self.raised.append((use, error))
            # For an ErrorReply, the agent gets the reply in `self.reply`.
            if not isinstance(error, ErrorReply):
                raise

    def _keep(self, call: Any, reply: Any) -> Any:
        self.reply = reply
        if (message := answer_in(reply, call["id"])) and message.status == "error":
            raise ErrorReply(str(message.text))
        return message and message.content

    def _tell(self, call: Any, use: ToolUse, outcome: Outcome) -> None:
        if outcome.status == "repeat" and self.tool.return_direct:  # This goes to the user, not to a model.
            self.reply = tool_message(call, as_text(outcome.result), is_error=False)
        elif outcome.status != "ran":
            self.reply = tool_message(call, notice_text(outcome), is_error=outcome.status != "repeat")
        elif use.has_failed(outcome.result) and (message := answer_in(self.reply, call["id"])):
            message.content = use.told(message.content)


def _takes_config(function: Any) -> bool:
    with suppress(NameError, TypeError):  # If the hints can't be read, LangChain passes no config either.
        return RunnableConfig in get_type_hints(function).values()
    return False


def _received(tool: BaseTool, given: dict[str, Any], sent: dict[str, Any]) -> Any:
    """The model's arguments as the tool will receive them, after its schema has validated them.

    `given` also holds what LangGraph injects, which the schema needs and the guard must not see.
    """
    if isinstance(own := tool.args_schema, type) and issubclass(own, BaseModel):
        for schema, arguments in ((own, given), (tool.tool_call_schema, sent)):
            # If the arguments are invalid, LangChain reports that when it calls the tool.
            with suppress(Exception):
                received = by_value(schema.model_validate(arguments), sent)  # type: ignore[union-attr]
                shown = {*sent, *tool.args}
                return {name: value for name, value in received.items() if name in shown}
    return by_schema(sent, own if isinstance(own, dict) else {"properties": tool.args})
