"""Copies of the Agents SDK's agents and tools, with the guard in front of each function."""

import copy
import functools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, ModelBehaviorError
from agents.tool_context import ToolContext

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.errors import ActionBlocked
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.engines.frameworks import NotRun, guarding, needs_claim

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]


@dataclass(frozen=True)
class AgentGuard:
    tembory: Tembory
    chat: Conversation

    def agent(self, agent: AnyAgent, copies: dict[int, Any]) -> AnyAgent:
        if id(agent) not in copies:  # Agents may hand off in a circle.
            guarded = copies[id(agent)] = copy.copy(agent)
            guarded.tools = [
                self._tool(tool) if isinstance(tool, FunctionTool) else tool for tool in agent.tools
            ]
            guarded.handoffs = [self._handoff(target, copies) for target in agent.handoffs]
        return copies[id(agent)]  # type: ignore[no-any-return]

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any], copies: dict[int, Any]) -> Any:
        if isinstance(target, Agent):
            return self.agent(target, copies)

        async def hand_off(context: Any, arguments: str) -> Any:
            return self.agent(await target.on_invoke_handoff(context, arguments), {})

        guarded = copy.copy(target)
        guarded.on_invoke_handoff = hand_off
        return guarded

    def _tool(self, original: FunctionTool) -> FunctionTool:
        if getattr(original, "_is_agent_tool", False):
            return original  # It may pause for approval and be called again. Its own tools are what acts.
        tool = copy.copy(original)
        # The SDK turns a tool's exception into an ordinary result. The guard has to sit inside of that, or
        # it would take a timeout for a success.
        has_handler = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
        holder, slot = (tool.on_invoke_tool, "_invoke_tool_impl") if has_handler else (tool, "on_invoke_tool")
        invoke = getattr(getattr(holder, slot), "unguarded", getattr(holder, slot))
        claims = needs_claim(self.tembory, tool.name, getattr(tool, "__wrapped__", None))

        @functools.wraps(invoke, assigned=())
        async def guarded(context: ToolContext[Any], arguments: str) -> Any:
            with guarding(self.chat):
                if claims:
                    return await self._call(tool, invoke, context, arguments)
                try:
                    return await invoke(context, arguments)
                except ActionBlocked as blocked:  # From @guarded. The SDK would hide the reason.
                    return str(blocked)

        guarded.unguarded = invoke  # type: ignore[attr-defined]
        setattr(holder, slot, guarded)
        return tool

    async def _call(self, tool: FunctionTool, invoke: Invoke, context: ToolContext[Any], text: str) -> Any:
        async def run(_claim: object) -> Any:
            try:
                return await invoke(context, text)
            except ModelBehaviorError as error:  # The arguments did not fit.
                raise NotRun(error) from None

        arguments: Any = text
        with suppress(ValueError, RecursionError):
            arguments = json.loads(text or "{}")
        guard, call_id = self.chat.guard, getattr(context, "tool_call_id", None)
        try:
            outcome = await guard.arun(tool.name, arguments, run, call_id=call_id, undeclared=True)
        except NotRun as carrier:
            raise carrier.error from None
        is_typed_repeat = outcome.status == "repeat" and getattr(tool, "output_json_schema", None)
        return (
            outcome.result
            if outcome.status == "ran" or is_typed_repeat
            else compact(sendable(outcome.notice))
        )
