"""Cuts a parameter that starts with `=` into its text and its expressions. Nothing here loads V8."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.expressions.data import Expression, read
from tembory_nodes.n8n.javascript.syntax import node_names
from tembory_nodes.n8n.shapes import Path, leaves

IN_BRACES = re.compile(r"\{\{(?:(?!\{\{).)*?\}\}", re.DOTALL)
"""Matches a `{{ … }}`, for blanking it out. Unlike `split`, it ignores escapes and needs no leading `=`."""
_OPENING = re.compile(r"(?<!\\)(\\*+)\{\{")
_CLOSING = re.compile(r"(?<!\\)(\\*+)\}\}")


class Script(NamedTuple):
    """An expression that needs JavaScript."""

    code: str


class Template(NamedTuple):
    parts: tuple[str | Script | Expression, ...]
    nodes: frozenset[str]
    """The other nodes that it reads."""

    @property
    def scripts(self) -> list[Script]:
        return [part for part in self.parts if isinstance(part, Script)]


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("=")


def expressions_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    return (found for found in leaves(value, path) if is_expression(found[1]))


def texts_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    return (found for found in leaves(value, path) if isinstance(found[1], str))


def needs_javascript(source: str) -> bool:
    """Whether an expression of n8n does more than read data, and so needs the extra `javascript`."""
    return is_expression(source) and bool(parse(source, like_n8n=True).scripts)


def nodes_read_by(source: str) -> set[str]:
    """The names in `$('X')`, `$node['X']` and `$items('X')`."""
    return set(parse(source, like_n8n=True).nodes) if is_expression(source) else set()


def split(source: str) -> list[tuple[str, bool]]:
    """A parameter's text and code as n8n cuts them, with True for code. The first `}}` ends the code."""
    if not is_expression(source):
        return [(source, False)] if source else []
    parts, position = [], 1
    while opening := _unescaped(_OPENING, source, position):
        closing = _unescaped(_CLOSING, source, opening.end())
        code = source[opening.end() : closing.end(1) if closing else None]
        parts += [(_text(source[position : opening.end(1)]), False), (code.replace("\\}}", "}}"), True)]
        position = closing.end() if closing else len(source)
    parts.append((source[position:], False))
    return [(text, is_code) for text, is_code in parts if text or is_code]


def _text(written: str) -> str:
    """n8n halves double backslashes in the text before an expression, but not after the last one."""
    return written.replace("\\\\", "\\")


def _unescaped(braces: re.Pattern[str], source: str, position: int) -> re.Match[str] | None:
    return next((found for found in braces.finditer(source, position) if len(found[1]) % 2 == 0), None)


@lru_cache(maxsize=512)
def parse(source: str, *, lenient: bool = False, like_n8n: bool = False) -> Template:
    """With `lenient`, every `.` in an expression that only reads data counts as `?.`.

    Without `like_n8n` it raises InvalidInput, with the code `unsupported_expression`.
    """
    found = list(_parts_as_in_n8n(source) if like_n8n else _own_parts(source, lenient))
    nodes = frozenset(node for _, names in found for node in names)
    return Template(tuple(part for part, _ in found if part != ""), nodes)


_Parts = Iterator[tuple[str | Script | Expression, set[str]]]


def _parts_as_in_n8n(source: str) -> _Parts:
    for text, is_code in split(source):
        if not is_code:
            yield text, set()
        elif (parsed := read(text + " }}", 0, lenient=False)) and parsed.end > len(text):
            yield parsed.expression, parsed.nodes
        else:
            yield Script(text), node_names(text)


def _own_parts(source: str, lenient: bool) -> _Parts:
    position = 1
    while (start := source.find("{{", position)) >= 0:
        yield source[position:start], set()
        if parsed := read(source, start + 2, lenient=lenient):
            yield parsed.expression, parsed.nodes
            position = parsed.end
            continue
        closing = _unescaped(_CLOSING, source, start + 2)
        if closing is None:
            raise InvalidInput("A `{{` has no closing `}}`. Add it.", code="unsupported_expression")
        code = source[start + 2 : closing.end(1)].replace("\\}}", "}}")
        if not code.strip():
            raise InvalidInput("A `{{ }}` is empty. Fill it in or remove it.", code="unsupported_expression")
        yield Script(code), node_names(code)
        position = closing.end()
    yield source[position:], set()
