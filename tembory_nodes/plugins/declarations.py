"""Checks what a plugin hands over as a node."""

from typing import Any

from pydantic import BaseModel

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.plugins.node import Node


def as_node(declared: Any) -> Node[Any]:
    """An instance of a well-formed node, or a PluginError that says what to mend."""
    kind = declared if isinstance(declared, type) else type(declared)
    if not issubclass(kind, Node):
        raise PluginError(f"{kind.__name__} is no node. Subclass tembory_nodes.Node.")
    if flaw := _flaw(kind):
        raise PluginError(f"The node {kind.__name__} must {flaw}.")
    node: Node[Any] = declared() if declared is kind else declared
    return node


def _flaw(kind: type[Node[Any]]) -> str | None:
    if not isinstance(name := getattr(kind, "name", None), str) or not name.strip():
        return "have a `name`"
    if "run" in kind.__abstractmethods__:
        return "define `run(self, step)`"
    for attribute in ("aliases", "credentials", "outlets", "identifiers"):
        names = getattr(kind, attribute)
        if not isinstance(names, tuple | list) or not all(isinstance(entry, str) for entry in names):
            return f"give `{attribute}` as a tuple of names"
    if not kind.outlets:
        return "have an outlet"
    return _parameters_flaw(kind.parameters)


def _parameters_flaw(parameters: Any) -> str | None:
    if isinstance(parameters, type) and issubclass(parameters, BaseModel):
        return None
    if not isinstance(parameters, dict):
        return "give `parameters` as a pydantic model or a JSON Schema"

    from jsonschema import Draft202012Validator, SchemaError  # Slow to import, and most nodes use a model.

    try:
        Draft202012Validator.check_schema(parameters)
    except SchemaError as error:
        return f"have a valid JSON Schema as `parameters` (at {error.json_path}: {error.message})"
    return None
