"""The agent's loop: ask the model, run its tools, and ask again until it has a whole answer."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from tembory_nodes.background.bridge import cancellation, pause, raise_if_cancelled, start
from tembory_nodes.chat.json_schemas import violations
from tembory_nodes.chat.tools.tool_list import ToolRunner
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.contract.errors import LimitExceeded, ModelError, PluginError
from tembory_nodes.messages.replies import ParsedReply, parse_reply, without_thoughts
from tembory_nodes.messages.types import ChatModel, ChatReply, ChatRequest, Message, ToolSpec

Result = TypeVar("Result")

_REPAIR = "Your answer does not match the JSON Schema:\n{}\nReply with the corrected JSON alone."


class Deadline:
    """The end of the time for one item. None leaves each call to its preset."""

    def __init__(self, seconds: float | None) -> None:
        self.ends = None if seconds is None else time.monotonic() + seconds

    def seconds_left(self) -> float | None:
        left = None if self.ends is None else self.ends - time.monotonic()
        if left is not None and left <= 0:
            raise _late()
        return left

    def cap(self, seconds: float) -> float:
        return min(seconds, self.seconds_left() or seconds)

    def bound(self, work: Callable[[], Result]) -> Result:
        """A tool can't be interrupted. Past the deadline or a cancellation it runs on, and tells the guard."""
        if (left := self.seconds_left()) is None and cancellation.get() is None:
            return work()
        raise_if_cancelled()
        running = start(work, outlive_exit=left is None)
        pause(left, until=running)
        if not running.done():
            raise _late()
        return running.result()


def _late() -> ModelError:
    return ModelError(
        "The chat did not finish before its deadline. Try again, or raise it.", code="deadline_exceeded"
    )


@dataclass(frozen=True)
class Loop:
    model: ChatModel
    transcript: Transcript
    runner: ToolRunner
    max_rounds: Callable[[], int]
    deadline: Deadline
    output_schema: dict[str, Any] | None = None
    connect_timeout_seconds: float | None = None
    remembered: Sequence[Message] = ()

    def run(self) -> None:
        """Leaves the answer in the transcript. Raises unless it is whole, and valid for the schema."""
        tools = [ready.spec for ready in self.runner.tools.values()]
        round = 0
        while calls := self._ask(tools).message.calls:
            if round >= self.max_rounds():
                raise LimitExceeded(
                    f"The model still asks for tools after {round} rounds (max_tool_rounds). "
                    "Make the task or the tools' errors clearer, or raise the limit.",
                    limit="max_tool_rounds",
                )
            for call in calls:
                answer = self.deadline.bound(partial(self.runner.run, call, round))
                self.transcript.answer(call, answer, round)
            round += 1
        if self.output_schema is not None:
            self._enforce(self.output_schema)
        elif not round and not without_thoughts(self.transcript.text).strip():
            raise ModelError(
                "The model's reply is empty. Try again, or use another model.", code="empty_reply"
            )

    def _ask(self, tools: Sequence[ToolSpec]) -> ChatReply:
        prompt = self.transcript.system_prompt
        request = ChatRequest(
            [*([Message("system", prompt)] if prompt else []), *self.remembered, *self.transcript.messages],
            tools,
            self.output_schema,
            deadline_seconds=self.deadline.seconds_left(),
            connect_timeout_seconds=self.connect_timeout_seconds,
        )
        reply = self.deadline.bound(partial(self.model.complete, request))
        if not isinstance(reply, ChatReply):
            raise PluginError(
                f"{type(self.model).__name__}.complete returned a {type(reply).__name__}. Mend the provider's "
                "plugin to return a ChatReply."
            )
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
        return reply

    def _enforce(self, schema: dict[str, Any]) -> None:
        parsed, problems = conforming(self.transcript.text, schema)
        if problems:
            self.transcript.ask(_REPAIR.format("\n".join(problems)))
            parsed, problems = conforming(self._ask(()).text, schema)
        if problems:
            raise ModelError(
                "The reply does not match outputSchema, even after one repair. Loosen the schema, or use "
                "another model.",
                code="schema_mismatch",
                problems=problems,
            )
        self.transcript.parsed = parsed


def conforming(text: str, schema: dict[str, Any]) -> tuple[ParsedReply, list[str]]:
    """The reply with only its valid JSON, and what is wrong if it has none."""
    parsed = parse_reply(text)
    checked = [(value, violations(value, schema)) for value in parsed.json or _scalar(text)]
    valid = [value for value, problems in checked if not problems]
    problems = [] if valid else checked[-1][1] if checked else ["$: the reply holds no valid JSON"]
    return replace(parsed, json=valid), problems


def _scalar(text: str) -> list[Any]:
    try:
        value = json.loads(without_thoughts(text), parse_constant=int)
    except (ValueError, RecursionError):
        return []
    return [] if isinstance(value, dict | list) else [value]
