"""One run of the Agents SDK, translated into the steps of a turn."""

import re
import threading
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from agents import InputGuardrailTripwireTriggered

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.bursts import around
from tembory_nodes.client.memory import ReadOptions
from tembory_nodes.client.open_turn import NO_ANSWER
from tembory_nodes.contract.context import Context
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.usage import Usage
from tembory_nodes.engines.frameworks import WAIT_SECONDS, guard_for, stop_unless_answering
from tembory_nodes.engines.openai_agents.tokens import ModelCalls
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.turn_log import INFERRED
from tembory_nodes.messages.codecs import chat_completions, responses
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.parts import framed, without
from tembory_nodes.messages.turns import exchanges, messages_so_far, turn_from
from tembory_nodes.messages.types import Item
from tembory_nodes.store.packing import cues_of
from tembory_nodes.store.types import Draft

_COUNTER_ID = re.compile(r"(?:.{1,30}[_-]|call)?\d{1,4}")
# The Runner's task sets this, and its hooks and tools inherit it.
started: ContextVar["SessionRun | None"] = ContextVar("tembory_run", default=None)
# The runs that have reached their final output. The key is the id of the run's usage object, which is the
# only object that all of a run's contexts share.
with_output: WeakValueDictionary[int, Any] = WeakValueDictionary()


def items_of(context: Context[list[Item]]) -> list[Item]:
    return responses.encode(chat_completions.decode(context.payload), signatures=True)


def history_of(context: Context[list[Item]]) -> list[Item]:
    """The context as a run's input items, with a suffix on call ids that look like counters.

    Some servers restart such ids in each turn, and the Runner keeps only one call per id.
    """
    return [
        item | {"call_id": f"{item['call_id']}_old"}
        if _COUNTER_ID.fullmatch(item.get("call_id", ""))
        else item
        for item in items_of(context)
    ]


def items_so_far(turn: Turn) -> list[Item]:
    return responses.encode(messages_so_far(turn), signatures=True)


