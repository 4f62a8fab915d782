"""The hooks that Pydantic AI calls."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Self, Unpack

from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, ModelRetry, RunContext, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset
from pydantic_graph import End

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.client.bursts import check_merge_seconds
from tembory_nodes.client.memory import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import NoConversationId
from tembory_nodes.engines.frameworks import enclosing_guard, guard_for
from tembory_nodes.engines.pydantic_ai.context import with_memory
from tembory_nodes.engines.pydantic_ai.guard import GuardedToolset, ToolState
from tembory_nodes.engines.pydantic_ai.processors import processed
from tembory_nodes.engines.pydantic_ai.run import STRUCTURED, CapabilityRun
from tembory_nodes.engines.pydantic_ai.tokens import usage_of
from tembory_nodes.guard.decorator import current_guard, guarding
from tembory_nodes.messages.parts import read_arguments
from tembory_nodes.telemetry.models import Target

_UNNAMED = "tembory-unnamed-"
# The run that is charged for model calls. An agent inside a tool has no turn, so it charges the enclosing
# run.
_paying: ContextVar[CapabilityRun | None] = ContextVar("tembory_paying_run", default=None)


class TemboryCapability(AbstractCapability[Any]):
    """Stores each run as one turn, shows the model its context within the budget, and guards every tool.

    The run names its `conversation_id`, and may name a `user_id` and, in its `metadata`, a `message_id`. Keywords
    are those of `Conversation.turn`.
    """

    id: str | None = "tembory"
    """With a fixed id, a capability given to a run replaces the agent's. Two of them would wait for each
    other's lease.
    """

    def __init__(
        self,
        tembory: Tembory | None = None,
        *,
        merge_seconds: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        CheckedOptions.parse(options, "option of TemboryCapability")
        self._tembory = tembory or Tembory()
        self._merge_seconds = check_merge_seconds(merge_seconds)
        self._options = options
        self._tools: ToolState | None = None

    def get_ordering(self) -> CapabilityOrdering:
        """Be innermost, so that no other capability can retry around the guard or change a request after it
        is fitted.
        """
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str:
        """A recognisable id for a run that names no conversation. The framework's default would look like a
        real one.
        """
        return _UNNAMED + run_id

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        if _is_named(ctx):
            own._tools = ToolState(guard_for(self._conversation(ctx), None))
        elif guard := current_guard.get():
            own._tools = ToolState(guard)
        else:
            raise NoConversationId('Name the conversation: agent.run(text, conversation_id="…").')
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return GuardedToolset(toolset, self._tools) if self._tools else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        assert self._tools is not None
        chat = self._conversation(ctx)
        # An agent inside a tool is part of the turn that holds the conversation.
        is_inside = not _is_named(ctx) or enclosing_guard(chat)
        if is_inside or (run := await CapabilityRun.open(ctx, chat, self._merge_seconds)) is None:
            return await handler()
        self._tools.run = run
        run.turn._trace.answered_by(ctx.agent.name if ctx.agent else None)
        try:
            run.begin(ctx.prompt)
            if run.turn.duplicate and not run.turn.output:  # The framework refuses an empty response.
                return AgentRunResult(None if run.stored(STRUCTURED) else "")
            with run.turn._trace.inside():
                result = await handler()
        except BaseException as error:
            await in_thread(partial(run.fail, error))
            raise
        else:
            await in_thread(partial(run.end, result.output, result.all_messages()))
        finally:
            run.meter.close()
        return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if run := self._run:
            run.messages = ctx.messages
        if self._tools and isinstance(node, UserPromptNode) and node.deferred_tool_results:
            self._tools.approvers = node.deferred_tool_results.answered_by
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """End the turn as soon as the output is final, so that a stream that nobody closes does not keep the
        lease.
        """
        if (run := self._run) and isinstance(result, End):
            # After one of these three kinds of node, another capability may still continue the run.
            is_streamed = not (
                Agent.is_call_tools_node(node)
                or Agent.is_model_request_node(node)
                or Agent.is_user_prompt_node(node)
            )
            if is_streamed or isinstance(result.data.output, DeferredToolRequests):
                await in_thread(partial(run.end_early, result.data.output, ctx.messages))
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> Any:
        if (run := self._run) is None:
            if paying := _paying.get():
                paying.meter.note_request(ctx.usage)
            return await _traced(request_context, handler)
        if run.turn.duplicate:
            return run.first_answer()
        run.output_tools |= {tool.name for tool in request_context.model_request_parameters.output_tools}
        if run.repeats_request:
            return run.waiting_response(ctx.messages)
        await in_thread(partial(run.before_model, ctx.messages, self._options), detach=True)
        run.meter.note_request(ctx.usage)
        with self._enclosing():  # A history processor may run an agent.
            run.hear(response := await _traced(request_context, handler))
        return response

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        run, root = self._run, ctx.root_capability
        if run and run.context and root and not run.is_processed:
            run.is_processed = True  # Set this first, because `processed` calls this hook again.
            # If a processor raises, the unprocessed context must not be sent.
            context, run.context = run.context, []
            run.context = await processed(context, messages, run.began, partial(root.process_history, ctx))
        return messages

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if (run := self._run) is None or run.context is None:
            return request_context
        run.asking = request_context.model.model_name
        return replace(request_context, messages=with_memory(request_context, run.context, run.began))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if run := self._run or _paying.get():
            run.meter.count(request_context.model, response, ctx.usage)
        if run := self._run:
            run.asking, run.latest = None, response
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        """If the tool raised, hide secrets in what the model is told, and add whether the tool may have
        acted.
        """
        tools = self._tools
        assert tools is not None
        tools.sent[call.tool_call_id] = read_arguments(call.args)
        try:
            with self._enclosing():
                result = await handler(args)
        except (ModelRetry, ToolFailed) as worded:
            if raised := tools.raised.pop(call.tool_call_id, None):
                raise type(worded)(raised[0].told(worded.message, raised[1])) from worded
            raise
        raised = tools.raised.pop(call.tool_call_id, None)
        return raised[0].told(result, raised[1]) if raised else result

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        return self._first_text or await handler(output)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        with self._enclosing():  # An output function may hand off to another agent.
            return self._first_text or await handler(output)

    @contextmanager
    def _enclosing(self) -> Iterator[None]:
        """Make this run the enclosing one for agents and guarded functions that are called inside the block.

        This can't span the whole run, or it would also cover the code of a caller who streams the run.
        """
        run, outer = self._run, _paying.get()
        _paying.set(run or outer)
        try:
            with guarding(run.guard if run else current_guard.get()):
                yield
        finally:
            _paying.set(outer)

    def _conversation(self, ctx: RunContext[Any]) -> Conversation:
        return self._tembory.conversation(ctx.conversation_id or "", user=ctx.user_id)

    @property
    def _run(self) -> CapabilityRun | None:
        return self._tools.run if self._tools else None

    @property
    def _first_text(self) -> str | None:
        """For a redelivery, the stored text. It has passed the output's validators and functions, so it skips
        them now.
        """
        run = self._run
        return run.turn.output if run and run.turn.duplicate and not run.stored(STRUCTURED) else None


async def _traced(request: ModelRequestContext, handler: Any) -> Any:
    with Target(request.model.model_name, request.model.system, always_timed=True).call() as call:
        response = await handler(request)
        if call:
            call.used(usage_of(request.model, response))
            call.replied(response.model_name, response.provider_response_id, response.finish_reason)
        return response


def _is_named(ctx: RunContext[Any]) -> bool:
    return ctx.conversation_id is not None and not ctx.conversation_id.startswith(_UNNAMED)
