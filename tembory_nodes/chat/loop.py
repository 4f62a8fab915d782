"""The agent's loop: ask the model, run its tools, and ask again until it has a whole answer."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from tembory_nodes.background.bridge import cancellation, pause, raise_if_cancelled, start
from tembory_nodes.chat.feed import Feed
from tembory_nodes.chat.output_schema import OutputSchema
from tembory_nodes.chat.tools.tool_list import ToolAnswer, ToolRunner
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.contract.errors import LimitExceeded, ModelError, PluginError
from tembory_nodes.messages.replies.thoughts import split_thoughts
from tembory_nodes.messages.replies.written_calls import WrittenCalls
from tembory_nodes.messages.types import Call, ChatModel, ChatReply, ChatRequest, Message, ToolSpec
from tembory_nodes.providers.models import HttpModel
from tembory_nodes.telemetry.models import complete

Result = TypeVar("Result")

_REPAIR = "Your answer does not match the JSON Schema:\n{}\nReply with the corrected JSON alone."
_CALL_PROPERLY = (
    "You wrote a tool call as text, so it did not run. Make the call through your tool interface."
)
_ANSWER_NOW = "Your reply was empty. Answer my last message, using the tools' results."
# This is less than the bridge allows a cancelled run, so that the turn is stored before its reader has left.
_TOOL_GRACE_SECONDS = 1


class ChatDeadline:
    """The end of the time for one item. None leaves each call to its preset."""

    def __init__(self, seconds: float | None) -> None:
        self.ends = None if seconds is None else time.monotonic() + seconds

    def seconds_left(self) -> float | None:
        left = None if self.ends is None else self.ends - time.monotonic()
        if left is not None and left <= 0:
            raise _deadline_exceeded()
        return left

    def cap(self, seconds: float) -> float:
        return min(seconds, self.seconds_left() or seconds)

    def bound(self, work: Callable[[], Result], *, acts: bool = True, grace_seconds: float = 0) -> Result:
        """Run `work`, and wait for it only until the deadline or a cancellation.

        The work itself can't be interrupted, so a tool runs on and still reports to the guard. After a
        cancellation, a result that comes within `grace_seconds` is returned.
        """
        if (left := self.seconds_left()) is None and cancellation.get() is None:
            return work()
        raise_if_cancelled()
        running = start(work, outlive_exit=acts and left is None)
        try:
            pause(left, until=running)
        except asyncio.CancelledError:
            if not (grace_seconds and wait([running], grace_seconds).done):
                raise
        if not running.done():
            raise _deadline_exceeded()
        return running.result()


def _deadline_exceeded() -> ModelError:
    return ModelError(
        "The chat did not finish before its deadline. Try again, or raise it.", code="deadline_exceeded"
    )


@dataclass
class Remarks:
    """What a run has to say beside the conversation. No model is shown any of it."""

    reasoning: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    running: tuple[Call, int] | None = None
    """The call that has started and has no answer yet, with its round."""

    def to_json(self) -> dict[str, Any]:
        fields = {"reasoning": "\n\n".join(self.reasoning), "warnings": list(dict.fromkeys(self.warnings))}
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True)
class Loop:
    model: ChatModel
    transcript: Transcript
    runner: ToolRunner
    max_rounds: Callable[[], int]
    deadline: ChatDeadline
    output_schema: OutputSchema | None = None
    connect_timeout_seconds: float | None = None
    remembered: Sequence[Message] = ()
    remarks: Remarks = field(default_factory=Remarks)
    feed: Feed | None = None

    def run(self) -> None:
        """Leaves the answer in the transcript. Raises unless it is whole, and valid for the schema."""
        tools = [ready.spec for ready in self.runner.tools.values()]
        round = 0
        while calls := self._next(tools, follows_tools=round > 0).calls:
            if round >= self.max_rounds():
                raise LimitExceeded(
                    f"The model still asks for tools after {round} rounds (max_tool_rounds). "
                    "Make the task or the tools' errors clearer, or raise the limit.",
                    limit="max_tool_rounds",
                )
            self._run_round(calls, round)
            round += 1
        if self.output_schema is not None:
            self._enforce(self.output_schema)
        elif not self.transcript.text.strip():
            raise ModelError(
                "The model's reply is empty. Try again, or use another model.", code="empty_reply"
            )

    @property
    def _shows_text(self) -> bool:
        """Whether to stream the text. An answer that must match a schema is shown only after it is validated."""
        return self.output_schema is None

    def _run_round(self, calls: Sequence[Call], round: int) -> None:
        if self.feed and self._shows_text:
            self.feed.settle(self.transcript.text)
        for call in calls:
            self._run_tool(call, round)

    def _run_tool(self, call: Call, round: int) -> None:
        def run() -> ToolAnswer:
            self.remarks.running = call, round
            return self.runner.run(call, round)

        if self.feed:
            self.feed.tool_call(call)
        answer = self.deadline.bound(run, grace_seconds=_TOOL_GRACE_SECONDS if self.feed else 0)
        self.remarks.running = None
        self.transcript.answer(call, answer, round)
        if self.feed:
            self.feed.tool_result(call, answer)

    def _next(self, tools: Sequence[ToolSpec], follows_tools: bool = False) -> Message:
        """The model's next message. It is asked once more after a call written as text, or silence after tools."""
        reply = self._ask(tools)
        if follows_tools and _is_final(reply) and not reply.text.strip():
            reply = self._ask_again(tools, reply, _ANSWER_NOW)
        start = self._written_call(reply.text)
        is_call_owed = start is not None and _is_final(reply)
        if is_call_owed and tools:
            self.remarks.warnings.append("The model wrote a tool call as text, so it was asked again.")
            reply = self._ask_again(tools, reply, _CALL_PROPERLY)
            # Without a proper call the text is dropped, since it might claim that the tool has run.
            start = self._written_call(reply.text) if reply.message.calls else 0
        if start is not None:
            reply = _with_text(reply, reply.text[:start])
        self._hear(reply)
        if is_call_owed and not reply.message.calls:
            raise ModelError(
                "The model wrote a tool call as text, which is never run. Turn on tool calling in its server, "
                "with the parser for this model, or use another model.",
                code="tool_call_as_text",
            )
        return reply.message

    def _ask_again(self, tools: Sequence[ToolSpec], unusable: ChatReply, request: str) -> ChatReply:
        """Ask the model to do better. Only the model sees this exchange, which is in no result and no turn."""
        said = Message("assistant", unusable.text.strip() or "(no reply)")
        self.transcript.messages += [said, Message("user", request)]
        if self.feed:
            self.feed.settle("")
        return self._ask(tools)

    def _written_call(self, text: str) -> int | None:
        """Where a call written as text starts, if any. JSON that the output schema asks for is no call."""
        start = WrittenCalls(list(self.runner.tools)).start_in(text) if self.runner.tools else None
        return None if start is None or (self.output_schema and self.output_schema.asks_for(text)) else start

    def _ask(self, tools: Sequence[ToolSpec]) -> ChatReply:
        """The reply, without its reasoning."""
        prompt = self.transcript.system_prompt
        request = ChatRequest(
            [*([Message("system", prompt)] if prompt else []), *self.remembered, *self.transcript.messages],
            tools,
            self.output_schema.json_schema if self.output_schema else None,
            deadline_seconds=self.deadline.seconds_left(),
            connect_timeout_seconds=self.connect_timeout_seconds,
        )
        reply = self._complete(request)
        if not isinstance(reply, ChatReply):
            raise PluginError(
                f"{type(self.model).__name__}.complete returned a {type(reply).__name__}. Mend the provider's "
                "plugin to return a ChatReply."
            )
        answer, thoughts = split_thoughts(reply.text)
        self.remarks.reasoning += filter(None, (reply.reasoning, thoughts))
        self.remarks.warnings += reply.warnings
        return _with_text(reply, answer)

    def _complete(self, request: ChatRequest) -> ChatReply:
        if self.feed is None or not self._shows_text or not isinstance(self.model, HttpModel):
            return self.deadline.bound(
                partial(self._counted, partial(complete, self.model, request)), acts=False
            )
        with self.feed.listening() as on_text:
            ask = partial(self.model.complete, request, on_text)
            return self.deadline.bound(partial(self._counted, ask), acts=False)

    def _counted(self, ask: Callable[[], ChatReply]) -> ChatReply:
        """Ask and count the tokens. This runs in the call's own thread, so a reply after the deadline counts too."""
        if isinstance(reply := ask(), ChatReply):
            self.transcript.count(reply.usage(str(getattr(self.model, "name", ""))))
        return reply

    def _hear(self, reply: ChatReply) -> None:
        self.transcript.hear(reply)
        if reply.finish_reason == "length":
            raise ModelError(
                "The reply was cut off before its end. Raise the preset's maxOutputTokens, or ask for less.",
                code="reply_cut_off",
            )
        if reply.finish_reason == "contentFilter":
            raise ModelError(
                "The model refused to answer, or a filter stopped it. See `text`.", code="refused"
            )

    def _enforce(self, schema: OutputSchema) -> None:
        parsed, problems = schema.conforming(self.transcript.text)
        if problems:
            self.transcript.ask(_REPAIR.format("\n".join(problems)))
            parsed, problems = schema.conforming(self._next(()).text)
        if problems:
            raise ModelError(
                f"The reply does not match outputSchema, even after one repair ({problems[0][:200]}). "
                "Loosen the schema, or use another model.",
                code="schema_mismatch",
                problems=problems,
            )
        self.transcript.parsed = parsed


def _is_final(reply: ChatReply) -> bool:
    return not reply.message.calls and reply.finish_reason in ("stop", "toolCalls")


def _with_text(reply: ChatReply, text: str) -> ChatReply:
    return reply if text == reply.text else replace(reply, message=replace(reply.message, text=text))
