"""Checks values against JSON Schemas that users and MCP servers supply."""

from itertools import islice
from typing import Any

from tembory_nodes.contract.errors import InvalidInput


def check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError, validators  # Slow to import.

    kind = validators.validator_for(schema, Draft202012Validator)
    if schema and schema.keys().isdisjoint(kind.VALIDATORS):  # It would let every value pass.
        raise InvalidInput(
            'expected a JSON Schema such as {"type": "object", "properties": …}, not an example'
        )
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"expected a JSON Schema, but at {error.json_path}: {error.message}") from None


def violations(value: Any, schema: dict[str, Any]) -> list[str]:
    """The first few ways in which the value breaks the schema, each with its place."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = validators.validator_for(schema, Draft202012Validator)
    # An empty registry keeps a `$ref` from being fetched over the network.
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    try:
        return [
            f"{error.json_path}: {_short(error.message)}" for error in islice(validator.iter_errors(value), 8)
        ]
    except (Unresolvable, RecursionError):
        raise InvalidInput("The schema has a $ref that leads nowhere. Put its target under $defs.") from None


def _short(message: str) -> str:
    """jsonschema quotes the whole value first, and says what is wrong last."""
    return message if len(message) <= 240 else f"{message[:80]} … {message[-160:]}"
