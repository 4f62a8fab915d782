"""The one step that fits a history to a model, for the chat node, the proxy and the adapters.

It works on a format's own items, so whatever it has no rule for passes through as it is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tembory_nodes.messages.fitting.families import rules_for
from tembory_nodes.messages.fitting.ids import USUAL_ID, free_id, new_call_id
from tembory_nodes.messages.fitting.steps import fit_to
from tembory_nodes.messages.types import Item

__all__ = ["USUAL_ID", "fit", "free_id", "new_call_id"]


def fit(
    items: Sequence[Item],
    format: str,
    model: str,
    provider: str = "",
    request: Mapping[str, Any] | None = None,
) -> list[Item]:
    """`format` is chat, responses, anthropic, gemini, langchain or pydantic-ai, and `request` the rest of the body.

    The system prompt goes in and comes out as items with the role `system`. No item is changed in place.
    """
    rules, request = rules_for(model, provider, format), request or {}
    if (
        request.get("instructions") and rules.system == "first"
    ):  # `instructions` is already the one system message.
        rules = replace(rules, system="none")
    return fit_to(rules, list(items), format, request)
