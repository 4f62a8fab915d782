"""The reasoning that memory has stored with a turn's calls, which a context leaves out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tembory_nodes.contract.context import Context
from tembory_nodes.messages.types import Message
from tembory_nodes.store.protocol import Store


def with_reasoning(
    messages: list[Message], context: Context[Any], store: Store, conversation: str
) -> list[Message]:
    """Put the stored reasoning items back before the calls that they led to. A cut turn gets none."""
    if not any(message.calls for message in messages):
        return messages
    diagnostics = context.diagnostics
    whole = {int(turn.removeprefix("t")) for turn in set(diagnostics["turns"]) - set(diagnostics["partial"])}
    reasoning = dict(_stored_reasoning(store, conversation, whole))
    return [
        replace(message, opaque=reasoning.pop(tuple(call.id for call in message.calls), {}))
        for message in messages
    ]


def _stored_reasoning(
    store: Store, conversation: str, revisions: set[int]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    if not revisions:
        return
    for stored in store.turns(conversation, min(revisions) - 1, max(revisions) - min(revisions) + 1):
        for call in stored.turn.tools if stored.revision in revisions else ():
            if items := call.metadata.get("opaque", {}).get("responses"):
                call_ids = tuple(item.get("call_id") for item in items if item.get("type") == "function_call")
                yield call_ids, {"responses": items}
