"""The hooks that LangChain calls."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Annotated, Any, NotRequired, Unpack
from uuid import UUID, uuid4

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ToolCallRequest,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.config import get_config

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.client.read_options import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import NoConversationId, TemboryError
from tembory_nodes.engines.drafts import Drafts
from tembory_nodes.engines.frameworks import in_thread
from tembory_nodes.engines.langchain.guard import GuardedCall, Reply
from tembory_nodes.engines.langchain.messages import (
    is_answer,
    turn_of,
    turn_start,
    turns_of,
)
from tembory_nodes.engines.langchain.run import Progress, Run
from tembory_nodes.guard.decorator import current_guard


class _State(AgentState[Any]):
    tembory: NotRequired[Annotated[Progress, PrivateStateAttr]]


class TemboryMiddleware(AgentMiddleware[_State, Any]):
    """Stores each run as one turn, shows the model its context within the budget, and guards every tool.

    The run's `configurable` names the conversation as `thread_id`, and may name a `user_id`. Keywords are the
    options of `Conversation.read`. List it before other middleware, so that their retries happen inside it.
    """

    state_schema = _State

    def __init__(self, tembory: Tembory | None = None, **options: Unpack[ReadOptions]) -> None:
        CheckedOptions.parse(options, "option of TemboryMiddleware")
        self._tembory = tembory or Tembory()
        self._options = options

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        chat, messages, earlier = self._conversation(), state["messages"], state.get("tembory", {})
        if not messages or ((outer := current_guard.get()) and outer._conversation == chat.id):
            return {"tembory": {}}  # An agent inside a tool is part of the turn that holds the conversation.
        start = turn_start(messages, earlier.get("last_input"))
        last_input = next((m.id for m in reversed(messages) if isinstance(m, HumanMessage)), None)
        # A graph may call its agents many times for one message, so only the outermost knows a redelivery.
        is_outermost = "|" not in get_config()["configurable"].get("checkpoint_ns", "")
        run = uuid4().hex
        key = f"message:{last_input}" if last_input and is_outermost else f"run:{run}"
        progress = Progress(run=run, key=key, first=messages[start].id, last_input=last_input)
        held = Run(self._tembory, chat, progress, messages).hold()
        if held.duplicate:
            answer = [] if is_answer(messages[-1]) else [AIMessage(held.output)]
            return {"tembory": progress, "messages": answer, "jump_to": "end"}
        try:
            Drafts(self._tembory, chat).fail_all()
            if start and not earlier and next(chat.turns(), None) is None:
                for number, turn in enumerate(turns_of(messages[:start])):  # From before this middleware.
                    chat.write(turn, f"{key}:history:{number}")
            query = turn_of(messages[start:]).input
            progress["context"] = chat.read(query, format="langchain", **self._options).payload
        except BaseException:
            with suppress(TemboryError):
                held.release()
            raise
        return {"tembory": progress}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        if (run := self._run(request.state)) is None:
            return handler(request)
        run.save()
        with run.step():
            return handler(run.remembering(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]) -> Reply:
        with run.step() if (run := self._run(request.state)) else nullcontext():
            return GuardedCall(self._tembory, self._conversation(), request).run(handler)

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        if (run := self._run(state)) is None:
            return None
        run.finish(state.get("structured_response"))
        return {"tembory": {name: value for name, value in run.progress.items() if name != "context"}}

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return await in_thread(self.before_agent, state, runtime)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        if (run := self._run(request.state)) is None:
            return await handler(request)
        await in_thread(run.save)
        async with run.astep():
            return await handler(run.remembering(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        async with run.astep() if (run := self._run(request.state)) else nullcontext():
            return await GuardedCall(self._tembory, self._conversation(), request).arun(handler)

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return await in_thread(self.after_agent, state, runtime)

    def _conversation(self) -> Conversation:
        configurable = get_config().get("configurable", {})
        thread, user = configurable.get("thread_id"), configurable.get("user_id")
        if thread is None:
            raise NoConversationId(
                'Name the conversation: agent.invoke(…, {"configurable": {"thread_id": "…"}}).'
            )
        thread = str(thread) if isinstance(thread, UUID) else thread
        return self._tembory.conversation(thread, user=None if user is None else str(user))

    def _run(self, state: Any) -> Run | None:
        progress = state.get("tembory", {})
        is_open = "context" in progress
        return Run(self._tembory, self._conversation(), progress, state["messages"]) if is_open else None
