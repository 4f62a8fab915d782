"""Gives a parameter its value. Python evaluates what only reads data, and the sandbox evaluates the rest."""

from collections.abc import Collection, Mapping
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.expressions.data import Expression, MissingValue
from tembory_nodes.n8n.expressions.templates import Script, is_expression, parse
from tembory_nodes.n8n.expressions.wording import as_n8n_text, as_own_text
from tembory_nodes.n8n.javascript.sandbox import Wanted, check_expression, run_expression
from tembory_nodes.n8n.scope import UNDEFINED, Scope
from tembory_nodes.plugins.node import Piece


def check(source: str) -> frozenset[str]:
    """Refuse a syntax error or a missing extra before there is an item. Gives the nodes that are read."""
    template = parse(source)
    for script in template.scripts:
        check_expression(script.code)
    return template.nodes


def evaluate(value: Any, scope: Scope) -> Any:
    """A lone `{{ … }}` keeps its type, and with text around it gives text. Other values stay as they are.

    Raises InvalidInput, with the code `unsupported_expression`, `expression_failed` or `limit_exceeded`.
    """
    if not is_expression(value):
        return value
    parts = parse(value, like_n8n=scope.like_n8n).parts
    if len(parts) == 1 and not isinstance(parts[0], str):
        found = _value(parts[0], scope, "value")
        return None if found is UNDEFINED and not scope.like_n8n else found
    return "".join([part if isinstance(part, str) else _text(part, scope) for part in parts])


def pieces(value: Any, scope: Scope) -> list[Piece]:
    if not is_expression(value):
        return [Piece(value, authored=True)] if isinstance(value, str) else []
    return [
        Piece(part, authored=True) if isinstance(part, str) else Piece(_text(part, scope), authored=False)
        for part in parse(value, like_n8n=scope.like_n8n).parts
    ]


def identifier(value: str, scope: Scope) -> str:
    """Evaluate to text, or to "" if any expression in it gives a value that can't be an id, such as undefined."""
    texts = []
    for part in (
        parse(value, lenient=True, like_n8n=scope.like_n8n).parts if is_expression(value) else [value]
    ):
        found = part if isinstance(part, str) else _value(part, scope, "identifier")
        if found is not part and not _names_someone(found):
            return ""
        texts.append(as_own_text(found))
    return "".join(texts)


def resolve(value: Any, scope: Scope, identifiers: Collection[str] = (), path: str = "") -> Any:
    """Evaluate every expression in a parameter, once: what an expression gives is never looked into.

    As in JSON, a field that is undefined is left out, and in a list it is None.
    """
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        fields = {key: resolve(child, scope, identifiers, f"{prefix}{key}") for key, child in value.items()}
        return {key: child for key, child in fields.items() if child is not UNDEFINED}
    if isinstance(value, list):
        entries = [resolve(child, scope, identifiers, f"{path}.{index}") for index, child in enumerate(value)]
        return [None if entry is UNDEFINED else entry for entry in entries]
    if not is_expression(value):
        return value
    try:
        return identifier(value, scope) if path in identifiers else evaluate(value, scope)
    except InvalidInput as error:
        raise in_parameter(error, path) from None


def in_parameter(error: InvalidInput, path: str) -> InvalidInput:
    return type(error)(f"Parameter '{path}': {error}", code=error.code, **{**error.facts, "parameter": path})


def _value(part: Script | Expression, scope: Scope, wanted: Wanted) -> Any:
    if isinstance(part, Script):
        return run_expression(part.code, scope, wanted)
    try:
        return part(scope)
    except MissingValue as error:
        if scope.like_n8n:
            return UNDEFINED
        raise InvalidInput(str(error), code=error.code) from None


def _text(part: Script | Expression, scope: Scope) -> str:
    if scope.like_n8n:
        return as_n8n_text(_value(part, scope, "text"))
    return as_own_text(_value(part, scope, "value"))


def _names_someone(value: Any) -> bool:
    if isinstance(value, bool | Mapping | list):
        return False
    return as_own_text(value).strip().lower() not in ("", "undefined", "null", "nan", "[object object]")
