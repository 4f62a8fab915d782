"""Works out how a request relates to the drafts that earlier requests of its conversation have left."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Self

from tembory_nodes.client.memory import Memory
from tembory_nodes.client.sealing import unseal
from tembory_nodes.gateway.proxy.calls import State
from tembory_nodes.gateway.proxy.dialects import DIALECTS
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.messages.types import Item
from tembory_nodes.store.packing import cues_of
from tembory_nodes.store.types import Draft

STORED_REPLY_SECONDS = 60
_MOST_CUES = 64
# A shorter argument may stand in any message by chance.
_TELLING_CHARS = 12


class Saved(NamedTuple):
    draft: Draft
    state: State


@dataclass(frozen=True)
class Earlier:
    request: ClientRequest
    turns: list[Saved]
    """Newest first."""

    @classmethod
    def load(cls, memory: Memory, request: ClientRequest) -> Self:
        # Where a call has lost its id, the tool's name is all that its turn can be found by.
        names = dict.fromkeys(call.name for call in request.live.unnamed_calls)
        cues = islice(chain(names, reversed(request.live.results)), _MOST_CUES)
        drafts = memory.store.drafts(memory.id, cues_of(cues))
        states = ((draft, unseal(draft.state, request.secret)) for draft in drafts)
        return cls(request, [Saved(draft, State.from_json(state)) for draft, state in states if state])

    @property
    def open(self) -> list[Saved]:
        return [saved for saved in self.turns if saved.draft.status != "ended"]

    @property
    def own(self) -> Saved | None:
        """The turn that the request brings results for, or whose failed or dropped request it repeats."""
        request = self.request
        for draft, state in (*self.open, *self.turns):
            is_retry = (draft.status, state.status, state.digest) == ("paused", "interrupted", request.digest)
            has_results = state.is_answered_by(request.live.results_for(state.sent, state.input))
            if state.api == request.dialect.NAME and (is_retry or has_results or self._has_dropped(state)):
                return Saved(draft, state)
        return None

    @property
    def reply(self) -> Item | None:
        """The reply that this request has had already, unless another request came in between."""
        if not self.turns or self.turns[0].draft.age_seconds > STORED_REPLY_SECONDS:
            return None
        request, last = self.request, self.turns[0].state
        if self._has_dropped(last) or self.refuses_answer:
            return None
        if (
            last.status == "waiting"
            and request.message_id
            and not (request.live.results or request.is_resent)
        ):
            return None  # This is a redelivery, and the first delivery's client may have run these calls.
        # While one item still runs tools, n8n asks again for the finished items, and sends that item's calls.
        is_ended = last.status == "answered" and (last.api, last.input) == (
            request.dialect.NAME,
            request.live.input,
        )
        asks_again = is_ended and request.live.results and self.own is None
        return last.reply if last.digest == request.digest or asks_again else None

    @property
    def refuses_answer(self) -> bool:
        """The request brings a result for the call that ended the last turn, so the model must go on."""
        if not self.turns or not (last := self.turns[0].state).answer_id or last.reply is None:
            return False
        return bool(self.request.live.results_for(DIALECTS[last.api].reply(last.reply).calls, last.input))

    @property
    def overtaken(self) -> list[Saved]:
        """The turns that wait for the client, which a new message ends."""
        waiting = [] if self.request.live.results else self.open
        return [one for one in waiting if one.state.status != "working" and not self._is_called_by(one.state)]

    def is_waiting_in_vain(self) -> bool:
        """Whether the running turn waits for this very request, which is its tool's agent or brings its results."""
        waiting = [state for _, state in self.open if state.status == "waiting"]
        return any(
            self._is_called_by(state)
            or state.is_answered_by(self.request.results_before(state.sent, state.input))
            for state in waiting
        )

    def _has_dropped(self, state: State) -> bool:
        """n8n drops a call of a tool that it lacks, and sends its request again."""
        return state.waits_for_no_tool and state.digest == self.request.digest and not self.request.is_resent

    def _is_called_by(self, other: State) -> bool:
        """Whether this is an agent that the other turn called as a tool, with its task as an argument."""
        text = self.request.live.input
        given = (call.arguments for call in other.last_sent if call.answer is None)
        values = [value for one in given for value in (one.values() if isinstance(one, dict) else [one])]
        return self.request.agent != other.agent and any(
            value == text or (isinstance(value, str) and len(value) >= _TELLING_CHARS and value in text)
            for value in values
        )
