"""Gathers a turn's content from the parameters, a frame, a history or the item itself."""

from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text, at_path, json_or, to_json_value
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from
from tembory_nodes.n8n.frames import read_frame
from tembory_nodes.nodes.memory.parameters import MemoryParameters
from tembory_nodes.plugins.node import Step

_INPUT_PATHS = (
    *("chatInput", "input", "message", "question", "prompt", "query", "text", "content", "Body"),
    *("message.text", "message.caption", "edited_message.text", "callback_query.data"),  # Telegram
    *("messages.0.text.body", "entry.0.changes.0.value.messages.0.text.body"),  # WhatsApp
    *("data.message.conversation", "data.message.extendedTextMessage.text", "payload.body", "text.message"),
    *("event.text", "entry.0.messaging.0.message.text", "events.0.message.text"),  # Slack, Messenger, LINE
)
_OUTPUT_FIELDS = ("output", "reply", "answer", "response")


def input_of(step: Step[MemoryParameters]) -> str:
    if step.parameters.given("input"):
        return _text(step.parameters.input)
    found = (at_path(place, path) for place in (step.json, step.json.get("body")) for path in _INPUT_PATHS)
    return next((text for text in found if isinstance(text, str) and text), "")


def turn_of(step: Step[MemoryParameters]) -> tuple[Turn, list[str]]:
    """The turn to write, and what its source could not tell. A parameter wins over any source."""
    given = step.parameters
    source, warnings = _source(step)
    in_item = next((step.json[name] for name in _OUTPUT_FIELDS if step.json.get(name) is not None), None)
    turn = Turn(
        input=input_of(step) if given.given("input") or not source.input else source.input,
        output=_text(given.output if given.given("output") else source.output or in_item),
        tools=source.tools if given.tools is None else given.tools,
        attachments=source.attachments,
        at=given.at,
        status=given.status,
        user=given.user_id or None,
        metadata={**source.metadata, **given.metadata},
    )
    return turn, warnings


def _source(step: Step[MemoryParameters]) -> tuple[Turn, list[str]]:
    given = step.parameters
    if given.given("frame"):
        index = step.index if given.item_index is None else given.item_index
        frame = read_frame(given.frame, index, agent=given.agent, run=given.run)
        return Turn(input=frame.input or "", output=frame.output or "", tools=frame.calls), frame.warnings
    if given.messages is not None:
        return _last_turn(given.messages)
    if given.history_variable:
        # The earlier turns of a history are those that a read put there.
        return _last_turn(_history(step.json, given.history_variable))[0], []
    return Turn(), []


def _last_turn(messages: list[Any]) -> tuple[Turn, list[str]]:
    *earlier, last = turns_from(read_messages(messages)) or [Turn()]
    warnings = [f"The messages hold {len(earlier) + 1} turns. Only the last was stored."] if earlier else []
    return last, warnings


def _history(item: dict[str, Any], variable: str) -> list[Any]:
    history = at_path(item, variable)
    if isinstance(history, str):
        history = json_or(None, history)
    if not isinstance(history, list):
        raise InvalidInput(
            f"Parameter 'historyVariable': the item has no list of history entries in '{variable}'. "
            "Name the field that holds one, such as ai.history.",
            code="invalid_history",
        )
    return history


def _text(value: Any) -> str:
    return "" if value is None else as_text(to_json_value(value))
