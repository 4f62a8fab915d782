"""Puts stored reasoning back before the calls that it led to, for the models that want it."""

from dataclasses import replace
from typing import Any

from tembory_nodes.contract.context import Context
from tembory_nodes.contract.values import compact
from tembory_nodes.memory.shown import spare_call_id
from tembory_nodes.messages.fitting.families import rules_for
from tembory_nodes.messages.types import Message
from tembory_nodes.store import Store

_MOST_CHARS = 100_000
"""The most reasoning that is put back, newest first. It is outside the budget, which is the same for all models."""


def wants_reasoning(format: str, model: str, provider: str) -> bool:
    """Anthropic's models get none: their thinking is signed together with the history, which memory changes."""
    return format == "responses" or (format == "chat" and rules_for(model, provider).reasoning == "needed")


def with_reasoning(
    messages: list[Message], context: Context[Any], store: Store, conversation: str, format: str
) -> list[Message]:
    """The context's messages with their stored reasoning. A turn that the context has cut short gets none."""
    uncut = set(context.diagnostics["turns"]) - set(context.diagnostics["partial"])
    whole = {int(turn.removeprefix("t")) for turn in uncut}
    if not whole or not any(message.calls for message in messages):
        return messages
    kept: dict[str, Any] = {}
    for stored in store.turns(conversation, min(whole) - 1, max(whole) - min(whole) + 1):
        for index, call in enumerate(stored.turn.tools if stored.revision in whole else ()):
            reasoning = call.metadata.get("opaque", {}).get(format)
            # If calls share an id, the context leaves it to the first and gives the others a spare one.
            kept.setdefault(call.id or "", reasoning)
            kept[spare_call_id(stored.revision, index)] = reasoning
    room, restored = _MOST_CHARS, list(messages)
    for place, message in reversed(list(enumerate(messages))):
        if message.calls and (reasoning := kept.get(message.calls[0].id)):
            if (room := room - len(compact(reasoning))) < 0:
                break
            restored[place] = replace(message, opaque={format: reasoning})
    return restored
