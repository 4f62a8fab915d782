"""JSON Schema's patterns and multiples as the standard means them. Importing this is slow.

jsonschema reads patterns with `re`, which lacks ECMAScript's `\\p{L}` and `(?<name>…)`, and it divides floats,
so that 19.99 is no multiple of 0.01.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from tembory_nodes.contract.errors import LimitExceeded

_PATTERN_SECONDS = 1
_CODE_POINT = regex.compile(r"\\u\{([0-9A-Fa-f]{1,6})\}|\\.")

_FORMATS_OF_SCHEMAS = FormatChecker(())
_FORMATS_OF_SCHEMAS.checks("regex", regex.error)(
    lambda text: not isinstance(text, str) or bool(_compiled(text))
)


def validator_of(schema: Mapping[str, Any], *, checks_formats: bool = False) -> Any:
    kind = _extended(validators.validator_for(schema, Draft202012Validator))
    # With its `$schema`, a reference to the root would switch back to the stock validator.
    own = {name: rule for name, rule in schema.items() if name != "$schema"}
    # An empty registry keeps a `$ref` from being fetched over the network.
    return kind(own, registry=Registry(), format_checker=kind.FORMAT_CHECKER if checks_formats else None)


def flaw_of(schema: Mapping[str, Any]) -> str | None:
    """Why the mapping is not a valid JSON Schema, or None if it is one."""
    kind = validators.validator_for(schema, Draft202012Validator)
    error = next(kind(kind.META_SCHEMA, format_checker=_FORMATS_OF_SCHEMAS).iter_errors(schema), None)
    return f"at {error.json_path}: {error.message}" if error else None


@cache
def _extended(kind: Any) -> Any:
    stock = kind.VALIDATORS["additionalProperties"]

    def others(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        patterns = schema.get("patternProperties")
        if patterns and isinstance(value, dict):
            matched = {name: True for name in value if any(_matches(one, name) for one in patterns)}
            schema = {"properties": matched | schema.get("properties", {})}
        return stock(validator, rule, value, schema)

    own = {"pattern": _pattern, "patternProperties": _pattern_properties, "multipleOf": _multiple_of}
    return validators.extend(kind, own | {"additionalProperties": others})  # type: ignore[no-untyped-call]


def _compiled(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(
        _CODE_POINT.sub(lambda found: f"\\U{found[1]:0>8}" if found[1] else found[0], pattern)
    )


def _matches(pattern: str, text: str) -> bool:
    try:
        return _compiled(pattern).search(text, timeout=_PATTERN_SECONDS) is not None
    except regex.error:  # Only an MCP server's schema can hold such a pattern, and that server checks it too.
        return True
    except TimeoutError:
        raise LimitExceeded(
            f"The schema's pattern {pattern[:100]!r} took over {_PATTERN_SECONDS} s on a value. Simplify it.",
            limit="pattern_seconds",
        ) from None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    for pattern, rule in rules.items() if isinstance(value, dict) else ():
        for name in (name for name in value if _matches(pattern, name)):
            yield from validator.descend(value[name], rule, path=name, schema_path=pattern)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Check `multipleOf` on the decimal numbers as they are written, and not on their floats."""
    if validator.is_type(value, "number") and step:
        is_finite = isinstance(value, int) or math.isfinite(value)
        if not is_finite or Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value!r} is not a multiple of {step}")
