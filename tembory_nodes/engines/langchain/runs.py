"""Ties a turn to one invocation of an agent's graph.

No middleware hook spans a run, so a callback handler tells when the graph ends, fails or pauses.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, ParentCommand

from tembory_nodes.background.bridge import in_thread, raise_if_cancelled, start
from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.turns import Turn
from tembory_nodes.engines.frameworks import WAIT_SECONDS
from tembory_nodes.engines.langchain.guard import Reply, answer_in
from tembory_nodes.engines.langchain.messages import turn_of
from tembory_nodes.engines.langchain.model_calls import usage_of

REWRITTEN = "tembory_rewritten"
"""A key in a turn's metadata. It says that other middleware changed the user's text, so a redelivery's will
differ.
"""


@dataclass
class GraphRun:
    inputs: Any = None
    is_watched: bool = True
    """False if the caller built its own callback manager, which lacks our handler. Each step then opens and
    releases the turn by itself.
    """
    is_interrupted: bool = False
    turn: OpenTurn | None = None
    messages: list[Any] = field(default_factory=list)
    """The messages of the current turn, as far as the hooks have seen them."""
    metadata: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def given_id(self) -> Any:
        """The id of the last message that the caller passed in."""
        return self._given.get("id") if isinstance(self._given, dict) else getattr(self._given, "id", None)

    @property
    def is_id_explicit(self) -> bool:
        """Whether the caller certainly chose the id. LangGraph adds ids to message objects, but never to
        dicts.
        """
        return isinstance(self._given, dict) and self.given_id is not None

    @property
    def has_no_message(self) -> bool:
        """Whether the caller passed no message, and so resumes from a checkpoint."""
        return self.is_watched and not self._given

    @property
    def _given(self) -> Any:
        messages = self.inputs.get("messages") if isinstance(self.inputs, dict) else None
        return messages[-1] if isinstance(messages, list) and messages else messages

    @property
    def round(self) -> int | None:
        """The round of the calls that the model last asked for. None for an agent inside a tool, which has no
        turn.
        """
        asked = sum(bool(getattr(message, "tool_calls", None)) for message in self.messages)
        return asked - 1 if self.turn and asked else None

    def hear(self, response: Any) -> Any:
        self.messages = [*self.messages, *response.result]
        for message in () if self.is_watched else response.result:
            self.count_tokens(message)
        return response

    def count_tokens(self, message: Any, model: str | None = None) -> None:
        if self.turn and (used := usage_of(message, model)):
            self.turn.count_tokens(*used.figures)

    def hear_tool(self, request: ToolCallRequest, reply: Reply) -> Reply:
        self.messages += filter(None, [answer_in(reply, request.tool_call["id"])])
        return reply

    def content(self) -> Turn:
        """The turn so far. Calls get the arguments that the guard logged, because a person may have edited
        them.
        """
        content = turn_of(self.messages)
        ids = [call.id for call in content.tools]
        ran = {
            call.id: call.arguments
            for call in (self.turn.tools if self.turn else ())
            if ids.count(call.id) == 1
        }
        tools = [
            call.model_copy(update={"arguments": ran.get(call.id, call.arguments)}) for call in content.tools
        ]
        is_rewritten = self.turn and (
            REWRITTEN in self.turn.metadata or self.turn.input not in ("", content.input)
        )
        metadata = self.metadata | ({REWRITTEN: True} if is_rewritten else {})
        return content.model_copy(update={"tools": tools, "metadata": metadata})

    def save(self) -> None:
        if self.turn and self.turn.should_answer:
            self.turn.take(self.content())
            self.turn.save()

    def resume(self, turn: OpenTurn, messages: list[Any], first: str | None) -> None:
        with self._lock:  # Tools that run in parallel each call this.
            raise_if_cancelled()
            if self.turn is None:
                turn.open(WAIT_SECONDS)
                self.turn = turn
            # Other middleware has trimmed or summarized the turn.
            if messages[0].id != first and self.turn.input:
                self.messages = self.messages or [HumanMessage(self.turn.input), *messages[1:]]
            # An older list must not replace the results that parallel tools have added since.
            elif self.messages[: len(messages)] != messages:
                self.messages = messages

    def end(self, error: BaseException | None) -> None:
        """Suspend or close the turn when the graph ends. A run that answered has closed it already."""
        with self._lock:
            if (turn := self.turn) is None:
                return
            turn.take(self.content())
            if isinstance(error, ParentCommand):  # A tool has handed over to another part of the graph.
                turn.close()
            elif error is None or isinstance(error, GraphBubbleUp) or self.is_interrupted:
                turn.suspend()
            else:
                turn.close(error)


class _Watcher(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.inputs: dict[UUID, Any] = {}
        self.graphs: dict[UUID | None, UUID | None] = {}
        """Maps the run id of a graph's node, or of anything inside that node, to the run id of the graph."""
        self.runs: dict[UUID | None, GraphRun] = {}
        self.parents: dict[UUID, UUID | None] = {}
        self.model_calls: dict[UUID, tuple[GraphRun, str | None]] = {}

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        """Note which run the call counts for. This also sees calls made by other middleware and inside tools."""
        above = parent_run_id
        while above and not ((run := self.runs.get(above)) and run.turn):
            above = self.parents.get(above)
        if above and run:
            self.model_calls[run_id] = run, (details.get("metadata") or {}).get("ls_model_name")

    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        run, model = self.model_calls.pop(run_id, (None, None))
        # Every choice carries the usage of the whole call.
        if run and response.generations and response.generations[0]:
            run.count_tokens(getattr(response.generations[0][0], "message", None), model)

    def on_tool_start(
        self,
        serialized: Any,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        self.parents[run_id] = parent_run_id

    def _forget(self, ending: Any, *, run_id: UUID, **details: Any) -> None:
        self.parents.pop(run_id, None)
        self.model_calls.pop(run_id, None)

    on_llm_error = on_tool_end = on_tool_error = _forget  # type: ignore[assignment]

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in details.get("tags") or ())
        self.inputs[run_id], self.parents[run_id] = inputs, parent_run_id
        self.graphs[run_id] = parent_run_id if is_node else self.graphs.get(parent_run_id)

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """An async handler on an event loop, and otherwise a sync one.

        LangChain would call a sync handler on the loop itself, which ending a turn would block.
        """
        with suppress(RuntimeError):
            if self.runs and asyncio.get_running_loop():
                return self._aend
        return self._end

    on_chain_error = on_chain_end

    def _end(self, ending: Any, *, run_id: UUID, **details: Any) -> None:
        if end := self._ending(run_id, ending):
            end()

    async def _aend(self, ending: Any, *, run_id: UUID, **details: Any) -> None:
        if end := self._ending(run_id, ending):
            await in_thread(end)

    def _ending(self, run_id: UUID, ending: Any) -> Callable[[], None] | None:
        self.inputs.pop(run_id, None)
        self.parents.pop(run_id, None)
        if (outer := self.runs.get(self.graphs.pop(run_id, None))) and isinstance(ending, GraphBubbleUp):
            # A caller that streams the run may abandon it as soon as it sees the interrupt.
            outer.is_interrupted = True
        run = self.runs.pop(run_id, None)
        if run:  # A cancelled model call never reports its end, so forget the run's calls here.
            for call, (owner, _) in list(self.model_calls.items()):
                if owner is run:
                    self.model_calls.pop(call, None)
        return partial(run.end, ending if isinstance(ending, BaseException) else None) if run else None


_watcher = _Watcher()
register_configure_hook(ContextVar("tembory_watcher", default=_watcher), inheritable=True)


@contextmanager
def current_run() -> Iterator[GraphRun]:
    graph = _watcher.graphs.get(getattr(get_config().get("callbacks"), "parent_run_id", None))
    if graph in _watcher.inputs:
        yield _watcher.runs.setdefault(graph, GraphRun(_watcher.inputs[graph]))
        return
    run, error = GraphRun(is_watched=False), None
    try:
        yield run
    except BaseException as raised:
        error = raised
        raise
    finally:
        start(partial(run.end, error))  # The next step needs the lease, so it waits until this has finished.
