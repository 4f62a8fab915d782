"""The hooks that LangChain calls, translated into the steps of a turn."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack
from uuid import UUID

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from pydantic import TypeAdapter

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.client.bursts import check_merge_seconds
from tembory_nodes.client.memory import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import ActionBlocked, NoConversationId, ToolFailed
from tembory_nodes.contract.values import as_text, at_path, to_json_value
from tembory_nodes.engines.frameworks import WAIT_SECONDS, enclosing_guard, guard_for
from tembory_nodes.engines.langchain.arrival import Arrival, Progress, set_aside
from tembory_nodes.engines.langchain.guard import Reply, tool_message, with_guard
from tembory_nodes.engines.langchain.messages import since, with_memory
from tembory_nodes.engines.langchain.model_calls import model_call, note_usage
from tembory_nodes.engines.langchain.runs import GraphRun, current_run


class _State(AgentState[Any]):
    tembory: NotRequired[Annotated[Progress, PrivateStateAttr]]


class TemboryMiddleware(AgentMiddleware[_State, Any]):
    """Stores each run as one turn, shows the model its context within the budget, and guards every tool.

    The run's `configurable` names the conversation as `thread_id`, and may name a `user_id`. Keywords are those
    of `Conversation.turn`. List it before other middleware.
    """

    state_schema = _State

    def __init__(
        self,
        tembory: Tembory | None = None,
        *,
        merge_seconds: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        CheckedOptions.parse(options, "option of TemboryMiddleware")
        self._tembory = tembory or Tembory()
        self._merge_seconds = check_merge_seconds(merge_seconds)
        self._options = options

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with current_run() as run:
            if (arrival := self._arrival(run, state)) is None:
                return {"tembory": {}}
            turn = arrival.turn()
            turn.open(WAIT_SECONDS)
            return arrival.begin(turn, self._options)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        with current_run() as run:
            self._before_model(run, request.state)
            if first := _first_answer(request):
                return first
            with model_call(run.turn, request.model):
                with _unless_marks_are_refused():
                    return run.hear(note_usage(handler(_remembering(request))))
                return run.hear(note_usage(handler(_remembering(request, marks=False))))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]) -> Reply:
        with current_run() as run:
            guard = guard_for(self._conversation(), self._resumed(run, request.state).turn)
            guarded = with_guard(request, guard, run.round)
            try:
                reply = handler(guarded)
            except (ToolFailed, ActionBlocked) as error:
                reply = tool_message(request.tool_call, str(error), is_error=True)
            return run.hear_tool(request, guarded.told(reply))

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with current_run() as run:
            if turn := self._resumed(run, state).turn:
                content, last = run.content(), state["messages"][-1]
                if isinstance(last, ToolMessage):  # A tool or a schema gave the answer.
                    structured = state.get("structured_response")
                    answer = last.text if structured is None else as_text(to_json_value(structured))
                    content = content.model_copy(update={"output": str(answer)})
                turn.take(content)
                turn.close()
        last_ids = [message.id for message in state["messages"][-1:]] or [None]
        return {
            "tembory": Progress(
                last_input=state.get("tembory", {}).get("last_input"), last_message=last_ids[0]
            )
        }

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with current_run() as run:
            if (arrival := self._arrival(run, state)) is None:
                return {"tembory": {}}
            # A lone message needs no database lookup. Skipping the thread keeps runs in their order of
            # arrival.
            turn = await in_thread(arrival.turn) if len(state["messages"]) > 1 else arrival.turn()
            await turn.aopen(WAIT_SECONDS)
            run.turn = turn  # Set this before the read, so that a cancellation during the read ends the turn.
            return await in_thread(partial(arrival.begin, turn, self._options), detach=True)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        with current_run() as run:
            await in_thread(partial(self._before_model, run, request.state))
            if first := _first_answer(request):
                return first
            with model_call(run.turn, request.model):
                with _unless_marks_are_refused():
                    return run.hear(note_usage(await handler(_remembering(request))))
                return run.hear(note_usage(await handler(_remembering(request, marks=False))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        with current_run() as run:
            await in_thread(partial(self._resumed, run, request.state))
            guarded = with_guard(request, guard_for(self._conversation(), run.turn), run.round)
            try:
                reply = await handler(guarded)
            except (ToolFailed, ActionBlocked) as error:
                reply = tool_message(request.tool_call, str(error), is_error=True)
            return run.hear_tool(request, guarded.told(reply))

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return await in_thread(partial(self.after_agent, state, runtime))

    def _conversation(self) -> Conversation:
        configurable = get_config().get("configurable", {})
        thread, user = configurable.get("thread_id"), configurable.get("user_id")
        if thread is None:
            raise NoConversationId(
                'Name the conversation: agent.invoke(…, {"configurable": {"thread_id": "…"}}).'
            )
        thread = str(thread) if isinstance(thread, UUID) else thread
        return self._tembory.conversation(thread, user=None if user is None else str(user))

    def _arrival(self, run: GraphRun, state: _State) -> Arrival | None:
        """None if there is no message, or if the agent runs inside a tool and so belongs to the enclosing
        turn.
        """
        chat = self._conversation()
        if not state["messages"] or enclosing_guard(chat):
            return None
        return Arrival(chat, run, state["messages"], state.get("tembory", {}), self._merge_seconds)

    def _before_model(self, run: GraphRun, state: Any) -> None:
        """Save the draft. If the turn is already stored, an old checkpoint is being replayed, so rewind the
        turn first.
        """
        turn = self._resumed(run, state).turn
        if turn and turn.duplicate and turn.first and "context" in state["tembory"]:
            set_aside(self._conversation()._memory, turn, with_later=True)
            run.turn = None
            self._resumed(run, state)
        run.save()

    def _resumed(self, run: GraphRun, state: Any) -> GraphRun:
        """Reopen the turn that an earlier invocation began, unless this run holds it already."""
        if "context" in (progress := state.get("tembory", {})):
            name = progress["run"]
            # Under the same holder's name, the lease of a process that has died is taken over at once.
            holder = name if run.is_watched else None
            turn = OpenTurn(
                self._conversation()._memory, "", progress["key"], holder, draft=name, has_message=False
            )
            run.metadata = progress.get("metadata", {})
            run.resume(turn, since(state["messages"], progress), progress["first"])
        return run


def _remembering(request: ModelRequest[Any], marks: bool = True) -> ModelRequest[Any]:
    progress: Any = request.state.get("tembory", {})
    return with_memory(request, progress, marks) if "context" in progress else request


@contextmanager
def _unless_marks_are_refused() -> Iterator[None]:
    """Swallow the provider's refusal of cache marks, so that the caller can try again without ours.

    Inner middleware may add marks that clash with ours in their number or their lifetime.
    """
    try:
        yield
    except Exception as error:
        if getattr(error, "status_code", None) != 400 or "cache_control" not in str(error):
            raise


def _first_answer(request: ModelRequest[Any]) -> ModelResponse[Any] | None:
    """For a redelivered message, a response with the stored answer, to be used in place of a model call.

    It is made here because only the model request knows the schema of a structured answer.
    """
    if (text := at_path(request.state.get("tembory"), "answer")) is None:
        return None
    structured, last = None, request.messages[-1]
    if (schema := getattr(request.response_format, "schema", None)) is not None:
        with suppress(ValueError):  # Redaction or retention may have changed the stored text.
            structured = (
                json.loads(text) if isinstance(schema, dict) else TypeAdapter(schema).validate_json(text)
            )
    # If the thread already ends with this answer, don't append it again.
    is_there = isinstance(last, AIMessage) and last.text == text
    return ModelResponse([last if is_there else AIMessage(text)], structured)
