"""Evaluates the expressions that only read data, in Python. Nothing here runs a template's code."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.expressions.wording import as_javascript_text, as_own_text, now_as_text
from tembory_nodes.n8n.javascript.syntax import unquote
from tembory_nodes.n8n.scope import UNDEFINED, Scope

Expression = Callable[[Scope], Any]

_MAX_NESTING = 50
_TOKEN = re.compile(
    r"""(?>\s|/\*.*?\*/)*+(?:
        (?P<string>"(?>[^"\\]|\\.)*+"|'(?>[^'\\]|\\.)*+'|`(?>[^`\\$]|\\.|\$(?!\{))*+`)
      | (?P<number>-?[0-9]{1,30}(?:\.[0-9]+)?)
      | (?P<name>(?:[^\W\d]|\$)[\w$]*)
      | (?P<symbol>\}\}|/\*.*|\?\.|\?\?|\|\||[-+*/%=!<>&]+|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": UNDEFINED}
_SELECTORS = ("first", "last", "all")
_FROM_AI = ("$fromAI", "$fromAi", "$fromai")
_VARIABLES: dict[str, Expression] = {
    "$json": lambda scope: scope.select(None, "item").get("json"),
    "$vars": lambda scope: scope.variables,
    "$now": now_as_text,
}


class DataExpression(NamedTuple):
    expression: Expression
    nodes: set[str]
    """The other nodes that it reads."""
    end: int
    """The position after its `}}`."""


class MissingValue(InvalidInput):
    """Something was read from null or undefined, which is a TypeError in JavaScript."""


class _NotData(Exception):
    pass


@dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self, scope: Scope) -> Any:
        return self.value


class _Member(NamedTuple):
    key: Expression
    optional: bool
    offset: int
    """The member's position in the template. An error quotes the chain up to here as the missing value."""


def read(source: str, start: int, *, lenient: bool) -> DataExpression | None:
    """Parse from `start` to the closing `}}`, or give None if that takes JavaScript.

    With `lenient`, every `.` counts as `?.`.
    """
    try:
        parser = _Parser(source, start, lenient)
        expression = parser.expression()
    except _NotData:
        return None
    return DataExpression(expression, parser.nodes, parser.end) if parser.text == "}}" else None


def _is_nothing(value: Any) -> bool:
    return value is None or value is UNDEFINED


def _fall_back(first: Expression, rest: list[tuple[str, Expression]], scope: Scope) -> Any:
    """`first || a ?? b`, taken from left to right."""
    value = first(scope)
    for operator, alternative in rest:
        if _is_nothing(value) or (operator == "||" and _is_false(value)):
            value = alternative(scope)
    return value


def _from_ai(key: str, default: Expression, scope: Scope) -> Any:
    value = scope.model_arguments().get(key)
    return default(scope) if value is None else value


def _access(source: str, start: int, target: Expression, members: list[_Member], scope: Scope) -> Any:
    value = target(scope)
    for member in members:
        if value is None or value is UNDEFINED:
            if member.optional:
                return UNDEFINED
            raise MissingValue(
                f"`{source[start : member.offset].strip()}` is missing or null, so nothing can be read from it. "
                "Check the path, or write `?.` after it if it is optional.",
                code="expression_failed",
            )
        key = member.key(scope)
        if not isinstance(key, str):
            key = as_javascript_text(key) if scope.like_n8n else as_own_text(key)
        if scope.like_n8n and isinstance(value, str) and not value.isascii():
            value = _code_units(value)
        value = _member(value, key)
    return value


def _code_units(text: str) -> list[str]:
    """The text's UTF-16 code units, by which JavaScript indexes it. An emoji is two of them."""
    return [chr(unit) for unit in memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]]


def _member(value: Any, key: str) -> Any:
    """Looks at data only, never at a Python attribute."""
    if isinstance(value, Mapping):
        return value.get(key, UNDEFINED)
    if isinstance(value, list | tuple | str):
        if key == "length":
            return len(value)
        if key.isascii() and key.isdigit() and len(key) < 19 and int(key) < len(value):
            return value[int(key)]
    return UNDEFINED


