"""The session, which gathers the items of a run into one turn."""

import asyncio
import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Any, Unpack
from uuid import uuid4
from weakref import WeakKeyDictionary

from agents import SessionSettings

from tembory_nodes.client import Tembory
from tembory_nodes.client.read_options import CheckedOptions, ReadOptions
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.turns import Turn
from tembory_nodes.engines.drafts import Drafts
from tembory_nodes.engines.openai_agents.guard import AgentGuard, AnyAgent
from tembory_nodes.messages.codecs import chat_completions, responses
from tembory_nodes.messages.codecs.responses import is_call, is_result
from tembory_nodes.messages.turns import messages_so_far, turns_from
from tembory_nodes.messages.types import Item


def is_input(item: Item) -> bool:
    return item.get("role") == "user"


def is_answer(item: Item) -> bool:
    return item.get("role") == "assistant"


def turn_of(items: Iterable[Item]) -> Turn | None:
    return next(iter(turns_from(responses.decode(items))), None)


def items_of_turn(turn: Turn) -> list[Item]:
    return responses.encode(messages_so_far(turn), signatures=True)


@dataclass(frozen=True)
class _Draft:
    run: str = field(default_factory=lambda: uuid4().hex)
    items: tuple[Item, ...] = ()
    """As the Runner gave them, since it compares them before it takes one back."""

    def ends_before(self, item: Item) -> bool:
        has_begun = any(is_answer(earlier) or is_call(earlier) for earlier in self.items)
        return has_begun and is_input(item)


class TemborySession:
    """A session that stores each run as one turn, and gives the next run its context within the budget.

    `session_id` is the conversation's id. Further keywords are the options of `Conversation.read`.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        tembory: Tembory | None = None,
        *,
        user: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        CheckedOptions.parse(options, "option of TemborySession")
        self._tembory = tembory or Tembory()
        self.conversation = self._tembory.conversation(session_id, user=user)
        self.session_id = self.conversation.id
        self._options = options
        self._drafts = Drafts(self._tembory, self.conversation)
        # The Runner passes each run's context as `wrapper`, which tells overlapping runs apart.
        self._runs: WeakKeyDictionary[Any, _Draft] = WeakKeyDictionary()

    async def get_items(self, limit: int | None = None, wrapper: Any = None) -> list[Any]:
        """The context, then any turn that has no answer yet. `limit` never parts a result from its call."""
        items = await asyncio.to_thread(self._read, limit, wrapper)
        if limit is None or limit >= len(items):
            return items
        latest = items[len(items) - max(limit, 0) :]
        asked = {item.get("call_id") for item in latest if is_call(item)}
        if wrapper is not None and wrapper in self._runs:
            return latest  # The Runner is looking at what it has just added.
        return [item for item in latest if not is_result(item) or item.get("call_id") in asked]

    async def add_items(self, items: list[Any], wrapper: Any = None) -> None:
        """Save the items durably. An assistant's message at their end completes the turn."""
        if items:
            await asyncio.to_thread(self._add, copy.deepcopy(items), wrapper)

    async def pop_item(self, wrapper: Any = None) -> Any:
        """Take back the last item of a turn that has no answer yet. A stored turn can't be taken back."""
        return await asyncio.to_thread(self._pop, wrapper)

    async def clear_session(self, wrapper: Any = None) -> None:
        """Erase the conversation, with its facts and the guard's record of it."""
        await asyncio.to_thread(self.conversation.erase)
        self._runs.clear()

    def guard(self, agent: AnyAgent) -> AnyAgent:
        """A copy of the agent, and of those that it hands off to, whose function tools go through the guard."""
        return AgentGuard(self._tembory, self.conversation).agent(agent, {})

    def _read(self, limit: int | None, wrapper: Any) -> list[Item]:
        if wrapper is not None and wrapper not in self._runs and limit is None:
            self._drafts.fail_all()  # A run begins. What a crashed one left must come under the budget.
        context = chat_completions.decode(self.conversation.read(**self._options).payload)
        items = responses.encode(context, signatures=True)
        known = {draft.run: draft for draft in list(self._runs.values())}
        for run, turn in self._drafts.all().items():
            items += copy.deepcopy(known[run].items) if run in known else items_of_turn(turn)
        return items

    def _open_draft(self, wrapper: Any) -> _Draft | None:
        """This run's, or else the latest: a run that waited for approval may go on in another process."""
        if wrapper is not None and wrapper in self._runs:
            return self._runs[wrapper]
        if not (stored := self._drafts.all()):
            return None
        run, turn = stored.popitem()
        known = (draft for draft in list(self._runs.values()) if draft.run == run)
        return next(known, None) or _Draft(run, tuple(items_of_turn(turn)))

    def _add(self, items: list[Item], wrapper: Any) -> None:
        first = next(dropwhile(lambda item: item.get("role") in ("system", "developer"), items), {})
        if wrapper is not None and wrapper not in self._runs and is_input(first):
            self._drafts.fail_all()
            draft = _Draft()  # A draft that was saved just now belongs to a run that overlaps this one.
        else:
            draft = self._open_draft(wrapper) or _Draft()
        for item in items:
            if draft.ends_before(item):
                self._end(draft)
                draft = _Draft()
            draft = replace(draft, items=(*draft.items, item))
        if is_answer(draft.items[-1]):
            self._end(draft)
            self._keep(draft.run, None, wrapper)
        else:
            self._save(draft, wrapper)

    def _pop(self, wrapper: Any) -> Item | None:
        if (draft := self._open_draft(wrapper)) is not None:
            self._save(replace(draft, items=draft.items[:-1]), wrapper)
            return draft.items[-1]
        if next(self.conversation.turns(), None) is None:
            return None
        raise Conflict(
            "The last turn is stored, and stored turns are never changed: its tools have had their effects. "
            "Send the correction as a new message, or clear the session.",
            code="turn_is_stored",
        )

    def _save(self, draft: _Draft, wrapper: Any) -> None:
        if turn := turn_of(draft.items):
            self._drafts.save(draft.run, turn)
        else:
            self._drafts.discard(draft.run)
        self._keep(draft.run, draft if turn else None, wrapper)

    def _keep(self, run: str, draft: _Draft | None, wrapper: Any) -> None:
        for holder, earlier in list(self._runs.items()):
            if earlier.run == run:
                self._runs.pop(holder, None)
        if draft:
            self._runs[self if wrapper is None else wrapper] = draft

    def _end(self, draft: _Draft) -> None:
        if (turn := turn_of(draft.items)) is None:
            return
        if is_answer(draft.items[-1]):
            self.conversation.write(turn, f"run:{draft.run}")
            self._drafts.discard(draft.run)
        else:
            self._drafts.fail(draft.run, turn, "The run ended without an answer.")
