"""Copies of the Agents SDK's agents and tools, with the guard in front of each function."""

import asyncio
import copy
import functools
import inspect
import weakref
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from agents import Agent, AgentHooks, FunctionTool, Handoff, ModelBehaviorError
from agents.function_schema import FuncSchema, function_schema
from agents.tool import _FailureHandlingFunctionToolInvoker
from agents.tool_context import ToolContext

from tembory_nodes.client import Conversation
from tembory_nodes.contract.arguments import by_schema, by_value
from tembory_nodes.contract.errors import ActionBlocked
from tembory_nodes.engines.frameworks import is_exempt, notice_text
from tembory_nodes.engines.openai_agents.runs import current_run, guard_of_call, with_output
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.tool_use import ToolUse
from tembory_nodes.messages.parts import read_arguments

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])

_raised: ContextVar[tuple[ToolUse, Exception] | None] = ContextVar("tembory_raised", default=None)


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """The SDK's wrapper that turns a tool's exception into text, extended to say whether the tool may have
    acted.
    """

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> Any:
        bound = super().__agents_bind_function_tool__(function_tool)
        bound.__class__ = _Invoker
        return bound

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        _raised.set(None)
        said = await super().__call__(ctx, input)
        if (raised := _raised.get()) is None:
            return said
        _raised.set(None)
        use, error = raised
        return use.told(said, error)


@dataclass(frozen=True)
class AgentGuard:
    chat: Conversation

    def agent(self, agent: AnyAgent, copies: dict[int, Any]) -> AnyAgent:
        if id(agent) not in copies:  # Agents may hand off in a circle.
            guarded = copies[id(agent)] = copy.copy(agent)
            guarded.hooks = self._hooks(agent.hooks or AgentHooks())
            guarded.tools = [
                self._tool(tool) if isinstance(tool, FunctionTool) else tool for tool in agent.tools
            ]
            guarded.handoffs = [self._handoff(target, copies) for target in agent.handoffs]
        return copies[id(agent)]  # type: ignore[no-any-return]

    def _hooks(self, theirs: AgentHooks[Any]) -> AgentHooks[Any]:
        """Hooks that call our run's method of the same name, if it has one, and then the agent's own hook."""

        async def both(name: str, *arguments: Any, **named: Any) -> None:
            if ours := getattr(current_run(self.chat), name, None):
                await ours(*arguments)
            await getattr(theirs, name)(*arguments, **named)
            if name == "on_end":
                with_output[id(arguments[0].usage)] = arguments[0].usage
            # That final output came from an agent used as a tool, so the run goes on.
            elif name == "on_tool_end":
                with_output.pop(id(arguments[0].usage), None)

        hooks = AgentHooks[Any]()
        vars(hooks).update(
            {name: functools.partial(both, name) for name in dir(hooks) if name.startswith("on_")}
        )
        return hooks

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any], copies: dict[int, Any]) -> Any:
        if isinstance(target, Agent):
            return self.agent(target, copies)

        async def hand_off(context: Any, arguments: str) -> Any:
            chosen = await target.on_invoke_handoff(context, arguments)
            return self.agent(chosen, copies if chosen is known else {})

        guarded, known = copy.copy(target), target._agent_ref and target._agent_ref()
        guarded.on_invoke_handoff = hand_off
        if isinstance(known, Agent):  # The SDK uses this reference to find the agent when it restores a run.
            guarded._agent_ref = weakref.ref(self.agent(known, copies))
        return guarded

    def _tool(self, original: FunctionTool) -> FunctionTool:
        if getattr(original, "_is_agent_tool", False):
            # An agent used as a tool may pause for approval and be called again. Only its own tools act.
            return original
        tool = copy.copy(original)
        # The SDK turns a tool's exception into an ordinary result. The guard has to run inside that wrapper,
        # or it would take a timeout for a success.
        has_handler = isinstance(tool.on_invoke_tool, _FailureHandlingFunctionToolInvoker)
        if has_handler:
            tool.on_invoke_tool.__class__ = _Invoker
        holder, slot = (tool.on_invoke_tool, "_invoke_tool_impl") if has_handler else (tool, "on_invoke_tool")
        invoke = getattr(getattr(holder, slot), "unguarded", getattr(holder, slot))
        function = getattr(tool, "__wrapped__", None)
        blocks = inspect.isroutine(function) and not inspect.iscoroutinefunction(function)

        @functools.wraps(invoke, assigned=())
        async def guarded(context: ToolContext[Any], text: str) -> Any:
            async def call(_claim: object) -> Any:
                return await invoke(context, text)

            call_id = getattr(context, "tool_call_id", None)
            async with guard_of_call(self.chat, call_id, bool(tool.needs_approval)) as guard:
                use = self._use(guard, tool, read_arguments(text), call_id)
                try:
                    outcome = await use.arun((lambda claim: asyncio.run(call(claim))) if blocks else call)
                except ActionBlocked as blocked:
                    # A @guarded function inside the tool was blocked. The SDK would hide the reason.
                    return str(blocked)
                except Exception as error:
                    if has_handler:
                        _raised.set((use, error))
                    raise
            is_typed = getattr(tool, "output_json_schema", None)
            if outcome.status == "ran" and not is_typed and use.has_failed(outcome.result):
                return use.told(outcome.result)
            has_result = outcome.status == "ran" or (outcome.status == "repeat" and is_typed)
            return outcome.result if has_result else notice_text(outcome)

        guarded.unguarded = invoke  # type: ignore[attr-defined]
        setattr(holder, slot, guarded)
        return tool

    def _use(self, guard: Guard, tool: FunctionTool, sent: Any, call_id: str | None) -> ToolUse:
        function, run = getattr(tool, "__wrapped__", None), current_run(self.chat)
        return ToolUse(
            guard,
            tool.name,
            as_sent=sent,
            arguments=_received(tool, function, sent),
            parameters=tool.params_json_schema.get("properties", ()),
            call_id=call_id,
            round=run.round if run else None,
            function=function,
            not_started=(ModelBehaviorError,),
            is_exempt=is_exempt(guard, tool.name, function),
            takes_context=_takes_context(function),
        )


def _received(tool: FunctionTool, function: Any, sent: Any) -> Any:
    if function is not None:
        # If the arguments are invalid, the SDK reports that when it calls the tool.
        with suppress(Exception):
            return by_value(_schema(function).params_pydantic_model.model_validate(sent), sent)
    return by_schema(sent, tool.params_json_schema)


def _takes_context(function: Any) -> bool:
    with suppress(Exception):  # A tool that was built by hand may have a function that the SDK can't read.
        return function is not None and _schema(function).takes_context
    return False


@functools.lru_cache(maxsize=256)
def _schema(function: Any) -> FuncSchema:
    """Build the function's schema again, because the SDK does not expose the one that it built."""
    return function_schema(function, use_docstring_info=False, strict_json_schema=False)
