"""The reasoning in a history, which some models must get back, and others refuse."""

from copy import deepcopy

from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.fitting.formats import FORMATS, Format, current_turn_start
from tembory_nodes.messages.parts import blocks_of, without
from tembory_nodes.messages.types import Item

FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
"""The fields in which an assistant's message of Chat Completions may hold reasoning."""
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's stand-in, for a call that Gemini did not make.


def with_reasoning_content(items: list[Item]) -> list[Item]:
    """Give each assistant's message a `reasoning_content`. A space fills the gaps, since "" counts as missing."""
    return [
        item | {"reasoning_content": item.get("reasoning_content") or " "}
        if item["role"] == "assistant"
        else item
        for item in items
    ]


def with_signatures(items: list[Item], format: Format) -> list[Item]:
    """Sign the first call of each round in the current turn, which are the only calls that Gemini checks."""
    live = current_turn_start(items, format)
    return items[:live] + [_signed(item, format) if format.calls(item) else item for item in items[live:]]


def _signed(item: Item, format: Format) -> Item:
    item = deepcopy(item)
    first = format.calls(item)[0]
    if format is FORMATS["gemini"]:
        part = next(part for part in item["parts"] if any(value is first for value in part.values()))
        if not (part.get("thoughtSignature") or part.get("thought_signature")):
            part["thoughtSignature"] = _NO_SIGNATURE
    elif format is FORMATS["chat"] and not (first.get("extra_content") or at_path(item, "reasoning_details")):
        first["extra_content"] = {"google": {"thought_signature": _NO_SIGNATURE}}
    return item


def without_earlier_reasoning(items: list[Item], format: Format) -> list[Item]:
    """Drop the reasoning of earlier turns. The current turn's came from this very model, which may need it."""
    live = current_turn_start(items, format)
    earlier = items[:live]
    if format is FORMATS["responses"] and any(item.get("type") == "reasoning" for item in earlier):
        # An item's id is refused without the reasoning that led to it.
        earlier = [without(item, "id") if "role" in item or format.calls(item) else item for item in earlier]
    plain = (_plain(item) if format.role(item) == "assistant" else item for item in earlier)
    return [item for item in plain if item] + items[live:]


def _plain(item: Item) -> Item | None:
    if item.get("type") == "reasoning":
        return None
    item = without(item, *FIELDS)
    if calls := item.get("tool_calls"):
        item["tool_calls"] = [without(call, "extra_content") for call in calls]
    if parts := item.get("parts"):
        item["parts"] = [without(part, "thoughtSignature", "thought_signature") for part in parts]
    if thoughts := blocks_of(item.get("content"), "thinking", "redacted_thinking"):
        item["content"] = [block for block in item["content"] if block not in thoughts]
        return item if item["content"] or calls else None
    return item
