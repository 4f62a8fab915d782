"""Records what users and tools said, if the host asks for it. It is redacted, cleared of keys and cut first."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tembory_nodes.contract.cutting import cut_to_bytes
from tembory_nodes.contract.secrets import hide_keys, hide_known_secrets
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import compact, sendable, to_json_value
from tembory_nodes.messages.types import Message
from tembory_nodes.plugins.registry import registry
from tembory_nodes.telemetry.spans import Work, ignoring_errors

_MOST_BYTES = 16_384
_LAST_MESSAGES = 20
_SHORTEST_KEY = 8  # A local server's dummy key, such as "null", is no secret.
_keys: deque[str] = deque(maxlen=256)


def keep_out(keys: Iterable[str]) -> None:
    """Remember a provider's API keys, to hide them in spans. They may have any shape, so no pattern would find them."""
    if _is_asked_for():
        _keys.extend([key for key in keys if len(key) >= _SHORTEST_KEY and key not in tuple(_keys)])


def capture_value(work: Work, field: str, tool: str, value: Any) -> None:
    """`field` is `arguments` or `result`."""

    def read() -> Any:
        kept = _redacted(tools=[ToolCall.trusted({"name": tool, field: to_json_value(value)})]).tools
        return getattr(kept[0], field) if kept else None

    _capture(work, f"gen_ai.tool.call.{field}", read)


def capture_input(work: Work, messages: Callable[[], Sequence[Message]]) -> None:
    _capture(work, "gen_ai.input.messages", lambda: list(map(_shown, messages()[-_LAST_MESSAGES:])))


def capture_output(work: Work, message: Message, finish_reason: str) -> None:
    _capture(work, "gen_ai.output.messages", lambda: [_shown(message) | {"finish_reason": finish_reason}])


def _is_asked_for() -> bool:
    asked = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
    return asked in ("true", "span_only", "span_and_event")


def _capture(work: Work, attribute: str, read: Callable[[], Any]) -> None:
    if _is_asked_for() and work.span.is_recording():
        with ignoring_errors():  # What could not be redacted is left out.
            value = sendable(hide_keys(hide_known_secrets(read(), tuple(_keys), "***"), in_any_query=True))
            work.attributes[attribute] = compact(cut_to_bytes(value, _MOST_BYTES))


def _redacted(**fields: Any) -> Turn:
    return registry().redact(Turn.trusted(fields))


def _shown(message: Message) -> dict[str, Any]:
    """The message in the shape of the GenAI conventions. Each part is redacted in the field that would store it."""
    if message.role == "tool":
        kept = _redacted(tools=[ToolCall.trusted({"name": "tool", "result": message.text or message.data})])
        results = [
            {"type": "tool_call_response", "id": message.call_id, "response": one.result}
            for one in kept.tools
        ]
        return {"role": "tool", "parts": results}
    field = "output" if message.role == "assistant" else "input"
    calls = [
        ToolCall.trusted({"id": one.id, "name": one.name, "arguments": one.arguments})
        for one in message.calls
    ]
    kept = _redacted(**{field: message.text}, tools=calls)
    texts = [{"type": "text", "content": text}] if (text := getattr(kept, field)) else []
    asked = [
        {"type": "tool_call", "id": one.id, "name": one.name, "arguments": one.arguments}
        for one in kept.tools
    ]
    return {"role": message.role, "parts": [*texts, *asked]}