@dataclass
class SessionRun:
    chat: Conversation
    turn: OpenTurn
    options: ReadOptions
    wrapper: Any = None
    runner: Any = None
    """The SDK's coroutine that drives the run. None for a direct call on the session, which holds the turn
    only during that call.
    """
    merge_seconds: float | None = None
    """If this is set, the context reaches the model through the agent's hooks, and not through the session.
    """
    items: list[Item] = field(default_factory=list)
    """The turn's items exactly as the Runner gave them, because it compares them before it removes one."""
    context: Context[list[Item]] | None = None
    round: int | None = None
    """The round of the calls that the model last asked for."""
    awaits_message: bool = False
    """Whether opening the turn is put off until the message is known, which it must be to join a burst."""
    burst: str | None = None
    """The joined text, if the turn answers other messages too."""
    _unchecked: str | None = None
    _recalled: Context[list[Item]] | None = None
    _to_approve: list[Item] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._model_calls = ModelCalls.of(self.wrapper) if self.runner else None

    @property
    def is_running(self) -> bool:
        return self.runner is not None and self.runner.cr_frame is not None

    async def join_burst(self, given: list[Item]) -> None:
        if not self.awaits_message:
            return
        self.awaits_message = False
        if is_message := bool(given) and all(item.get("role") == "user" for item in given):
            said, name = turn_from(responses.decode(given)).input, uuid4().hex
            key = _key_of(given) or f"run:{name}"
            self.turn = OpenTurn(self.chat._memory, said, key, draft=name, merge_seconds=self.merge_seconds)
        await self.turn.aopen(WAIT_SECONDS)
        self.burst = self.turn.input if is_message else None
        self._unchecked = self.burst if is_message and self.burst != said else None
        stop_unless_answering(self.turn)

    def add(self, new: list[Item]) -> None:
        """Save the items. An answer ends the turn, and a call with no result means that it has paused."""
        turn, stops_on_a_result = self.turn, self.wrapper and id(self.wrapper.usage) in with_output
        with self._lock:
            is_first, self._to_approve = not self.items, []
            self.items += new
            is_waiting = self._update()
            if is_first and (key := _key_of(new)) is None:
                turn.recognize_retry()
            elif is_first and key and key != turn.key:
                turn.identify(key)
            if is_first and self.runner and not turn.tools:
                turn.heed_pause()
                stop_unless_answering(turn)
            if turn.duplicate:
                return
            if is_waiting:
                turn.suspend()
            elif new[-1].get("role") == "assistant":
                turn.close()
            elif stops_on_a_result and turn.tools:
                turn.output = responses.decode(new[-1:])[0].text
                turn.close()
            else:
                self._save()

    def go_on(self, paused: Turn, new: list[Item]) -> None:
        """Restore the items of the paused turn, up to the round whose calls the `new` items answer."""
        ids = {item["call_id"] for item in new if "call_id" in item}
        if rounds := [call.round for call in paused.tools if call.id in ids]:
            self.turn.recognize_retry(start=min(ids))
            paused = paused.model_copy(
                update={"tools": [call for call in paused.tools if call.round <= rounds[-1]]}
            )
        # Drop what `new` repeats: the SDK sends a held-back call again with its result, and a retry resends
        # results.
        again = {(item.get("type"), item.get("call_id")) for item in new if "call_id" in item}
        self.items = [
            item for item in items_so_far(paused) if (item.get("type"), item.get("call_id")) not in again
        ]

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
            # With an output guardrail, the SDK may never add calls that await approval to the session.
            if held_back:
                self.turn.suspend()
            elif self.items:
                self.turn.close(NO_ANSWER)
            self.turn.leave()

    async def on_llm_start(self, context: Any, agent: Any, prompt: Any, sent: list[Item]) -> None:
        await self._recall(context, agent, sent)
        model = getattr(agent.model, "model", agent.model)
        rest = {"instructions": prompt, "tools": [*agent.tools, *agent.handoffs, *agent.mcp_servers]}
        sent[:] = fit(sent, "responses", model if isinstance(model, str) else "", "openai", rest)
        if self._model_calls:
            self.turn._trace.answered_by(agent.name)
            self.turn._trace.start_call(id(agent), self._model_calls.target(agent))

    async def _recall(self, context: Any, agent: Any, sent: list[Item]) -> None:
        """Put the context into `sent`, recalled by the user's message, which was unknown when the session was
        read.
        """
        await self.join_burst(sent)  # A streamed run gives the session its message only after this.
        # A provider refuses a message whose id is not one of its own.
        sent[:] = [without(item, "id") if item.get("role") == "user" else item for item in sent]
        if self.merge_seconds:
            await self._check_burst(context, agent)
            self._recalled = self._recalled or await in_thread(
                partial(self.turn.read, **self.options), detach=True
            )
            sent[:] = [*history_of(self._recalled), *_within(sent, self.turn.input)]
            return
        recalls = self.options.get("recall") == "user" or (self.context and _leaves_out(self.context))
        given = history_of(self.context) if self.context and recalls else []
        if given and sent[: len(given)] == given:
            if self._recalled is None:
                self.turn.input = turn_from(responses.decode(sent[len(given) :])).input
                self._recalled = await in_thread(partial(self.turn.read, **self.options), detach=True)
            sent[: len(given)] = history_of(self._recalled)

    async def _check_burst(self, context: Any, agent: Any) -> None:
        """Run the input guardrails on the whole burst. The Runner has shown them only this run's own message."""
        unchecked, self._unchecked = self._unchecked, None
        for guardrail in agent.input_guardrails if unchecked else ():
            if (result := await guardrail.run(agent, unchecked, context)).output.tripwire_triggered:
                raise InputGuardrailTripwireTriggered(result)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        calls = [item for item in response.to_input_items() if responses.is_call(item)]
        if self._model_calls:
            used = self._model_calls.of_reply(agent, response.usage)
            self.turn._trace.end_call(id(agent), used, response.response_id, "tool_call" if calls else "stop")
            # For a redelivery the turn has ended, so counting writes to the database and needs a thread.
            await in_thread(partial(self._count, used))
        earlier = [call.round for call in self.turn.tools] + ([] if self.round is None else [self.round])
        self.round = max(earlier, default=-1) + 1
        asking = {tool.name for tool in agent.tools if getattr(tool, "needs_approval", False)}
        self._to_approve = [call for call in calls if call.get("name") in asking]

    def _count(self, calls: list[Usage]) -> None:
        for used in calls:
            self.turn.count_tokens(*used.figures)

    def _update(self) -> bool:
        """Copy the items into the turn, and return whether it waits for a result or an approval."""
        self._count(self._model_calls.unseen() if self._model_calls else [])
        self.turn.take(content := turn_from(responses.decode(self.items)))
        self.turn.input = self.burst or content.input
        waiting = [call.id for call in content.tools if not call.has_result and call.error is None]
        # A hosted MCP server asks for approval in an item of its own.
        answered = {item.get("approval_request_id") for item in self.items}
        asked = {item.get("id") for item in self.items if item.get("type") == "mcp_approval_request"}
        cues = cues_of([*waiting, *(asked - answered)])
        # Keep the old cues, since a state saved at an earlier pause may be resumed again.
        self.turn.cues = sorted({*self.turn.cues, *cues})
        return bool(cues)

    def _save(self) -> None:
        if self.runner:
            self.turn.save()
        else:
            self.turn.suspend(None)  # If no more items are added, the next turn stores this one as failed.


