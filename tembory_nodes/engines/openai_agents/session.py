"""The session, through which the Runner opens, fills and ends a turn."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack
from uuid import uuid4

from agents import SessionSettings

from tembory_nodes.background.bridge import in_thread, start
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.bursts import check_merge_seconds
from tembory_nodes.client.memory import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import Conflict, InvalidInput
from tembory_nodes.engines.frameworks import WAIT_SECONDS, enclosing_guard
from tembory_nodes.engines.openai_agents.guard import AgentGuard, AnyAgent
from tembory_nodes.engines.openai_agents.runner import runner_coroutine, when_over
from tembory_nodes.engines.openai_agents.runs import (
    SessionRun,
    current_run,
    history_of,
    items_of,
    items_so_far,
    open_drafts,
    started,
    waiting_for,
)
from tembory_nodes.messages.codecs import responses
from tembory_nodes.messages.turns import exchanges
from tembory_nodes.messages.types import Item
from tembory_nodes.store.types import Draft


class TemborySession:
    """A session that stores each run as one turn, and gives the next run its context within the budget.

    `session_id` is the conversation's id. Further keywords are those of `Conversation.turn`.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        tembory: Tembory | None = None,
        *,
        user: str | None = None,
        merge_seconds: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        CheckedOptions.parse(options, "option of TemborySession")
        self.conversation = (tembory or Tembory()).conversation(session_id, user=user)
        self.session_id = self.conversation.id
        self._options = options
        self._merge_seconds = check_merge_seconds(merge_seconds)
        self._has_guarded = False

    async def get_items(self, limit: int | None = None, wrapper: Any = None) -> list[Any]:
        """The context, then any turn that has no answer yet. `limit` never parts a result from its call."""
        run = self._run_of(wrapper)
        # A resumed run has its input already. Without input, this is the first read of a new run.
        if run is None and wrapper is not None and not wrapper.turn_input and await runner_coroutine():
            if self._merge_seconds and not self._has_guarded:
                raise InvalidInput(
                    "A session with merge_seconds can give the model its context only through the agent. "
                    "Run session.guard(agent)."
                )
            run = await self._open(None, wrapper)
        items = await in_thread(partial(self._read, run), detach=True)
        if limit is None or limit >= len(items):
            return items
        latest = items[len(items) - max(limit, 0) :]
        if run and run.items:
            return latest  # The Runner is looking at what it has just added.
        asked = {item.get("call_id") for item in latest if responses.is_call(item)}
        return [item for item in latest if not responses.is_result(item) or item.get("call_id") in asked]

    async def add_items(self, items: list[Any], wrapper: Any = None) -> None:
        """Save the items durably. An assistant's message at their end completes the turn."""
        run = self._run_of(wrapper)
        if run:
            await run.join_burst(items)
        spoken = (message for message in responses.decode(copy.deepcopy(items)) if message.role != "system")
        for number, new in enumerate(filter(None, map(responses.encode, exchanges(spoken)))):
            if run and number:  # The list holds several turns.
                await in_thread(run.end)
            if run is None or number:
                ids = [item.get("call_id", item.get("approval_request_id")) for item in new]
                drafts = [] if number else await in_thread(partial(open_drafts, self.conversation, ids))
                draft = waiting_for(drafts, ids) or (None if wrapper else _added_to(drafts, new))
                run = await self._open(draft, wrapper, new)
                # The items continue a turn that has been stored.
                if wrapper and not draft and new[0].get("role") != "user":
                    *_, asked = exchanges(responses.decode(wrapper.turn_input))
                    await in_thread(partial(run.add, responses.encode(asked)))
                    run.turn.recognize_retry(start=min(filter(None, ids), default=None))
                    continue
            try:
                await in_thread(partial(run.add, new))
            except Exception:
                await in_thread(run.turn.leave)
                raise

    async def pop_item(self, wrapper: Any = None) -> Any:
        """Take back the last item of a turn that has no answer yet. A stored turn can't be taken back."""
        run = self._run_of(wrapper)
        if run is None and (drafts := await in_thread(partial(open_drafts, self.conversation))):
            run = await self._open(drafts[0], None)
        if run and run.items and not run.turn.receipt:
            return await in_thread(run.pop)
        if run and not run.runner:
            await in_thread(run.end)
        if await in_thread(lambda: next(self.conversation.turns(), None)) is None:
            return None
        raise Conflict(
            "The last turn is stored, and stored turns are never changed: its tools have had their effects. "
            "Set it aside with session.conversation.rewind(turn_id), or send the correction as a new message.",
            code="turn_is_stored",
        )

    async def clear_session(self, wrapper: Any = None) -> None:
        """Erase the conversation, with its facts and the guard's record of it."""
        await in_thread(self.conversation.erase)

    def guard(self, agent: AnyAgent) -> AnyAgent:
        """A copy of the agent, and of those that it hands off to, with the guard and recall by the message."""
        self._has_guarded = True
        return AgentGuard(self.conversation).agent(agent, {})

    def _run_of(self, wrapper: Any) -> SessionRun | None:
        """The current run, if `wrapper` is its context. A run inside one of its tools passes another context."""
        run = current_run(self.conversation)
        return run if run and run.wrapper is wrapper else None

    async def _open(self, draft: Draft | None, wrapper: Any, new: Sequence[Item] = ()) -> SessionRun:
        chat, runner = self.conversation, wrapper and await runner_coroutine()
        if draft:
            turn = OpenTurn.from_draft(chat._memory, draft, queues=True)
        else:
            turn = OpenTurn(chat._memory, key=f"run:{(name := uuid4().hex)}", draft=name, has_message=False)
        run = SessionRun(chat, turn, self._options, wrapper, runner, self._merge_seconds)
        is_inside_a_turn = current_run(chat) or enclosing_guard(chat)
        run.awaits_message = bool(self._merge_seconds and runner and not (draft or new or is_inside_a_turn))
        if not run.awaits_message:
            await turn.aopen(WAIT_SECONDS, overtakes=(lambda: True) if is_inside_a_turn else None)
        if turn.resumed:
            run.go_on(turn.resumed.turn, list(new))
        if runner:
            started.set(run)
            when_over(runner, partial(start, run.end))
        return run

    def _read(self, run: SessionRun | None) -> list[Item]:
        if run is None:
            unanswered = [draft for draft in open_drafts(self.conversation) if draft.status != "running"]
            items = [item for draft in reversed(unanswered) for item in items_so_far(draft.turn)]
            return items_of(self.conversation.read(**self._options)) + items
        if run.merge_seconds:
            return copy.deepcopy(run.items)
        with run.turn._trace.inside():
            run.context = run.context or self.conversation.read(**self._options)
        return history_of(run.context) + copy.deepcopy(run.items)


def _added_to(drafts: list[Draft], items: list[Item]) -> Draft | None:
    """The draft that items added by hand continue: the latest abandoned one, unless the items begin a new
    turn.
    """
    latest = next((draft for draft in drafts if draft.status == "abandoned"), None)
    has_begun = latest and (latest.turn.output or latest.turn.tools)
    return None if has_begun and items[0].get("role") == "user" else latest
