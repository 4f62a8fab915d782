"""Applies a family's rules, in the order in which they depend on each other."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.messages.fitting import reasoning
from tembory_nodes.messages.fitting.cache_marks import (
    with_last_reply_marked,
    with_prompt_marked,
    without_surplus_marks,
)
from tembory_nodes.messages.fitting.families import Rules
from tembory_nodes.messages.fitting.formats import FORMATS, current_turn_start
from tembory_nodes.messages.fitting.ids import with_valid_ids
from tembory_nodes.messages.fitting.roles import alternating, with_calls_as_text, with_one_system
from tembory_nodes.messages.parts import MALFORMED
from tembory_nodes.messages.types import Item


def fit_to(rules: Rules, items: list[Item], name: str, request: Mapping[str, Any]) -> list[Item]:
    try:
        return _fitted(rules, items, name, request)
    except MALFORMED:  # A client's history that can't be read is for the provider to judge.
        return items


def _fitted(rules: Rules, items: list[Item], name: str, request: Mapping[str, Any]) -> list[Item]:
    format = FORMATS[name]
    if rules.needs_tools and not request.get("tools"):
        items = list(with_calls_as_text(items, format))
    elif rules.reasoning == "needed" and name != "chat":  # No other format has a place for it.
        live = current_turn_start(items, format)
        items = [*with_calls_as_text(items[:live], format), *items[live:]]
    if rules.reasoning == "refused" and name == "chat":
        items = reasoning.without_earlier_reasoning(items, format)
    if name != "gemini":  # Gemini matches results to calls by their order.
        items = with_valid_ids(items, format, rules)
    if has_marks := rules.cache_marks and name != "responses":
        items = with_prompt_marked(without_surplus_marks(items, format, request), format, request)
    items = with_one_system(items, format, rules)
    if rules.alternates:
        items = alternating(items, format, rules)
    if rules.reasoning == "needed" and name == "chat" and any(map(format.calls, items)):
        items = reasoning.with_reasoning_content(items)
    if rules.reasoning == "signed":
        items = reasoning.with_signatures(items, format)
    return with_last_reply_marked(items, format, request) if has_marks else items
