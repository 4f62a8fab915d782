"""Joins a request to its turn, and takes the model's replies. The steps that use the store run in a thread."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from uuid import uuid4

from pydantic import Field

from tembory_nodes.background.bridge import raise_if_cancelled
from tembory_nodes.client import OpenTurn, Tembory
from tembory_nodes.client.branches import COMPARED, Recent
from tembory_nodes.client.enclosing import underway
from tembory_nodes.client.sealing import salted, seal, unseal
from tembory_nodes.contract.context import Context
from tembory_nodes.contract.errors import Conflict, InvalidInput, LimitExceeded, TemboryError
from tembory_nodes.contract.settings import Configured
from tembory_nodes.contract.values import as_text, compact
from tembory_nodes.gateway.proxy.calls import Ledger, Round, State, TurnCall, with_own_ids
from tembory_nodes.gateway.proxy.dialects import DIALECTS
from tembory_nodes.gateway.proxy.dialects.base import item_of
from tembory_nodes.gateway.proxy.earlier import STORED_REPLY_SECONDS, Earlier
from tembory_nodes.gateway.proxy.instructions import Instructions
from tembory_nodes.gateway.proxy.opening import opening
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.gateway.proxy.tools import OfferedTools
from tembory_nodes.gateway.proxy.upstream import Refusal, Upstream
from tembory_nodes.memory.reasoning import wants_reasoning, with_reasoning
from tembory_nodes.messages.codecs import chat_completions
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.replies import without_thoughts
from tembory_nodes.messages.types import Call, Item, Message
from tembory_nodes.store.packing import cues_of, key_hash
from tembory_nodes.telemetry.models import ModelCall, Target
from tembory_nodes.telemetry.turns import TurnTrace, inside

_log = logging.getLogger(__name__)
_ABANDONED = "The client did not come back to finish this turn."


class ProxySettings(Configured):
    proxy_wait_seconds: float = Field(default=300, gt=0, le=86_400)
    """How long the proxy waits for a client's tool results before it stores the turn as failed."""
    proxy_turn_wait_seconds: float = Field(default=10, ge=0, le=86_400)
    """How long a new message waits for its conversation's running turn before it takes over."""


class _AlreadyAnswered(Exception):
    def __init__(self, reply: Item) -> None:
        self.reply = reply


