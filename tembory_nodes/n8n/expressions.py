"""Evaluates n8n's `={{ … }}` expressions as far as they only access data, and refuses the rest by name.

Nothing here runs a template's code. Missing and false values follow JavaScript's rules, and undefined is None.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn, Protocol

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text, to_json_value
from tembory_nodes.n8n.shapes import Path, leaves
from tembory_nodes.plugins.node import Item, Piece

MAX_NESTING = 50
UNDEFINED: Any = object()
"""JavaScript's undefined, where it must be told from null."""
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\$]|\\.|\$(?!\{))*+`)
      | (?P<number>-?[0-9]{1,30}(?:\.[0-9]+)?)
      | (?P<name>(?:[^\W\d]|\$)[\w$]*)
      | (?P<symbol>\}\}|\?\.|\?\?|\|\||[-+*/%=!<>&]+|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_SELECTORS = ("first", "last", "all")
_VARIABLES: dict[str, "Expression"] = {
    "$json": lambda scope: scope.items[scope.index].get("json"),
    "$vars": lambda scope: scope.variables,
    "$now": lambda scope: scope.now.isoformat(timespec="milliseconds"),
}


class OtherNodes(Protocol):
    """The output of earlier nodes. Both methods raise InvalidInput when they have no answer."""

    def items(self, node: str) -> Sequence[Item]: ...

    def paired(self, node: str, item: Item) -> Item:
        """The item of that node from which this input item descends."""


@dataclass(frozen=True)
class Upstream:
    """Earlier nodes' items by node name. An input item's `origins` holds its ancestor's index in each."""

    outputs: Mapping[str, Sequence[Item]] = field(default_factory=dict)

    def items(self, node: str) -> Sequence[Item]:
        if node not in self.outputs:
            raise InvalidInput(
                f"No node named '{node}' ran before this one. Check the name and the connections.",
                code="expression_failed",
            )
        return self.outputs[node]

    def paired(self, node: str, item: Item) -> Item:
        items = self.items(node)
        index = item.get("origins", {}).get(node, 0 if len(items) == 1 and "origins" not in item else None)
        if not isinstance(index, int) or not 0 <= index < len(items):
            raise InvalidInput(
                f"This item descends from no item of '{node}'. Connect that node before this one. "
                "An engine of your own must say where an item came from, in its `origins`.",
                code="expression_failed",
            )
        return items[index]


@dataclass(frozen=True)
class Scope:
    items: Sequence[Item]
    """The node's input."""
    index: int = 0
    nodes: OtherNodes = field(default_factory=Upstream)
    variables: Mapping[str, Any] = field(default_factory=dict)
    execution_id: str | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    like_n8n: bool = False
    """Follow n8n in the three rules in which our own nodes differ, and give UNDEFINED for undefined."""
    timezone: str = "UTC"
    workflow: Mapping[str, Any] = field(default_factory=dict)
    """What `$workflow` gives: `id`, `name` and `active`."""
    from_ai: Mapping[str, Any] | None = None
    """In a tool, the model's arguments, which `$fromAI` gives."""


Expression = Callable[[Scope], Any]


class Template(NamedTuple):
    parts: tuple[str | Expression, ...]
    nodes: frozenset[str]
    """The other nodes that it reads."""


@dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self, scope: Scope) -> Any:
        return self.value


class _Member(NamedTuple):
    key: Expression
    optional: bool
    offset: int
    """Where it starts in the template. What lies between its chain's start and here names its owner."""


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("=")


def needs_javascript(source: str) -> bool:
    """Whether an expression does more than read data, and so needs the extra `javascript`."""
    try:
        parse(source)
    except InvalidInput:
        return True
    return False


def expressions_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    return (found for found in leaves(value, path) if is_expression(found[1]))


def texts_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    return (found for found in leaves(value, path) if isinstance(found[1], str))


def evaluate(value: Any, scope: Scope) -> Any:
    """A lone `{{ … }}` keeps its type, and with text around it gives text. Other values stay as they are.

    Raises InvalidInput, with the code `unsupported_expression` or `expression_failed`.
    """
    if not is_expression(value):
        return value
    parts = parse(value).parts
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0](scope)
    return "".join(piece.text for piece in pieces(value, scope))


def pieces(value: Any, scope: Scope) -> list[Piece]:
    if not is_expression(value):
        return [Piece(value, authored=True)] if isinstance(value, str) else []
    return [
        Piece(part, authored=True) if isinstance(part, str) else Piece(_text(part(scope)), False)
        for part in parse(value).parts
    ]


def identifier(value: str, scope: Scope) -> str:
    """Evaluate to text, or to "" if any expression in it gives nothing that could name someone."""
    texts = []
    for part in parse(value, lenient=True).parts if is_expression(value) else [value]:
        found = part if isinstance(part, str) else part(scope)
        if found is not part and not _names_someone(found):
            return ""
        texts.append(_text(found))
    return "".join(texts)


def resolve(value: Any, scope: Scope, identifiers: Collection[str] = (), path: str = "") -> Any:
    """Evaluate every expression in a parameter, once: what an expression gives is never looked into."""
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {key: resolve(child, scope, identifiers, f"{prefix}{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [resolve(child, scope, identifiers, f"{path}.{index}") for index, child in enumerate(value)]
    if not is_expression(value):
        return value
    try:
        return identifier(value, scope) if path in identifiers else evaluate(value, scope)
    except InvalidInput as error:
        raise InvalidInput(f"Parameter '{path}': {error}", code=error.code, parameter=path) from None


def _fall_back(first: Expression, rest: list[tuple[str, Expression]], scope: Scope) -> Any:
    """`first || a ?? b`, taken from left to right."""
    value = first(scope)
    for operator, alternative in rest:
        if value is None or (operator == "||" and _is_false(value)):
            value = alternative(scope)
    return value


def _select(node: str | None, selector: str, scope: Scope) -> Any:
    """The `item`, `first`, `last` or `all` of a node's output. With no node, of the input."""
    if selector == "item":
        item = scope.items[scope.index]
        return item if node is None else scope.nodes.paired(node, item)
    items = scope.items if node is None else scope.nodes.items(node)
    if selector == "all":
        return list(items)
    return items[0 if selector == "first" else -1] if items else None


def _access(source: str, start: int, target: Expression, members: list[_Member], scope: Scope) -> Any:
    value = target(scope)
    for member in members:
        if value is None and member.optional:
            return None
        if value is None:
            raise InvalidInput(
                f"`{source[start : member.offset].strip()}` is missing or null, so nothing can be read from it. "
                "Check the path, or write `?.` after it if it is optional.",
                code="expression_failed",
            )
        value = _member(value, _text(member.key(scope)))
    return value


def _member(value: Any, key: str) -> Any:
    """Looks at data only, never at a Python attribute."""
    if isinstance(value, Mapping):
        return value.get(key)
    if isinstance(value, list | tuple | str):
        if key == "length":
            return len(value)
        if key.isascii() and key.isdigit() and len(key) < 19 and int(key) < len(value):
            return value[int(key)]
    return None


def _is_false(value: Any) -> bool:
    """As in JavaScript, where an empty list or object is true and NaN is false."""
    return isinstance(value, str | int | float) and (not value or value != value)


def _names_someone(value: Any) -> bool:
    if value is None or isinstance(value, bool | Mapping | list):
        return False
    return _text(value).strip().lower() not in ("", "undefined", "null", "nan", "[object object]")


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return "" if value is None else as_text(to_json_value(value))


@lru_cache(maxsize=512)
def parse(source: str, *, lenient: bool = False) -> Template:
    """Parse a parameter that starts with `=`. With `lenient`, every `.` counts as `?.`.

    Raises InvalidInput, with the code `unsupported_expression`.
    """
    parts: list[str | Expression] = []
    nodes: set[str] = set()
    position = 1
    while (start := source.find("{{", position)) >= 0:
        parser = _Parser(source, start + 2, nodes, lenient)
        parts += [source[position:start], parser.expression()]
        position = parser.close()
    parts.append(source[position:])
    return Template(tuple(part for part in parts if part != ""), frozenset(nodes))


class _Parser:
    def __init__(self, source: str, position: int, nodes: set[str], lenient: bool) -> None:
        self.source, self.end, self.nodes, self.lenient = source, position, nodes, lenient
        self.kind = self.text = ""
        self.start = self.depth = 0
        self.advance()

    def advance(self) -> str:
        token = _TOKEN.match(self.source, self.end)
        if token is None or token.lastgroup is None:
            self.unexpected()
        passed, self.kind, self.text = self.text, token.lastgroup, token[token.lastgroup]
        self.start, self.end = token.span(self.kind)
        return passed

    def take(self, text: str) -> bool:
        return self.text == text and bool(self.advance())

    def expect(self, text: str) -> None:
        if not self.take(text):
            self.unexpected()

    def close(self) -> int:
        if self.text != "}}":
            self.unexpected()
        return self.end

    def unexpected(self) -> NoReturn:
        if self.kind == "end":
            _refuse("A `{{` with no closing `}}`")
        if self.text == "}}":
            _refuse("An empty or unfinished expression")
        _refuse("A string in this place" if self.kind == "string" else f"`{self.text[:60]}`")

    def expression(self) -> Expression:
        self.depth += 1
        if self.depth > MAX_NESTING:
            _refuse(f"Nesting more than {MAX_NESTING} deep")
        first, rest = self.chain(), []
        while self.text in ("||", "??"):
            rest.append((self.advance(), self.chain()))
        self.depth -= 1
        return partial(_fall_back, first, rest) if rest else first

    def chain(self) -> Expression:
        start, target, members = self.start, self.primary(), []
        while self.text in (".", "?.", "["):
            members.append(self.member())
            if self.text == "(":
                _refuse(f"The call `{self.source[members[-1].offset : self.start][:60]}()`")
        return partial(_access, self.source, start, target, members) if members else target

    def member(self) -> _Member:
        offset = self.start
        optional = self.take("?.")
        if (optional and self.text != "[") or (not optional and self.take(".")):
            if self.kind != "name":
                self.unexpected()
            return _Member(_Constant(self.advance()), optional or self.lenient, offset)
        self.expect("[")
        key = self.expression()
        self.expect("]")
        return _Member(key, optional or self.lenient, offset)

    def primary(self) -> Expression:
        if self.kind == "string":
            return _Constant(_unquote(self.advance()))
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
        if self.text in _VARIABLES:
            return _VARIABLES[self.advance()]
        if self.take("$execution"):
            if (field := self.fixed_member()) != "id":
                _refuse(f"`$execution.{field}`")
            return lambda scope: scope.execution_id
        if self.take("$input"):
            return partial(_select, None, self.selector())
        if self.take("$node"):
            self.nodes.add(node := self.fixed_member())
            return partial(_select, node, "item")
        self.expect("$")
        self.expect("(")
        self.nodes.add(node := _fixed(self.expression()))
        self.expect(")")
        return partial(_select, node, self.selector())

    def fixed_member(self) -> str:
        return _fixed(self.member().key)

    def selector(self) -> str:
        if self.text not in (".", "?.", "["):
            _refuse("`$input` or `$('Node')` without `.item`, `.first()`, `.last()` or `.all()`")
        if (selector := self.fixed_member()) in _SELECTORS:
            self.expect("(")
            self.expect(")")
        elif selector != "item":
            _refuse(f"`.{selector}` in place of `.item`, `.first()`, `.last()` or `.all()`")
        return selector


def _fixed(name: Expression) -> str:
    if not isinstance(name, _Constant) or not isinstance(name.value, str):
        _refuse("A computed name in this place")
    return name.value


def _unquote(literal: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        return _ESCAPES.get(found[3], found[3]) if found[3] else chr(int(found[1] or found[2], 16))

    text = _ESCAPE.sub(unescape, literal[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # Joins escaped pairs.


def _refuse(what: str) -> NoReturn:
    raise InvalidInput(
        f"{what} is not supported. An expression can only read data: $json, $input, $('Node'), $node, $vars, "
        "$execution.id and $now, with dots, brackets, ?., || and ??. Compute the rest in an earlier node.",
        code="unsupported_expression",
    )
