"""Checks values against JSON Schemas that users and MCP servers supply."""

from itertools import islice
from typing import Any

from tembory_nodes.contract.errors import InvalidInput


def check_schema(schema: dict[str, Any]) -> None:
    from tembory_nodes.contract.schema_rules import flaw_of, validator_of

    if schema and schema.keys().isdisjoint(validator_of(schema).VALIDATORS):  # It would let every value pass.
        raise InvalidInput(
            'expected a JSON Schema such as {"type": "object", "properties": …}, not an example'
        )
    if flaw := flaw_of(schema):
        raise InvalidInput(f"expected a JSON Schema, but {flaw}")


def violations(value: Any, schema: dict[str, Any]) -> list[str]:
    """The first few ways in which the value breaks the schema, each with its place."""
    from referencing.exceptions import Unresolvable

    from tembory_nodes.contract.schema_rules import validator_of

    validator = validator_of(schema, checks_formats=True)
    try:
        return [
            f"{error.json_path}: {_short(error.message)}" for error in islice(validator.iter_errors(value), 8)
        ]
    except (Unresolvable, RecursionError):
        raise InvalidInput("The schema has a $ref that leads nowhere. Put its target under $defs.") from None


def _short(message: str) -> str:
    """jsonschema quotes the whole value first, and says what is wrong last."""
    return message if len(message) <= 240 else f"{message[:80]} … {message[-160:]}"