def _key_of(items: Sequence[Item]) -> str | None:
    """The turn's key, if the items end in a user's message that has an id."""
    last = items[-1] if items else {}
    return f"message:{last['id']}" if last.get("role") == "user" and last.get("id") else None


def _within(sent: list[Item], burst: str) -> list[Item]:
    """`sent`, with the burst's other texts added around the user's last message."""
    place = max((place for place, item in enumerate(sent) if item.get("role") == "user"), default=None)
    if place is None:
        return sent
    own = turn_from(exchanges(responses.decode(sent[: place + 1]))[-1]).input
    content = framed(sent[place].get("content"), *around(own, burst), "input_text")
    return [*sent[:place], sent[place] | {"content": content}, *sent[place + 1 :]]


def _leaves_out(context: Context[Any]) -> bool:
    return bool(context.diagnostics["omitted"]["turns"] or context.diagnostics["partial"])


def current_run(chat: Conversation) -> SessionRun | None:
    run = started.get()
    return run if run and run.is_running and run.chat.id == chat.id else None


def open_drafts(chat: Conversation, call_ids: Iterable[str | None] = ()) -> list[Draft]:
    """The conversation's drafts, newest first, without those of the proxy.

    A draft whose turn has ended is included only if it once waited for one of these calls.
    """
    drafts = chat._memory.store.drafts(chat.id, cues := cues_of(call_ids))
    return [
        one for one in drafts if one.state is None and (one.status != "ended" or set(cues) & set(one.cues))
    ]


def waiting_for(drafts: list[Draft], call_ids: Iterable[str | None]) -> Draft | None:
    cues = set(cues_of(call_ids))
    return next((draft for draft in drafts if cues.intersection(draft.cues)), None)


@asynccontextmanager
async def guard_of_call(chat: Conversation, call_id: str | None, may_pause: bool) -> AsyncIterator[Guard]:
    """The guard for one tool call.

    A run that resumes after an approval calls its tools before it uses the session, so each such call opens
    the paused turn by itself.
    """
    if (run := current_run(chat)) or not may_pause:
        yield guard_for(chat, run.turn if run else None)
        return
    draft = waiting_for(await in_thread(partial(open_drafts, chat, [call_id])), [call_id])
    if turn := draft and OpenTurn.from_draft(chat._memory, draft, queues=True):
        await turn.aopen(WAIT_SECONDS)
    try:
        # The turn's guard acts for the user who began it, whoever resumes it.
        guard = turn._memory.guard if turn else chat.guard
        # The call id is the key, since one approval may be resumed twice.
        yield guard.within(f"{INFERRED}{call_id}")
    finally:
        if turn:
            await in_thread(turn.leave)