class ProxiedTurn:
    """Call `begin`. Then send `upstream_request` and `take` the reply, until that returns the client's reply."""

    def __init__(
        self, tembory: Tembory, request: ClientRequest, upstream: Upstream, waits: ProxySettings
    ) -> None:
        self._memory = tembory.conversation(request.conversation, user=request.user)._memory
        self._request = request
        self._upstream = upstream
        self._waits = waits
        self._model = as_text(request.body.get("model") or upstream.preset.model)
        self._tools = OfferedTools.of(request.dialect, request.body, self._memory.settings.policies)
        self._instructions = Instructions(self._memory, request)
        self._replies: list[Item] = []
        self._began = time.monotonic()
        self.unanswered: str | None = None
        """Why the reply is empty: `paused` or `merged`."""
        self._answered_itself = self._gave_way = False
        self._shared_key: str | None = None
        self._turn: OpenTurn | None = None
        self._earlier: Earlier | None = None
        self._lock = threading.Lock()  # The client may leave while a step is still running.

    def begin(self) -> Item | None:
        """Open or continue the turn. Returns the stored reply if this request has had one."""
        with self._lock:
            raise_if_cancelled()  # `interrupt` may have come first.
            self._request = self._instructions.inherited()
            try:
                live = self._request.live
                # A new message seldom meets an earlier turn, so the store is asked for those only if it does.
                turn = None if live.results or live.unnamed_calls else self._open()
                self._turn = turn or self._continue() or self._open()
            except _AlreadyAnswered as answered:
                return answered.reply
        return None

    def upstream_request(self) -> Item:
        request, dialect, state = self._request, self._request.dialect, self._state
        # An agent may hand over to another in the middle of a turn, so the newest instructions count.
        items = [*([item_of(one) for one in request.system] or state.system), *state.prefix]
        for round in state.rounds:
            items += [*round.said, *(call.answer for call in round.calls if call.answer)]
        body = request.body | ({"model": self._model} if self._model else {})
        if self._answered_itself and self._tools.is_forced:
            body = dialect.unforced(body)
        return dialect.request(
            body, fit(items, dialect.FORMAT, self._model, self._upstream.preset.provider, body)
        )

    @contextmanager
    def model_call(self) -> Iterator[ModelCall | None]:
        """Traces a call of the model. If the call fails, the turn's span gets the same error."""
        trace, upstream = self._turn._trace if self._turn else None, self._upstream
        target = Target(self._model, upstream.preset.provider, upstream.endpoint.base_url)
        with inside(trace), target.call() as call:
            try:
                yield call
            except BaseException as error:
                reason = error.status_for_client if isinstance(error, Refusal) else error
                if call and trace:
                    call.fail(reason)
                    trace.fail(reason)
                raise

    def count_tokens(self, body: Item, call: ModelCall | None) -> None:
        """This needs no thread, because the tokens are stored with the turn's next save or its write."""
        used = self._request.dialect.usage(body, self._model)
        if call:
            call.used(used)
            call.received(body)
        if turn := self._turn:
            turn.count_tokens(*used.figures)

    def take(self, body: Item, reply: Message) -> Item | None:
        """Returns the client's reply, or None if the guard answered every call and the model must go on."""
        with self._lock:
            if (turn := self._turn) is None:
                return body  # The client has left.
            self._replies.append(body)
            self._instructions.keep(self._request, self._replies, underway(self._began))
            dialect = self._request.dialect
            # The client won't run these calls, so they must not be claimed.
            if reply.calls and dialect.is_cut_off(body):
                body = dialect.with_calls(body, [None] * len(reply.calls))
                reply = replace(reply, calls=())
            if not (reply.calls or dialect.is_unfinished(body)):
                return self._finish(turn, body, without_thoughts(reply.text))
            if (position := self._tools.final_answer(reply.calls)) is not None:
                [answer] = self._with_own_ids(reply.calls[position : position + 1])
                ids = [answer.id if number == position else None for number in range(len(reply.calls))]
                body = dialect.with_calls(body, ids)
                return self._finish(turn, body, as_text(answer.arguments), answer.id)
            self._check_round_limit(turn)
            return self._claim_round(turn, body, reply)

    def interrupt(self, problem: str) -> None:
        """Suspend the turn for the client's retry. If none comes, it is stored as failed."""
        with self._lock:
            if turn := self._turn:
                self._record(turn, replace(self._state, status="interrupted", reply=None))
                turn.metadata["error"] = problem
                try:
                    turn.suspend(self._waits.proxy_wait_seconds)
                except TemboryError as error:  # The client is about to be told of the first failure.
                    if error.code != "erased":
                        _log.warning("An interrupted turn could not be kept: %s", error)
                self._turn = None

    def _look(self, turn: OpenTurn | None = None) -> Earlier:
        """Loads the earlier turns. Raises _AlreadyAnswered if one of them holds this request's reply."""
        self._earlier = earlier = Earlier.load(self._memory, self._request)
        if reply := earlier.reply:
            memory = self._memory
            (turn._trace if turn else TurnTrace(memory.settings, memory.id, memory.user)).repeated()
            raise _AlreadyAnswered(reply)
        return earlier

    def _gives_way(self, turn: OpenTurn) -> bool:
        self._gave_way = self._look(turn).own is not None
        return self._gave_way

    @contextmanager
    def _entering(self, turn: OpenTurn) -> Iterator[None]:
        turn.open(
            self._waits.proxy_turn_wait_seconds, overtakes=lambda: self._look(turn).is_waiting_in_vain()
        )
        try:
            if self._earlier and not (turn.paused or turn.merged or self._gave_way):
                self._look(turn)  # A copy of this request may have been answered just now.
            yield
        except BaseException:
            turn.leave()
            raise

    @property
    def _lease_seconds(self) -> float:
        """Nobody renews the lease while the client runs tools, and a new message must still find it held."""
        return max(self._memory.settings.lease_seconds, self._waits.proxy_turn_wait_seconds)

    def _continue(self) -> OpenTurn | None:
        self._gave_way = False
        if (own := self._look().own) is None:
            return None
        # A turn at work is answering a copy of this request, so this one waits, in case that gateway has died.
        is_at_work = own.state.status == "working"
        turn = OpenTurn.from_draft(self._memory, own.draft, self._lease_seconds, queues=is_at_work)
        with self._entering(turn):
            if turn.resumed is None or (saved := unseal(turn.state, self._request.secret)) is None:
                turn.leave()
                # If a redelivery was answered meanwhile, the ledger still needs these results.
                if turn.duplicate:
                    self._ledger(turn, own.state).report(own.state, self._results_for(own.state))
                return None
            self._state = state = replace(State.from_json(saved), status="working", reply=None)
            state.prefix = self._prefix_of(turn, state)
            if turn.resumed.status == "ended":  # The rounds that had ended by then are in the log.
                state.first_round = len(state.rounds) - any(not call.outcome for call in state.last_sent)
            self._ledger(turn, state).report(state, self._results_for(state), goes_on=True)
            self._record(turn, state)
            turn.save(self._upstream.endpoint.deadline_seconds + self._waits.proxy_wait_seconds)
        return turn

    def _prefix_of(self, turn: OpenTurn, state: State) -> list[Item]:
        if kept := unseal(turn.quotes, self._request.secret):
            return list(kept["prefix"])
        # An erasure has cleared the kept context, since it may have held erased words.
        context = self._messages_of(turn.read(recall=self._request.recall))
        return self._request.dialect.encode([*context, Message("user", state.input)])

    def _messages_of(self, context: Context[list[Item]]) -> list[Message]:
        messages, format = chat_completions.decode(context.payload), self._request.dialect.FORMAT
        if not wants_reasoning(format, self._model, self._upstream.preset.provider):
            return messages
        return with_reasoning(messages, context, self._memory.store, self._memory.id, format)

    def _results_for(self, state: State) -> dict[str, Message]:
        return self._request.live.results_for(state.sent, state.input)

    def _open(self) -> OpenTurn | None:
        """Returns None if the earlier turns had not been looked at, and the request belongs to one of them."""
        request, name = self._request, uuid4().hex
        if request.live.results and all(one.role == "tool" for one in request.live.messages):
            raise InvalidInput(
                "These tool results answer no call of this conversation. Check its id, or send a user message.",
                code="unknown_call",
            )
        # Several agents may answer one message in a row. Each gets another input, so that is part of the key.
        said = [request.message_id, request.live.input]
        said += request.live.results if self._earlier and self._earlier.refuses_answer else ()
        known = request.message_id and key_hash(compact(said)).hex()
        recent = Recent(self._memory)
        unanswered = recent.count_known([message.text for message in request.live.asked])
        live = request.live.without_first(unanswered)
        may_be_edit = request.notices_edits and not (unanswered or live.results or request.is_resent)
        branch = recent.branch(
            [one.as_turn() for one in request.history[-COMPARED:]], live.input, may_be_edit
        )
        place = (f"proxy:{known or name}", None, self._lease_seconds)
        turn = OpenTurn(self._memory, live.input, *place, draft=name, merge_seconds=request.merge_seconds)
        if self._earlier is None:
            turn.will_look_first(self._cue, lambda: self._gives_way(turn))
            if not branch.revived:
                turn.will_read(recall=request.recall)
        with self._entering(turn):
            if self._gave_way:
                return None
            branch.enter(self._memory, turn)
            if not turn.should_answer:
                self.unanswered = "paused" if turn.paused else "merged" if turn.merged else None
                raise _AlreadyAnswered(request.dialect.answer(turn.output, name, self._model))
            self._end_overtaken()
            turn.metadata |= branch.metadata
            model = self._upstream.agent_model(self._model, request.dialect) if self._model else None
            context = turn.read(
                agent_model=model, system_prompt=request.system_prompt or None, recall=request.recall
            )
            history = [one for one in request.history if not recent.is_rewound(one.as_turn())]
            rest = replace(request, history=history, live=live.within(turn.input, request.dialect))
            opened = opening(rest, self._messages_of(context), context.diagnostics["omitted"]["turns"])
            system = [item_of(one) for one in request.system]
            self._state = State(request.dialect.NAME, opened.input, request.agent, system, opened.items)
            turn.input = opened.input
            if not known:
                turn.recognize_retry()
                # Copies of one request that run side by side share this key, so one turn is stored for them.
                self._shared_key = f"proxy:{request.digest}:{context.diagnostics['revision']}"
        return turn

    def _end_overtaken(self) -> None:
        """Stores the turns that this message overtakes as failed, with any of their results that it brings."""
        for draft, state in reversed(self._earlier.overtaken if self._earlier else []):
            if (other := OpenTurn.from_draft(self._memory, draft)).seize():
                ledger = self._ledger(other, state)
                ledger.report(state, self._request.results_before(state.sent, state.input))
                other.tools, other.state = state.tools(), self._sealed(replace(state, reply=None))
                other.give_up(_ABANDONED + ledger.advice(state))

    def _claim_round(self, turn: OpenTurn, body: Item, reply: Message) -> Item | None:
        dialect, state, seconds = self._request.dialect, self._state, self._waits.proxy_wait_seconds
        if calls := self._with_own_ids(reply.calls):
            calls[0].reasoning = dialect.reasoning(reply)
        said = dialect.said(
            dialect.with_calls(body, [call.upstream_id for call in calls]), self._request.body
        )
        rounds = [*state.rounds, Round(said, calls)]
        with self._ledger(turn, state).claiming(calls, state.next_round, seconds):
            if any(call.sent for call in calls):
                body = dialect.with_calls(body, [call.id if call.sent else None for call in calls])
                self._record(turn, replace(state, rounds=rounds, status="waiting", reply=body))
                turn.hand_over(seconds)
                self._turn = None
                return body
        state.rounds, self._answered_itself = rounds, True
        return None

    def _with_own_ids(self, calls: Sequence[Call]) -> list[TurnCall]:
        self._earlier = self._earlier or Earlier.load(self._memory, self._request)
        return with_own_ids(calls, self._state, [other.state for other in self._earlier.turns])

    def _finish(self, turn: OpenTurn, body: Item, output: str, answer_id: str | None = None) -> Item:
        state = self._state
        ended = State(state.api, state.input, state.agent, [], [], status="answered", reply=body)
        self._record(turn, replace(ended, answer_id=answer_id))
        turn.tools, turn.output, turn.key = state.tools(), output, self._shared_key or turn.key
        try:
            # Only the newest reply is ever sent again, so each takes the place of the one before.
            turn.finish_and_keep(STORED_REPLY_SECONDS, f"reply:{key_hash(self._memory.id).hex()}")
        except Conflict as conflict:
            if conflict.code != "key_reused" and not conflict.facts.get("duplicate"):
                raise
            turn.leave()  # A copy of this request got there first, and its turn stands.
        self._turn = None
        return body

    def _check_round_limit(self, turn: OpenTurn) -> None:
        limit = self._memory.settings.max_tool_rounds
        if len(self._state.rounds) >= limit:
            error = LimitExceeded(
                f"The model asked for more than {limit} rounds of tools in one turn (max_tool_rounds). "
                "Look for a loop in the stored turn, or raise the limit."
                + self._ledger(turn, self._state).advice(self._state),
                limit="max_tool_rounds",
            )
            turn.tools, turn.state, self._turn = self._state.tools(), None, None
            turn.close(str(error))
            raise error

    def _ledger(self, turn: OpenTurn, state: State) -> Ledger:
        settings, dialect = self._memory.settings, DIALECTS[state.api]
        turn._trace.is_made_up = self._tools.lacks
        return Ledger(turn.any_guard, settings, dialect, self._tools, self._request.may_be_n8n)

    def _record(self, turn: OpenTurn, state: State) -> None:
        """Bring the turn up to date for its next save."""
        turn.input, turn.output, turn.tools = state.input, "", state.tools()
        turn.metadata.pop("error", None)
        turn.cues = [self._cue, *cues_of(cue for call in state.last_sent for cue in (call.id, call.name))]
        turn.state = self._sealed(replace(state, prefix=[], digest=self._request.digest))
        turn.quotes = seal({"prefix": state.prefix}, self._request.secret)

    @property
    def _cue(self) -> str:
        """By this cue, a copy of the request finds the draft that holds its reply."""
        return cues_of([salted(self._request.digest, self._request.secret)])[0]

    def _sealed(self, state: State) -> Item | str:
        return seal(state.to_json(), self._request.secret)
