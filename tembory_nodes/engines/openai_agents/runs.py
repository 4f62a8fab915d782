"""One run of the Agents SDK, translated into the steps of a turn."""

import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.memory import ReadOptions
from tembory_nodes.client.open_turn import NO_ANSWER
from tembory_nodes.contract.context import Context
from tembory_nodes.contract.turns import Turn
from tembory_nodes.engines.frameworks import WAIT_SECONDS
from tembory_nodes.messages.codecs import chat_completions, responses
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.turns import messages_so_far, turn_from
from tembory_nodes.messages.types import Item
from tembory_nodes.store.packing import cues_of
from tembory_nodes.store.types import Draft

# The Runner's task sets this, and its hooks and tools inherit it.
started: ContextVar["Run | None"] = ContextVar("tembory_run", default=None)
# The runs that have their final output, by the one object that all of a run's contexts share.
with_output: WeakValueDictionary[int, Any] = WeakValueDictionary()


def items_of(context: Context[list[Item]]) -> list[Item]:
    return responses.encode(chat_completions.decode(context.payload), signatures=True)


def items_so_far(turn: Turn) -> list[Item]:
    return responses.encode(messages_so_far(turn), signatures=True)


@dataclass
class Run:
    chat: Conversation
    turn: OpenTurn
    options: ReadOptions
    wrapper: Any = None
    runner: Any = None
    """The SDK's coroutine. None for a single call on the session, which holds the turn only while it lasts."""
    items: list[Item] = field(default_factory=list)
    """As the Runner gave them, since it compares them before it takes one back."""
    context: Context[list[Item]] | None = None
    _recalled: Context[list[Item]] | None = None
    _to_approve: list[Item] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_running(self) -> bool:
        return self.runner is not None and self.runner.cr_frame is not None

    def add(self, new: list[Item]) -> None:
        """Save the items. An answer ends the turn, and a call with no result means that it has paused."""
        turn, stops_on_a_result = self.turn, self.wrapper and id(self.wrapper.usage) in with_output
        with self._lock:
            is_first, self._to_approve = not self.items, []
            # A call that the SDK held back comes again with its result.
            again = {item.get("call_id") for item in new if turn.cues and responses.is_call(item)}
            self.items = [*(item for item in self.items if item.get("call_id", "") not in again), *new]
            self._update()
            if is_first and (message_id := new[-1].get("role") == "user" and new[-1].get("id")):
                turn.identify(f"message:{message_id}")
            elif is_first:
                turn.recognize_retry()
            if turn.duplicate:
                return
            if turn.cues:
                turn.suspend()
            elif new[-1].get("role") == "assistant":
                turn.close()
            elif stops_on_a_result and turn.tools:
                turn.output = responses.decode(new[-1:])[0].text
                turn.close()
            else:
                self._save()

    def pop(self) -> Item:
        with self._lock:
            item = self.items.pop()
            self._update()
            if self.items or self.runner:
                self._save()
            else:
                self.turn.leave(discard=True)
            return item

    def end(self) -> None:
        """The run is over. If it gave no answer, it has failed or waits for an approval."""
        with self._lock:
            held_back, self._to_approve = self._to_approve, []
            self.items += held_back
            self._update()
            if held_back:  # With an output guardrail, the SDK may keep such calls from the session.
                self.turn.suspend()
            elif self.items:
                self.turn.close(NO_ANSWER)
            self.turn.leave()

    async def on_llm_start(self, context: Any, agent: Any, prompt: Any, sent: list[Item]) -> None:
        """The session was read before the message was known. Now old turns can be recalled by it."""
        # A provider refuses a message whose id is not one of its own.
        sent[:] = [without(item, "id") if _has_platform_id(item) else item for item in sent]
        given = items_of(self.context) if self.context and _leaves_out(self.context) else []
        if given and sent[: len(given)] == given:
            if self._recalled is None:
                self.turn.input = turn_from(responses.decode(sent[len(given) :])).input
                self._recalled = await in_thread(partial(self.turn.read, **self.options), detach=True)
            sent[: len(given)] = items_of(self._recalled)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        asking = {tool.name for tool in agent.tools if getattr(tool, "needs_approval", False)}
        calls = (item for item in response.to_input_items() if responses.is_call(item))
        self._to_approve = [call for call in calls if call.get("name") in asking]

    def _update(self) -> None:
        self.turn.take(content := turn_from(responses.decode(self.items)))
        waiting = [call.id for call in content.tools if not call.has_result and call.error is None]
        # A hosted MCP server asks for approval in an item of its own.
        answered = {item.get("approval_request_id") for item in self.items}
        asked = {item.get("id") for item in self.items if item.get("type") == "mcp_approval_request"}
        self.turn.cues = cues_of([*waiting, *(asked - answered)])

    def _save(self) -> None:
        if self.runner:
            self.turn.save()
        else:
            self.turn.suspend(None)  # Unless someone adds to it, the next turn stores it as failed.


def _leaves_out(context: Context[Any]) -> bool:
    return bool(context.diagnostics["omitted"]["turns"] or context.diagnostics["partial"])


def _has_platform_id(item: Item) -> bool:
    return item.get("role") == "user" and not str(item.get("id", "msg")).startswith("msg")


def current_run(chat: Conversation) -> Run | None:
    run = started.get()
    return run if run and run.is_running and run.chat.id == chat.id else None


def open_drafts(chat: Conversation) -> list[Draft]:
    """Newest first, without the proxy's."""
    drafts = chat._memory.store.drafts(chat.id, [])
    return [draft for draft in drafts if draft.status != "ended" and draft.state is None]


def waiting_for(drafts: list[Draft], call_ids: Iterable[str | None]) -> Draft | None:
    cues = set(cues_of(call_ids))
    return next((draft for draft in drafts if cues.intersection(draft.cues)), None)


@asynccontextmanager
async def turn_of_call(chat: Conversation, call_id: str | None) -> AsyncIterator[OpenTurn | None]:
    """A run that was approved starts with its tools, before it turns to the session. Each holds the turn."""
    if run := current_run(chat):
        yield run.turn
    elif (draft := waiting_for(await in_thread(partial(open_drafts, chat)), [call_id])) is None:
        yield None
    else:
        turn = OpenTurn.from_draft(chat._memory, draft, queues=True)
        await turn.aopen(WAIT_SECONDS)
        try:
            yield turn
        finally:
            turn.take(turn.resumed.turn if turn.resumed else draft.turn)  # The session will get the result.
            await in_thread(turn.suspend if turn.resumed else turn.leave)
