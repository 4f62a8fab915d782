"""Copies of a value that an expression or the model has given."""

from typing import Any

from tembory_nodes.n8n.expressions import UNDEFINED


def defined(value: Any) -> Any:
    """As in JSON: an undefined field is left out, and in a list it is null."""
    if isinstance(value, dict):
        return {key: defined(child) for key, child in value.items() if child is not UNDEFINED}
    if isinstance(value, list):
        return list(map(defined, value))
    return None if value is UNDEFINED else value