def _is_false(value: Any) -> bool:
    """Whether the value is falsy in JavaScript, where an empty list or object is true and NaN is false."""
    return isinstance(value, str | int | float) and (not value or value != value)


class _Parser:
    def __init__(self, source: str, position: int, lenient: bool) -> None:
        self.source, self.end, self.lenient = source, position, lenient
        self.nodes: set[str] = set()
        self.kind = self.text = ""
        self.start = self.depth = 0
        self.last_now = -1
        self.advance()

    def advance(self) -> str:
        token = _TOKEN.match(self.source, self.end)
        if token is None or token.lastgroup is None:
            raise _NotData
        passed, self.kind, self.text = self.text, token.lastgroup, token[token.lastgroup]
        self.start, self.end = token.span(self.kind)
        return passed

    def take(self, text: str) -> bool:
        return self.text == text and bool(self.advance())

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise _NotData

    def expression(self) -> Expression:
        self.depth += 1
        if self.depth > _MAX_NESTING:
            raise _NotData
        first, rest = self.chain(), []
        while self.text in ("||", "??"):
            rest.append((self.advance(), self.chain()))
        self.depth -= 1
        return partial(_fall_back, first, rest) if rest else first

    def chain(self) -> Expression:
        start, target, members = self.start, self.primary(), []
        may_be_now = self.last_now >= start
        while self.text in (".", "?.", "["):
            members.append(self.member())
        if members and may_be_now:  # `$now` is a Luxon object, whose members need JavaScript.
            raise _NotData
        return partial(_access, self.source, start, target, members) if members else target

    def member(self) -> _Member:
        offset = self.start
        optional = self.take("?.")
        if (optional and self.text != "[") or (not optional and self.take(".")):
            if self.kind != "name":
                raise _NotData
            return _Member(_Constant(self.advance()), optional or self.lenient, offset)
        self.expect("[")
        key = self.expression()
        self.expect("]")
        return _Member(key, optional or self.lenient, offset)

    def primary(self) -> Expression:
        if self.kind == "string":
            return _Constant(unquote(self.advance()))
        if self.kind == "number":
            return _Constant(float(self.advance()) if "." in self.text else int(self.advance()))
        if self.text in _CONSTANTS:
            return _Constant(_CONSTANTS[self.advance()])
        if self.take("("):
            inner = self.expression()
            self.expect(")")
            return inner
        return self.variable()

    def variable(self) -> Expression:
        if self.text == "$now":
            self.last_now = self.start
        if self.text in _VARIABLES:
            return _VARIABLES[self.advance()]
        if self.text in _FROM_AI:
            return self.from_ai()
        if self.take("$execution"):
            if self.fixed_member() != "id":
                raise _NotData
            return lambda scope: scope.execution_id
        node = None
        if self.take("$node"):
            self.nodes.add(node := self.fixed_member())
            return lambda scope: scope.select(node, "beside")
        if not self.take("$input"):
            self.expect("$")
            self.expect("(")
            self.nodes.add(node := _fixed(self.expression()))
            self.expect(")")
        selector = self.selector()
        return lambda scope: scope.select(node, selector)

    def from_ai(self) -> Expression:
        """`$fromAI(key, description, type, default)`"""
        self.advance()
        self.expect("(")
        arguments = [self.expression()]
        while self.take(",") and self.text != ")":
            arguments.append(self.expression())
        self.expect(")")
        default = arguments[3] if len(arguments) > 3 else _Constant(UNDEFINED)
        return partial(_from_ai, _fixed(arguments[0]), default)

    def fixed_member(self) -> str:
        return _fixed(self.member().key)

    def selector(self) -> str:
        if (selector := self.fixed_member()) in _SELECTORS:
            self.expect("(")
            self.expect(")")
        elif selector != "item":
            raise _NotData
        return selector


def _fixed(name: Expression) -> str:
    if not isinstance(name, _Constant) or not isinstance(name.value, str):
        raise _NotData
    return name.value
