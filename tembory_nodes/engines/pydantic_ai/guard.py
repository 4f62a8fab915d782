"""Wraps every toolset in the guard, closer to the tool than any other capability."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import DeferredToolRequests, RunContext, Tool
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ToolReturn, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.contract import errors
from tembory_nodes.contract.arguments import by_schema, by_value
from tembory_nodes.contract.values import as_text
from tembory_nodes.engines.frameworks import is_exempt, notice_text
from tembory_nodes.engines.pydantic_ai.messages import value_of
from tembory_nodes.engines.pydantic_ai.run import STARTED, CapabilityRun
from tembory_nodes.engines.pydantic_ai.waiting import defer_again
from tembory_nodes.guard.decorator import guarded_as
from tembory_nodes.guard.failures import describe
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.held import approve_held, settled_meanwhile
from tembory_nodes.guard.outcome import Outcome, Started
from tembory_nodes.guard.started import keep_running
from tembory_nodes.guard.tool_use import ToolUse

_HANDED_OVER = "It was started, and its result comes later."
_finishing: set[asyncio.Task[Any]] = set()


@dataclass
class ToolState:
    """What the capability's hooks and the toolset share during a run."""

    guard: Guard
    """The guard to use if the run has no turn of its own."""
    run: CapabilityRun | None = None
    sent: dict[str | None, Any] = field(default_factory=dict)
    """Each call's arguments, as the model wrote them."""
    approvers: dict[str, str] = field(default_factory=dict)
    raised: dict[str | None, tuple[ToolUse, Exception]] = field(default_factory=dict)
    """The exception that each call raised. Another capability may turn it into text for the model."""


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    state: ToolState

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run, call_id = self.state.run, ctx.tool_call_id
        earlier = run.earlier.get(call_id) if run else None
        if earlier and earlier.has_result:  # The same results have been sent a second time.
            return earlier.result
        if run and run.turn.duplicate:
            raise ToolFailed((earlier and earlier.error) or "This message has been answered already.")
        if (
            earlier
            and run
            and not ctx.tool_call_approved
            and (run.is_redelivery or STARTED in earlier.metadata)
        ):
            defer_again(earlier)
        own = _function_tool(self.wrapped, tool)
        use = self._use(name, tool_args, call_id, tool, own)
        invoke = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        call = _GuardedCall(self.state, use, invoke, ctx)
        self.state.raised.pop(call_id, None)
        return await (call.outlasting() if own and not own.function_schema.is_async else call.result())

    def _use(
        self,
        name: str,
        given: dict[str, Any],
        call_id: str | None,
        tool: ToolsetTool[Any],
        own: Tool[Any] | None,
    ) -> ToolUse:
        run, sent = self.state.run, self.state.sent.get(call_id, given)
        guard, schema = run.guard if run else self.state.guard, tool.tool_def.parameters_json_schema
        function = own.function if own else None
        # The model sends the fields of that one argument.
        if own and (single := own.function_schema.single_arg_name):
            sent = {single: sent}
        return ToolUse(
            guard,
            name,
            as_sent=sent,
            arguments=by_schema(by_value(given, sent), schema) if own is None else by_value(given, sent),
            parameters=given.keys(),
            call_id=call_id,
            round=run.round if run else None,
            function=function,
            not_started=(ApprovalRequired, CallDeferred),
            # A tool with a kind is the framework's own, such as the one that loads a capability.
            is_exempt=is_exempt(guard, name, function) or tool.tool_def.tool_kind is not None,
            takes_context=bool(own and own.takes_ctx),
        )


