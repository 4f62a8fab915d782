"""The formats that are lists of messages, each valid for its provider as it is.

The stable head is a system message. The tail is a user message: it quotes old tool results, which must
not gain the system's authority, and several providers take a system message only at the start.
"""

import re
from abc import abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from tembory_nodes.contract.context import AgentContext
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.memory.formats import prose
from tembory_nodes.memory.formats.layout import Layout
from tembory_nodes.memory.shown import ShownTurn, with_call_ids
from tembory_nodes.providers import context_ids
from tembory_nodes.store.types import StoredTurn

Message = dict[str, Any]
Round = list[tuple[str, ToolCall]]

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]+")


def _name(call: ToolCall) -> str:
    return _NOT_IN_A_NAME.sub("_", call.name)[:64] or "tool"


def _arguments(call: ToolCall) -> dict[str, Any]:
    if isinstance(call.arguments, dict):
        return call.arguments
    return {} if call.arguments is None else {"input": call.arguments}


class MessageLayout(Layout):
    turn_overhead_chars = 260

    def say(self, role: str, text: str) -> Message:
        return {"role": role, "content": text}

    @abstractmethod
    def round(self, calls: Round) -> list[Message]:
        """The request for these calls, then their results."""

    def turn(self, shown: ShownTurn) -> list[Any]:
        # Providers refuse an empty message, and some a turn that no assistant message ends.
        said, reply = shown.input, shown.turn.output
        silence = "(this turn failed before a reply)" if shown.turn.status == "failed" else "(no reply)"
        messages = [self.say("user", said if said.strip() else "(no text)")]
        for calls in shown.rounds():
            messages += self.round(calls)
        messages.append(self.say("assistant", reply if reply.strip() else silence))
        return messages

    def assemble(self, context: AgentContext, turns: list[Any]) -> Any:
        head = prose.head(context)
        return [*([self.say("system", head)] if head else []), *turns, *self._tail(context)]

    def _tail(self, context: AgentContext) -> list[Message]:
        tail = prose.tail(context)
        return [self.say("user", tail)] if tail else []


class OpenAiLayout(MessageLayout):
    def render(self, shown: ShownTurn) -> tuple[list[Any], int]:
        """pydantic's encoder is four times as fast as Python's, and they differ only on numbers."""
        if not any(call.provider_fields for call in shown.turn.tools):  # All else here is text.
            elements = self.turn(shown)
            with suppress(PydanticSerializationError):  # A lone surrogate.
                return elements, len(to_json(elements).decode()) - 1
        return super().render(shown)

    def round(self, calls: Round) -> list[Message]:
        requests, results = [], []
        for call_id, call in calls:
            arguments = compact(_arguments(call))
            if "NaN" in arguments or "Infinity" in arguments:
                arguments = compact(sendable(_arguments(call)))
            function = {"name": _name(call), "arguments": arguments}
            requests.append({**call.provider_fields, "id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "content": prose.outcome_text(call)})
        return [{"role": "assistant", "content": None, "tool_calls": requests}, *results]


class AnthropicLayout(MessageLayout):
    def round(self, calls: Round) -> list[Message]:
        requests = [
            {"type": "tool_use", "id": call_id, "name": _name(call), "input": _arguments(call)}
            for call_id, call in calls
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call_id, "content": prose.outcome_text(call)}
            | ({} if call.error is None else {"is_error": True})
            for call_id, call in calls
        ]
        return [{"role": "assistant", "content": requests}, {"role": "user", "content": results}]

    def assemble(self, context: AgentContext, turns: list[Any]) -> Any:
        return {"system": prose.head(context), "messages": [*turns, *self._tail(context)]}


class LangChainLayout(MessageLayout):
    """Dicts that LangChain's `convert_to_messages` takes, and so any chat model's `invoke`."""

    def say(self, role: str, text: str) -> Message:
        return {"type": {"user": "human", "assistant": "ai"}.get(role, role), "content": text}

    def round(self, calls: Round) -> list[Message]:
        requests = [
            {"id": call_id, "name": _name(call), "args": _arguments(call), "type": "tool_call"}
            for call_id, call in calls
        ]
        results = [
            {"type": "tool", "tool_call_id": call_id, "content": prose.outcome_text(call)}
            | ({} if call.error is None else {"status": "error"})
            for call_id, call in calls
        ]
        return [{"type": "ai", "content": "", "tool_calls": requests}, *results]


class HistoryLayout(MessageLayout):
    """The chat node's history."""

    turn_overhead_chars = 620

    def say(self, role: str, text: str) -> Message:
        if role == "system":
            return {"role": role, "text": text}
        rest: Message = {"attachments": [], "attachmentsTexts": []} if role == "user" else {"toolCalls": []}
        return {"role": role, "text": text, **rest, "environment": "chat"}

    def round(self, calls: Round) -> list[Message]:
        requests, results = [], []
        for call_id, call in calls:
            context_id = context_ids.pack(call_id, call.provider_fields)
            requests.append(
                {"name": _name(call), "arguments": _arguments(call), "contextId": context_id, "id": call_id}
            )
            content = [{"type": "text", "text": prose.outcome_text(call)}]
            response = {"isError": call.error is not None, "content": content}
            results.append({"name": _name(call), "id": call_id, "response": response})
        answers = {"role": "tool", "toolResponses": results, "environment": "chat"}
        return [self.say("assistant", "") | {"toolCalls": requests}, answers]

    def turn(self, shown: ShownTurn) -> list[Any]:
        at = (shown.turn.at or datetime.now(UTC)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return [entry | {"dateTime": at} for entry in super().turn(shown)]


def history_entries(turn: Turn) -> list[Message]:
    """One turn in the shape of the chat node's history."""
    return HistoryLayout().turn(with_call_ids([StoredTurn(0, 0, turn)])[0])
