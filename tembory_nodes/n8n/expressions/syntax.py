"""Parses a template into text and expression trees, and refuses by name whatever is not data access."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from tembory_nodes.contract.errors import InvalidInput

MAX_NESTING = 50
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


class Constant(NamedTuple):
    value: Any


class Variable(NamedTuple):
    """`json`, `vars`, `execution_id` or `now`."""

    name: str


class Items(NamedTuple):
    """The `item`, `first`, `last` or `all` of a node's output. With no node, of the input."""

    node: str | None
    selector: str


class Member(NamedTuple):
    key: "Tree"
    optional: bool
    offset: int
    """Where it starts in the template. What lies between its chain's start and here names its owner."""


class Access(NamedTuple):
    target: "Tree"
    members: tuple[Member, ...]
    offset: int


class Fallback(NamedTuple):
    """`first || a ?? b`, taken from left to right."""

    first: "Tree"
    rest: tuple[tuple[str, "Tree"], ...]


Tree = Constant | Variable | Items | Access | Fallback


class Template(NamedTuple):
    parts: tuple[str | Tree, ...]
    nodes: frozenset[str]
    """The other nodes that it reads."""


@lru_cache(maxsize=512)
def parse(source: str) -> Template:
    """Parse a parameter that starts with `=`. Raises InvalidInput, with the code `unsupported_expression`."""
    parts: list[str | Tree] = []
    nodes: set[str] = set()
    position = 1
    while (start := source.find("{{", position)) >= 0:
        parser = _Parser(source, start + 2, nodes)
        parts += [source[position:start], parser.expression()]
        position = parser.close()
    parts.append(source[position:])
    return Template(tuple(part for part in parts if part != ""), frozenset(nodes))


class _Parser:
    def __init__(self, source: str, position: int, nodes: set[str]) -> None:
        self.source, self.end, self.nodes = source, position, nodes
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

    def expression(self) -> Tree:
        self.depth += 1
        if self.depth > MAX_NESTING:
            _refuse(f"Nesting more than {MAX_NESTING} deep")
        first, rest = self.chain(), []
        while self.text in ("||", "??"):
            rest.append((self.advance(), self.chain()))
        self.depth -= 1
        return Fallback(first, tuple(rest)) if rest else first

    def chain(self) -> Tree:
        start, target, members = self.start, self.primary(), []
        while self.text in (".", "?.", "["):
            members.append(self.member())
            if self.text == "(":
                _refuse(f"The call `{self.source[members[-1].offset : self.start][:60]}()`")
        return Access(target, tuple(members), start) if members else target

    def member(self) -> Member:
        offset = self.start
        optional = self.take("?.")
        if (optional and self.text != "[") or (not optional and self.take(".")):
            if self.kind != "name":
                self.unexpected()
            return Member(Constant(self.advance()), optional, offset)
        self.expect("[")
        key = self.expression()
        self.expect("]")
        return Member(key, optional, offset)

    def primary(self) -> Tree:
        if self.kind == "string":
            return Constant(_unquote(self.advance()))
        if self.kind == "number":
            return Constant(float(self.advance()) if "." in self.text else int(self.advance()))
        if self.text in _CONSTANTS:
            return Constant(_CONSTANTS[self.advance()])
        if self.take("("):
            inner = self.expression()
            self.expect(")")
            return inner
        return self.variable()

    def variable(self) -> Tree:
        if self.text in ("$json", "$vars", "$now"):
            return Variable(self.advance()[1:])
        if self.take("$execution"):
            if (field := self.fixed_member()) != "id":
                _refuse(f"`$execution.{field}`")
            return Variable("execution_id")
        if self.take("$input"):
            return Items(None, self.selector())
        if self.take("$node"):
            self.nodes.add(node := self.fixed_member())
            return Items(node, "item")
        self.expect("$")
        self.expect("(")
        self.nodes.add(node := _fixed(self.expression()))
        self.expect(")")
        return Items(node, self.selector())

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


def _fixed(tree: Tree) -> str:
    if not isinstance(tree, Constant) or not isinstance(tree.value, str):
        _refuse("A computed name in this place")
    return tree.value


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
