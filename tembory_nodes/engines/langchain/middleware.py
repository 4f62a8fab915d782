"""The hooks that LangChain calls, translated into the steps of a turn."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack
from uuid import UUID, uuid4

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.config import get_config
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.client.memory import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import ActionBlocked, NoConversationId, ToolFailed
from tembory_nodes.contract.values import as_text, at_path, to_json_value
from tembory_nodes.engines.frameworks import WAIT_SECONDS, enclosing_guard, guard_for
from tembory_nodes.engines.langchain.guard import Reply, tool_message, with_guard
from tembory_nodes.engines.langchain.messages import since, turn_of, turn_start, turns_of, with_memory
from tembory_nodes.engines.langchain.runs import Run, current_run

# What LangGraph gives a message that has no id.
_MADE_UP_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Progress(TypedDict, total=False):
    """Lives in the agent's state, so a run that was paused can go on in any process."""

    run: str
    key: str
    first: str | None
    skipped: list[str | None]
    """What stood after the message when it came again: its earlier try, and later turns."""
    last_input: str | None
    context: list[Any]
    """Present while the turn is open. It stays fixed through the turn's rounds."""
    answer: str
    """The first answer to a message that has been delivered again."""


class _State(AgentState[Any]):
    tembory: NotRequired[Annotated[Progress, PrivateStateAttr]]


class TemboryMiddleware(AgentMiddleware[_State, Any]):
    """Stores each run as one turn, shows the model its context within the budget, and guards every tool.

    The run's `configurable` names the conversation as `thread_id`, and may name a `user_id`. Keywords are the
    options of `Conversation.read`. List it before other middleware.
    """

    state_schema = _State

    def __init__(self, tembory: Tembory | None = None, **options: Unpack[ReadOptions]) -> None:
        CheckedOptions.parse(options, "option of TemboryMiddleware")
        self._tembory = tembory or Tembory()
        self._options = options

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with current_run() as run:
            turn, progress = self._new_turn(run, state)
            if turn:
                turn.open(WAIT_SECONDS)
                self._begin(run, state, turn, progress)
            return {"tembory": progress}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        with current_run() as run:
            self._resumed(run, request.state).save()
            return _first_answer(request) or run.hear(handler(_remembering(request)))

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
        return {"tembory": {"last_input": state.get("tembory", {}).get("last_input")}}

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with current_run() as run:
            turn, progress = self._new_turn(run, state)
            if turn:
                await turn.aopen(WAIT_SECONDS)
                run.turn = turn  # Now, so that a cancellation during the read finds it.
                await in_thread(partial(self._begin, run, state, turn, progress), detach=True)
            return {"tembory": progress}

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        with current_run() as run:
            await in_thread(lambda: self._resumed(run, request.state).save())
            return _first_answer(request) or run.hear(await handler(_remembering(request)))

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

    def _new_turn(self, run: Run, state: _State) -> tuple[OpenTurn | None, Progress]:
        """None for an agent inside a tool, which is part of the turn that holds the conversation."""
        chat, messages = self._conversation(), state["messages"]
        if not messages or enclosing_guard(chat):
            return None, {}
        asked = [message.id for message in messages if isinstance(message, HumanMessage)] or [None]
        # With a checkpointer, a message that comes again takes its old place among the later ones.
        message_id = run.given_id if run.given_id in asked and run.given_id else asked[-1]
        ids = [message.id for message in messages]
        end = ids.index(message_id) + 1 if message_id and message_id == run.given_id else len(messages)
        start = turn_start(messages[:end], state.get("tembory", {}).get("last_input"))
        # A graph may call its agents many times for one message, so only the outermost knows a redelivery.
        is_outermost = "|" not in get_config()["configurable"].get("checkpoint_ns", "")
        name = uuid4().hex
        key = f"message:{message_id}" if message_id and is_outermost else f"run:{name}"
        run.messages = messages[start:end]
        progress = Progress(run=name, key=key, first=ids[start], skipped=ids[end:], last_input=asked[-1])
        return OpenTurn(chat._memory, turn_of(run.messages).input, key, name, draft=name), progress

    def _begin(self, run: Run, state: _State, turn: OpenTurn, progress: Progress) -> None:
        run.turn = turn
        if turn.duplicate:
            progress["answer"] = turn.output
            return
        if turn.key.startswith("run:") or (_MADE_UP_ID.search(turn.key) and not run.is_id_explicit):
            turn.recognize_retry()
        try:
            chat, earlier = self._conversation(), state["messages"][: -len(run.messages)]
            if earlier and not state.get("tembory") and next(chat.turns(), None) is None:
                for number, before in enumerate(turns_of(earlier)):  # From before this middleware.
                    chat.write(before, f"{turn.key}:history:{number}")
            progress["context"] = turn.read("langchain", **self._options).payload
        except BaseException:
            turn.leave()
            raise

    def _resumed(self, run: Run, state: Any) -> Run:
        """Take up the turn that an earlier invocation began, unless this one holds it already."""
        if "context" in (progress := state.get("tembory", {})):
            name = progress["run"]
            holder = name if run.is_watched else None  # Takes over at once from a process that has died.
            turn = OpenTurn(self._conversation()._memory, "", progress["key"], holder, draft=name)
            run.resume(turn, since(state["messages"], progress), progress["first"])
        return run


def _remembering(request: ModelRequest[Any]) -> ModelRequest[Any]:
    progress: Any = request.state.get("tembory", {})
    if "context" not in progress:
        return request
    return request.override(**with_memory(request.system_message, request.messages, progress))


def _first_answer(request: ModelRequest[Any]) -> ModelResponse[Any] | None:
    """A redelivered message is answered in the model's place, where the answer's schema is known."""
    if (text := at_path(request.state.get("tembory"), "answer")) is None:
        return None
    structured, last = None, request.messages[-1]
    if (schema := getattr(request.response_format, "schema", None)) is not None:
        with suppress(ValueError):  # A redactor or retention has changed it.
            structured = (
                json.loads(text) if isinstance(schema, dict) else TypeAdapter(schema).validate_json(text)
            )
    # A thread that ends in this very answer is not given it a second time.
    is_there = isinstance(last, AIMessage) and last.text == text
    return ModelResponse([last if is_there else AIMessage(text)], structured)
