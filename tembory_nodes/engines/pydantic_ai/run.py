"""One run of an agent, translated into the steps of a turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any
from uuid import uuid4

from pydantic_ai import DeferredToolRequests, RunContext, UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.branches import Recent
from tembory_nodes.client.bursts import around
from tembory_nodes.client.memory import ReadOptions
from tembory_nodes.client.open_turn import PAUSE_SECONDS
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import compact
from tembory_nodes.engines.frameworks import WAIT_SECONDS, import_history, stop_unless_answering
from tembory_nodes.engines.pydantic_ai.context import framed
from tembory_nodes.engines.pydantic_ai.messages import (
    decode,
    last_prompt,
    last_response,
    parts_of,
    split,
    unanswered_prompts,
    value_of,
    waiting_calls,
    words_of,
)
from tembory_nodes.engines.pydantic_ai.tokens import UsageMeter
from tembory_nodes.engines.pydantic_ai.waiting import call_cue, rounds_of, with_requests
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.held import deny_held
from tembory_nodes.guard.started import deliver
from tembory_nodes.messages.parts import read_arguments
from tembory_nodes.messages.turns import turn_from, turns_from
from tembory_nodes.messages.types import Item, Message
from tembory_nodes.store.packing import cues_of
from tembory_nodes.store.types import Draft

# Keys in a turn's metadata that let a redelivery rebuild the output: the output tool's name, and whether the
# output was structured.
_OUTPUT_TOOL, STRUCTURED = "output_tool", "structured"
# The key in a response's metadata that marks it as a "step" or the "answer" of a turn. A history with this
# mark is never imported, or it would bring an erased conversation back.
_REMEMBERED = "tembory"
# The key in a deferred call's metadata that holds its claim, which the result settles when it arrives.
STARTED = "started"


@dataclass
class CapabilityRun:
    chat: Conversation
    turn: OpenTurn
    messages: Sequence[ModelMessage]
    """The framework's own list of messages, to which it keeps adding."""
    texts: list[str] | None
    """The user's messages that this run answers. None if it resumes the calls of an earlier run."""
    meter: UsageMeter
    is_redelivery: bool = False
    """Whether a paused run exists for the same message. This run then repeats that run's deferred requests.
    """
    began: datetime | None = None
    """The timestamp of the user's message, which identifies it among the framework's messages."""
    context: list[Item] | None = None
    """Memory's context. It stays the same through all of the run's rounds."""
    heard: list[Message] = field(default_factory=list)
    """The turn's messages up to the last response. This is a copy, since history processors may drop them."""
    earlier: dict[str | None, ToolCall] = field(default_factory=dict)
    """The calls that this run resumes, by id, as they were last saved."""
    outcomes: dict[str | None, dict[str, Any]] = field(default_factory=dict)
    """The outcomes of the last response's calls, by id. The framework's list lacks them if the run breaks
    off.
    """
    output_tools: set[str] = field(default_factory=set)
    asking: str | None = None
    """The name of the model whose response has not been counted yet."""
    latest: ModelResponse | None = None
    """The latest response. If it was streamed, it is complete before the framework adds it to its list."""
    is_processed: bool = False
    """The history processors have been given the context."""
    _has_asked: bool = False
    _has_ended: bool = False
    _has_heard: bool = True

    @classmethod
    async def open(
        cls, ctx: RunContext[Any], chat: Conversation, merge_seconds: float | None
    ) -> "CapabilityRun | None":
        """None if the run has nothing to answer, as when it only compacts a history."""
        history, name = list(ctx.messages), uuid4().hex
        response, later = last_response(history)
        waiting, prompts = waiting_calls(history), unanswered_prompts(history)
        is_over = response and (
            not response.tool_calls or (response.metadata or {}).get(_REMEMBERED) == "answer"
        )
        if is_over and ctx.prompt is None and not prompts:
            return None
        texts = [
            words_of(said) for said in (*(one.content for one in prompts), ctx.prompt) if said is not None
        ]
        is_interrupted = bool(later) and later[-1].state == "interrupted"
        is_new = bool(texts or not response) and (is_interrupted or not waiting)
        message_id = (ctx.metadata or {}).get("message_id")
        key = f"run:{name}" if message_id in (None, "") else f"message:{message_id}"
        if is_new:
            # A client resends messages that got no answer, and some may be stored already.
            if len(texts) > 1:
                texts = texts[await in_thread(lambda: Recent(chat._memory).count_known(texts)) :]
            turn = OpenTurn(chat._memory, "\n".join(texts), key, draft=name, merge_seconds=merge_seconds)
        elif waiting and (draft := await in_thread(partial(_paused, chat, history))):
            turn = OpenTurn.from_draft(chat._memory, draft, queues=True)
        else:
            turn = OpenTurn(chat._memory, "", key, draft=name, has_message=False)
        await turn.aopen(WAIT_SECONDS)
        if is_new and key.startswith("message:") and turn.should_answer:
            turn = await _or_paused(chat, turn)
        is_redelivery = is_new and turn.resumed is not None and turn.resumed.status != "ended"
        return cls(chat, turn, history, texts if is_new else None, UsageMeter(turn, ctx.usage), is_redelivery)

    def begin(self, prompt: Any) -> None:
        turn = self.turn
        stop_unless_answering(turn)
        if self.texts is None:
            self._go_on(prompt)
        elif turn.key.startswith("run:"):
            turn.recognize_retry()

    def _go_on(self, prompt: Any) -> None:
        turn, (response, later) = self.turn, last_response(self.messages)
        assert response is not None
        saved = turn.first.tools if turn.first else turn.tools
        asked = last_prompt(self.messages, {(call.name, call.id) for call in saved})
        self.began = asked.timestamp if asked else None
        _, own = split(self.messages[: len(self.messages) - len(later)], self.began)
        self.heard = list(decode(own))
        self._take_up(response, saved)
        turn.input = turn.input or turn_from(self.heard).input
        if not turn.resumed and turn.key.startswith("run:"):
            turn.recognize_retry(start=min(_cues(self.messages), default=None))
        if prompt is not None and not turn.input.endswith(more := f"\n{words_of(prompt)}"):
            turn.input += more

    @property
    def round(self) -> int:
        return max(sum(bool(message.calls) for message in self.heard) - 1, 0)

    @property
    def guard(self) -> Guard:
        return self.turn.any_guard

    @property
    def takes_approvals(self) -> bool:
        """Whether approvals count. They don't if no saved run backs the history, whose calls may have run
        long ago.
        """
        return self.texts is not None or self._has_asked or bool(self.earlier)

    def held(self, call_id: str | None) -> str | None:
        """The id of the action whose approval this call waits for."""
        return self.outcomes.get(call_id, {}).get("metadata", {}).get("action")  # type: ignore[no-any-return]

    def before_model(self, messages: list[ModelMessage], options: ReadOptions) -> None:
        self.messages, turn = messages, self.turn
        if self.texts and not self._has_asked:
            self._arrive(messages, self.texts)
        else:
            self.heard += self._results()
        self._has_asked, self._has_heard, self.is_redelivery = True, False, False
        self._take()
        self.earlier, self.outcomes = {}, {}
        self.meter.count_rest()
        turn.save()
        self.context = turn.read(**options).payload if self.context is None else self.context

    @property
    def repeats_request(self) -> bool:
        return self.is_redelivery and not self._has_asked

    def waiting_response(self, messages: list[ModelMessage]) -> ModelResponse:
        """The paused run's last response, to be used in place of a model call for a redelivered message.

        Its earlier rounds are added to `messages`, so that this run can be resumed just like the paused one.
        """
        assert self.turn.resumed is not None
        *rounds, response = rounds_of(self.turn.resumed)
        assert isinstance(response, ModelResponse)
        own = parts_of(messages, UserPromptPart)[-len(self.texts or "1") :]
        self.began = own[0].timestamp if own else None
        messages += [_marked(one, "step") if isinstance(one, ModelResponse) else one for one in rounds]
        self.messages, self._has_asked = messages, True
        self.heard = list(decode([*rounds, response]))
        self._take_up(response, self.turn.tools)
        return _marked(response, "step")

    def _take_up(self, response: ModelResponse, saved: list[ToolCall]) -> None:
        ids = {call.tool_call_id for call in response.tool_calls}
        self.earlier = {call.id: call for call in saved if call.id in ids}
        self.outcomes = {id: call.model_dump(exclude_unset=True) for id, call in self.earlier.items()}

    def _arrive(self, messages: list[ModelMessage], texts: list[str]) -> None:
        own = parts_of(messages, UserPromptPart)[-len(texts) :]
        self.began = own[0].timestamp if own else None
        if own and self.turn.input != (said := "\n".join(texts)):
            before, after = around(said, self.turn.input)
            burst = {id(own[0]): framed(own[0], before, "")}
            burst[id(own[-1])] = framed(burst.get(id(own[-1]), own[-1]), "", after)
            for request in last_response(messages)[1]:
                request.parts = [burst.get(id(part), part) for part in request.parts]  # type: ignore[assignment]
        earlier, _ = split(messages, self.began)
        responses = [one for one in earlier if isinstance(one, ModelResponse)]
        if responses and not any(_REMEMBERED in (one.metadata or ()) for one in responses):
            import_history(self.chat, self.turn.key, turns_from(decode(earlier)))

    def hear(self, response: ModelResponse) -> None:
        self.heard += decode([_marked(response, "step")])
        self.latest, self._has_heard = response, True

    def first_answer(self) -> ModelResponse:
        """For a redelivered message, a response with the stored answer, to be used in place of a model call."""
        if self._has_asked:
            raise Conflict(
                "A run has answered this message_id before, and its answer does not fit this agent's output. "
                "An id covers one run. If several agents work on one message, give each run its own, such as "
                "'m1:triage' and 'm1:desk'. If the output type has changed, read the answer from the "
                "conversation's turns.",
                code="duplicate_turn",
            )
        self._has_asked, text = True, self.turn.output
        tool, arguments = self.stored(_OUTPUT_TOOL), text if self.stored(STRUCTURED) else "{}"
        return _marked(ModelResponse([ToolCallPart(tool, arguments) if tool else TextPart(text)]), "answer")

    def stored(self, name: str) -> Any:
        return self.turn.first and self.turn.first.metadata.get(name)

    def end_early(self, output: Any, messages: Sequence[ModelMessage]) -> None:
        """End the turn once the output is final. The run itself lasts until its caller closes it, which may
        be never.
        """
        if response := self.latest:
            if not self._has_heard:
                self.hear(response)
            messages = messages if _is_last(response, messages) else [*messages, response]
        self.end(output, messages)

    def end(self, output: Any, messages: Sequence[ModelMessage]) -> None:
        if not (turn := self.turn).should_answer:
            return
        self.messages = messages
        if self._has_ended:
            if not isinstance(output, DeferredToolRequests) and (response := last_response(messages)[0]):
                _marked(response, "answer")
            return
        self._has_ended = True
        try:
            self.meter.count_rest()
            self._take(self._results())
            if isinstance(output, DeferredToolRequests):
                turn.tools = with_requests(turn.tools, output)
                # Keep the old cues, since an earlier pause may be resumed again.
                turn.cues = sorted({*turn.cues, *cues_of(_cues(messages))})
                return turn.suspend()
            turn.output = self._answer(output)
            if turn.cues:
                turn.finish_and_keep(PAUSE_SECONDS)  # The same results may be sent a second time.
            turn.close()
        except BaseException as error:
            turn.close(error)
            raise

    def fail(self, error: BaseException) -> None:
        if self._has_ended or self.is_redelivery:
            return self.turn.leave()
        if isinstance(error, UserError) and self.turn.resumed and not self._has_asked:
            return self.turn.leave()  # The framework has refused this way to resume it, so it stays paused.
        try:
            if self.asking and isinstance(partial_response := self.messages[-1], ModelResponse):
                # No hook sees a stream that broke off.
                self.meter.count(self.asking, partial_response, self.meter.usage)
            self.meter.count_rest()
            if self.turn.should_answer:
                self._take(self._results())
        finally:
            self.turn.close(error)

    def _answer(self, output: Any) -> str:
        """The answer's text. A structured answer is kept as the model gave it, so the framework can parse it
        again.
        """
        response, later = last_response(self.messages)
        response = response and _marked(response, "answer")
        taken = {part.tool_call_id for part in parts_of(later, ToolReturnPart) if part.outcome == "success"}
        calls = (
            [call for call in response.tool_calls if call.tool_name in self.output_tools] if response else []
        )
        call = next((call for call in calls if call.tool_call_id in taken), calls[0] if calls else None)
        if call:
            self.turn.metadata[_OUTPUT_TOOL] = call.tool_name
        if isinstance(output, str):
            return output
        self.turn.metadata[STRUCTURED] = True
        return compact(read_arguments(call.args)) if call else (response and response.text) or ""

    def _results(self) -> list[Message]:
        """The results of the last response's calls. Denials and deferred outcomes are also reported to the
        ledger.
        """
        if not self.heard or self.heard[-1].role != "assistant":
            return []
        _, later = last_response(self.messages)
        for part in parts_of(later, ToolReturnPart):
            if part.outcome == "denied" and (action := self.held(part.tool_call_id)):
                deny_held(self.guard, action, part.answered_by, part.model_response_str(wrap_if_error=False))
            if claim := self.outcomes.get(part.tool_call_id, {}).get("metadata", {}).get(STARTED):
                error = None if part.outcome == "success" else part.model_response_str(wrap_if_error=False)
                deliver(self.guard, claim, value_of(part), error, part.outcome == "interrupted")
        asked = {call.id for call in self.heard[-1].calls}
        if not (results := [one for one in decode(later) if one.role == "tool" and one.call_id in asked]):
            return []
        self.heard[-1].calls = [  # A person may have edited the arguments.
            replace(call, arguments=self.outcomes.get(call.id, {}).get("arguments", call.arguments))
            for call in self.heard[-1].calls
        ]
        return results

    def _take(self, results: Sequence[Message] = ()) -> None:
        calls = turn_from([*self.heard, *results]).tools
        self.turn.tools = [
            call
            if call.has_result or call.error is not None
            else ToolCall.parse(call.model_dump(exclude_unset=True) | self.outcomes.get(call.id, {}))
            for call in calls
            if call.name not in self.output_tools
        ]