@dataclass
class _GuardedCall:
    state: ToolState
    use: ToolUse
    invoke: Callable[[], Awaitable[Any]]
    ctx: RunContext[Any]
    reply: Any = None
    """The tool's whole reply, with its files and metadata, for the agent. The guard records only its value.
    """
    has_started: bool = False

    async def outlasting(self) -> Any:
        """Like `result`, for a blocking function. It can't be stopped, so it is recorded even if the run is
        cancelled.
        """
        _finishing.add(task := asyncio.ensure_future(self.result()))
        task.add_done_callback(_forget)
        try:
            return await asyncio.shield(task)
        finally:
            if not self.has_started:
                task.cancel()

    async def result(self) -> Any:
        try:
            outcome = await self._decided()
        except (ApprovalRequired, CallDeferred):
            raise
        except Exception as error:
            self._raise(error)
        if outcome.status != "ran":
            return self._blocked(outcome)
        if isinstance(self.reply, CallDeferred):
            if self.state.run and (claim := outcome.claim):
                await in_thread(partial(keep_running, self.use.guard, claim))
                self._note(metadata={STARTED: claim.model_dump(mode="json")})
            raise self.reply
        self._note(result=outcome.result)
        if not self.use.has_failed(outcome.result):
            return self.reply
        told = self.use.told(outcome.result)
        return replace(self.reply, return_value=told) if isinstance(self.reply, ToolReturn) else told

    async def _decided(self) -> Outcome:
        run, guard = self.state.run, self.use.guard
        held = run.held(self.use.call_id) if run else None
        if held and (settled := await in_thread(partial(settled_meanwhile, guard, held))):
            return settled
        outcome = await self.use.arun(self._run)
        is_approved = self.ctx.tool_call_approved and (run is None or run.takes_approvals)
        if is_approved and outcome.status == "needs_approval" and outcome.action:
            by = self.state.approvers.get(self.use.call_id or "")
            await in_thread(partial(approve_held, guard, outcome.action.id, by, held))
            return await self.use.arun(self._run)
        return outcome

    async def _run(self, _claim: object) -> Any:
        self.has_started = True
        try:
            self.reply = await self.invoke()
        except CallDeferred as deferred:
            if guarded_as(self.use.function):
                raise
            self.reply = deferred  # Starting the work is the action.
            # Without a turn, the later result could not be matched to this claim.
            return Started() if self.state.run else _HANDED_OVER
        value = self.reply.return_value if isinstance(self.reply, ToolReturn) else self.reply
        return value_of(ToolReturnPart(self.use.name, value))

    def _blocked(self, outcome: Outcome) -> str:
        agent, action = self.ctx.agent, outcome.action
        if outcome.status == "repeat":
            return notice_text(outcome)
        may_defer = self.state.run and agent and _allows_deferring(agent.output_type)
        if outcome.status == "needs_approval" and action and may_defer:
            # The error keeps the draft from listing the call as waiting. Other turns learn of it from the
            # ledger.
            self._note(error=outcome.notice["message"], metadata={"action": action.id})
            raise ApprovalRequired({"action": action.id})
        raise ToolFailed(notice_text(outcome))

    def _raise(self, error: Exception) -> NoReturn:
        told = partial(self.use.told, raised=error)
        self._note(error=as_text(told(describe(error))))
        if isinstance(error, errors.ActionBlocked):  # From a @guarded function that the tool has called.
            raise ToolFailed(str(error)) from error
        if isinstance(error, ToolFailed | errors.ToolFailed):
            raise ToolFailed(told(str(error))) from error
        if isinstance(error, ModelRetry | ValidationError):  # The framework would show the model either.
            raise ModelRetry(told(str(error))) from error
        self.state.raised[self.use.call_id] = self.use, error
        raise error

    def _note(self, **outcome: Any) -> None:
        if run := self.state.run:
            sent = self.state.sent.get(self.use.call_id, self.use.arguments)
            run.outcomes[self.use.call_id] = {"arguments": sent, **outcome}


def _forget(task: asyncio.Task[Any]) -> None:
    _finishing.discard(task)
    if not task.cancelled():
        # Read the exception, or asyncio would log it as never retrieved if the run was cancelled.
        task.exception()


def _allows_deferring(output_type: Any) -> bool:
    inner = output_type if isinstance(output_type, list | tuple) else getattr(output_type, "__args__", ())
    return output_type is DeferredToolRequests or any(map(_allows_deferring, inner))


def _function_tool(toolset: AbstractToolset[Any], tool: ToolsetTool[Any]) -> Tool[Any] | None:
    """The function tool behind `tool`. It is found by its validator, because wrappers may rename a tool."""
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    tools = (one for leaf in leaves if isinstance(leaf, FunctionToolset) for one in leaf.tools.values())
    return next((one for one in tools if one.function_schema.validator is tool.args_validator), None)
