"""The part that one request plays in a turn. These steps use the store, so they run in a thread."""

import logging
import time
from dataclasses import replace
from itertools import islice
from uuid import uuid4

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, TemboryError
from tembory_nodes.contract.values import as_text
from tembory_nodes.gateway.proxy import endings
from tembory_nodes.gateway.proxy.calls import Ledger, with_own_ids
from tembory_nodes.gateway.proxy.dialects.base import item_of
from tembory_nodes.gateway.proxy.history import opening
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.gateway.proxy.state import LiveTurn, Round, State, Status, StoredReply
from tembory_nodes.gateway.proxy.upstream import Upstream
from tembory_nodes.messages.types import Item, Message

_log = logging.getLogger(__name__)
# With an output parser, n8n has the model answer by calling this. It runs nothing, and never reports back.
_ANSWER_TOOL = "format_final_json_response"
_LATE_LOOKUPS = 64


class ProxiedTurn:
    """Call `begin`, then send `upstream_request` and `take` the reply, until one gives the client's reply."""

    def __init__(
        self, tembory: Tembory, request: ClientRequest, upstream: Upstream, wait_seconds: float
    ) -> None:
        self._tembory = tembory
        self._request = request
        self._upstream = upstream
        self._wait_seconds = wait_seconds
        self._chat = tembory.conversation(request.conversation, user=request.user)
        self._ledger = Ledger(self._chat.guard, tembory.settings, request.dialect)
        self._model = as_text(request.body.get("model") or upstream.preset.model)
        self._holder = uuid4().hex
        self._saved = False
        self._answered_itself = False
        self._twin_key: str | None = None
        self.is_unfinished = False

    def begin(self) -> Item | None:
        """Open or continue the turn. Returns the stored reply if this request has had one."""
        self._state = State.load(self._tembory.store, self._request.conversation)
        reply, turns = self._state.reply, self._state.turns
        if reply and reply.digest == self._request.digest:
            return reply.body
        latest = islice(reversed(self._request.live.results), _LATE_LOOKUPS)
        if holder := next((holder for holder, turn in turns.items() if self._continues(turn)), None):
            self._continue(turns[holder], holder)
        elif late := self._state.late_turn(self._request.dialect.PATH, latest):
            self._continue(late, None)
            self._state.forget_late(late)
        elif reply and self._asks_again(reply):
            return reply.body
        else:
            self._abandon(turns)
            self._open()
        return None

    def upstream_request(self) -> Item:
        request, turn = self._request, self._turn
        # An agent may hand over to another in the middle of a turn, so the newest instructions count.
        items = [*([item_of(one) for one in request.system] or turn.system), *turn.prefix]
        for round in turn.rounds:
            items += [*round.said, *(call.answer for call in round.calls if call.answer)]
        body = request.body | ({"model": self._model} if self._model else {})
        if self._answered_itself and _forces_a_call(body.get("tool_choice")):
            body["tool_choice"] = "auto"
        return request.dialect.request(body, items)

    def take(self, body: Item, reply: Message) -> Item | None:
        """Returns the client's reply, or None if the guard answered every call and the model must go on."""
        if not reply.calls:
            return self._finish(body, reply.text)
        if answer := next((call for call in reply.calls if call.name == _ANSWER_TOOL), None):
            ids = [call.id if call is answer else None for call in reply.calls]
            return self._finish(self._request.dialect.with_calls(body, ids), as_text(answer.arguments))
        self._check_round_limit()
        round = self._round(body, reply)
        with self._ledger.claiming(round.calls, self._wait_seconds):
            if any(call.sent for call in round.calls):
                return self._hand_out(body, round)
        self._turn.rounds.append(round)
        self._answered_itself = True
        return None

    def interrupt(self, problem: str) -> None:
        """Keep the turn for the client's retry. If none comes, it is stored as failed."""
        self._mark("interrupted", self._wait_seconds, problem)
        try:
            self._state.save(self._holder, self._turn, replacing=self._holder if self._saved else None)
        except TemboryError as error:  # The client is about to be told of the first failure.
            _log.warning("An interrupted turn could not be kept: %s", error)

    def _continues(self, turn: LiveTurn) -> bool:
        results = self._request.live.results
        retried = turn.status == "interrupted" and turn.digest == self._request.digest
        return turn.api == self._request.dialect.PATH and (
            retried or any(call.id in results for call in turn.last_sent)
        )

    def _asks_again(self, reply: StoredReply) -> bool:
        """While one item still runs tools, n8n asks again for the finished ones, with that item's calls."""
        live = self._request.live
        return bool(live.results) and (reply.api, reply.ended) == (self._request.dialect.PATH, live.input)

    def _continue(self, turn: LiveTurn, holder: str | None) -> None:
        self._turn = turn
        self._ledger.report(turn, self._request.live.results)
        self._mark("working", self._upstream.endpoint.deadline_seconds + self._wait_seconds)
        self._state.save(self._holder, turn, replacing=holder)
        self._saved = self.is_unfinished = True

    def _abandon(self, turns: dict[str, LiveTurn]) -> None:
        """A new message ends the turns that wait for the client. It may bring their results with it."""
        request = self._request
        for holder, turn in turns.items():
            overtaken = turn.status != "working" and not request.live.results and not self._runs_for(turn)
            if overtaken or turn.due_at <= time.time():
                endings.abandon(self._tembory, self._state, holder, turn, request.results_before(turn.input))

    def _runs_for(self, turn: LiveTurn) -> bool:
        """Whether this is an agent that the other turn called as a tool, with its input as an argument."""
        text = self._request.live.input
        given = (call.arguments for call in turn.last_sent if call.answer is None)
        other_agent = self._request.agent != turn.agent
        return other_agent and any(isinstance(one, dict) and text in one.values() for one in given)

    def _open(self) -> None:
        request = self._request
        if request.live.results and all(one.role == "tool" for one in request.live.messages):
            raise InvalidInput(
                "These tool results answer no call of this conversation. Check its id, or send a user message.",
                code="unknown_call",
            )
        context = self._chat.read(
            request.live.input or None,
            agent_model=self._upstream.agent_model(self._model, request.dialect.PATH)
            if self._model
            else None,
            system_prompt=request.system_prompt or None,
        )
        opened = opening(request, context)
        self._turn = LiveTurn(
            key=f"proxy:{self._holder}",
            api=request.dialect.PATH,
            input=opened.input,
            user=request.user,
            opened_at=time.time(),
            system=[item_of(one) for one in request.system],
            agent=request.agent,
            prefix=opened.items,
        )
        # Copies of one request that race each other share this key, so one turn is stored for them.
        self._twin_key = f"proxy:{request.digest}:{context.diagnostics['revision']}"
        self.is_unfinished = True

    def _round(self, body: Item, reply: Message) -> Round:
        dialect = self._request.dialect
        calls = with_own_ids(reply.calls, self._turn, self._state.turns.values())
        body = dialect.with_calls(body, [call.upstream_id for call in calls])
        return Round(dialect.said(body, self._request.body), calls)

    def _hand_out(self, body: Item, round: Round) -> Item:
        body = self._request.dialect.with_calls(
            body, [call.id if call.sent else None for call in round.calls]
        )
        self._mark("waiting", self._wait_seconds)
        waiting = replace(self._turn, rounds=[*self._turn.rounds, round])
        self._state.save(self._holder, waiting, reply=self._stored(body, ended=None))
        self.is_unfinished = False
        return body

    def _finish(self, body: Item, output: str) -> Item:
        turn = self._turn
        ran_tools = any(call.sent for call in turn.calls)
        endings.complete(self._chat, turn, output, key=turn.key if ran_tools else self._twin_key or turn.key)
        self.is_unfinished = False
        self._state.save(self._holder, None, reply=self._stored(body, ended=turn.input))
        return body

    def _check_round_limit(self) -> None:
        limit = self._tembory.settings.max_tool_rounds
        if len(self._turn.rounds) >= limit:
            error = LimitExceeded(
                f"The model asked for more than {limit} rounds of tools in one turn (max_tool_rounds). "
                "Look for a loop in the stored turn, or raise the limit.",
                limit="max_tool_rounds",
            )
            endings.fail(self._chat, self._turn, str(error))
            self.is_unfinished = False
            self._state.save(self._holder, None)
            raise error

    def _mark(self, status: Status, seconds: float, error: str | None = None) -> None:
        turn = self._turn
        turn.status, turn.due_at, turn.error, turn.digest = (
            status,
            time.time() + seconds,
            error,
            self._request.digest,
        )

    def _stored(self, body: Item, ended: str | None) -> StoredReply:
        return StoredReply(self._request.digest, body, self._request.dialect.PATH, ended)


def _forces_a_call(choice: object) -> bool:
    return choice == "required" or (isinstance(choice, dict) and choice.get("type") != "allowed_tools")