async def _or_paused(chat: Conversation, turn: OpenTurn) -> OpenTurn:
    """The paused turn of the same message, if there is one, and otherwise `turn`.

    The lookup happens under the lease, so it is safe when deliveries overlap.
    """
    try:
        drafts = await in_thread(partial(chat._memory.store.drafts, chat.id, []))
    except BaseException as error:
        await in_thread(partial(turn.close, error))
        raise
    for draft in drafts:
        if (draft.key, draft.status, draft.state) == (turn.key, "paused", None):
            await in_thread(turn.leave)
            await (turn := OpenTurn.from_draft(chat._memory, draft, queues=True)).aopen(WAIT_SECONDS)
            break
    return turn


def _is_last(response: ModelResponse, messages: Sequence[ModelMessage]) -> bool:
    last, _ = last_response(messages)
    return last is not None and last.timestamp == response.timestamp and last.parts == response.parts


def _marked(response: ModelResponse, kind: str) -> ModelResponse:
    response.metadata = (response.metadata or {}) | {_REMEMBERED: kind}
    return response


def _cues(messages: Sequence[ModelMessage]) -> list[str]:
    """The cues by which a paused run is found: its run id, and each waiting call with its name and arguments.

    Ids alone won't do, because some servers repeat call ids, and some front ends drop the run id.
    """
    response, _ = last_response(messages)
    calls = waiting_calls(messages)
    spelled = [call_cue(one.tool_call_id, one.tool_name, read_arguments(one.args)) for one in calls]
    return [response.run_id, *spelled] if response and response.run_id else spelled


def _paused(chat: Conversation, messages: Sequence[ModelMessage]) -> Draft | None:
    cues = cues_of(_cues(messages))
    drafts = [draft for draft in chat._memory.store.drafts(chat.id, cues) if draft.state is None]
    return next((draft for cue in cues for draft in drafts if cue in draft.cues), None)
