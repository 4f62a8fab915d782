"""Finds the JSON, XML and code in a model's reply.

The usual Markdown and JSON scanners take quadratic time on unbalanced input, so this module uses
possessive patterns, and looks at each character a bounded number of times.
"""

import json
import math
import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from typing import Any
from xml.parsers import expat

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import check_depth
from tembory_nodes.messages.replies.fences import split_at_fences
from tembory_nodes.messages.replies.thoughts import without_thoughts

Span = tuple[int, int]

_DATA_LANGUAGE = re.compile(r"|\w{0,4}json\w?|te?xt|plain(text)?|markdown|md|xml", re.IGNORECASE)

_MAX_DEPTH = 200
_ONE_LINE_STRING = r'"(?>[^"\\\n]++|\\.)*+"'
# A near miss, such as an unquoted key, starts a value too. Otherwise its parts would pass for answers.
_JSON_START = re.compile(
    rf"""\{{\s*+(?:\}}|/[/*]|(?:{_ONE_LINE_STRING}|'[^'\n]*+'|\w++)\s*+:)"""
    r"""|\[(?=\s*+(?:[\[{"\d-]|true|false|null))"""
)
_BRACKETS = re.compile(r"[{\[]++|[}\]]++")
_SCALARS = re.compile(rf"(?>[\s,\d.eE+-]++|true|false|null|{_ONE_LINE_STRING})*+")
_PROSE = r"(?:[ \t]*+\n(?!true|false|null)[^\W\d_]|[^\W\d_]++ [^\W\d_])"
_UP_TO_A_BRACKET = re.compile(rf'(?>[^"{{}}\[\]\n]++|"(?>[^"\\]++|\\.?)*+"?|\n(?!{_PROSE}))*+', re.DOTALL)

_XML_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)"
    r"""|<(?P<closing>/?)(?P<name>[^\W\d][\w.:-]*+)(?=[\s/>])(?>"[^"<]*+"|'[^'<]*+'|[^<>])*+>""",
    re.DOTALL,
)
_XML_CHILD = re.compile(r"\s*+<")
_HTML_BREAKS = frozenset({"br", "hr", "img"})


@dataclass(frozen=True)
class ParsedReply:
    json: list[Any]
    """Each valid top-level object, and each array that holds objects or is a whole reply or fence."""
    xml: list[str]
    """Each well-formed top-level element."""
    code: list[str]
    """The body of each fenced block."""


def parse_reply(text: str) -> ParsedReply:
    """Nothing is repaired: a value that is invalid or cut off yields nothing, and nor do its parts."""
    if not isinstance(text, str):
        raise InvalidInput(f"parse_reply takes the reply's text, not a {type(text).__name__}.")
    answer = without_thoughts(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    values: list[Any] = []
    code: list[str] = []
    strings: list[Span] = []
    borders: list[int] = []
    for part in split_at_fences(answer):
        if part.closed:
            code.append(part.body)
        borders.append(part.end)
        if not part.body.strip():
            continue
        # An object in a program is a literal of that language, not the answer.
        if _DATA_LANGUAGE.fullmatch(part.language or "") or _load(part.body) is not None:
            stands_alone = part.language is not None or part.end - part.start == len(answer)
            found, spans = _find_json(part.body, stands_alone)
            values += found
            if spans and part.end - part.start != len(part.body):  # The body has lost its margin.
                spans = _find_json(answer[part.start : part.end], stands_alone)[1]
            strings += [(part.start + start, part.start + end) for start, end in spans]
    return ParsedReply(values, _find_xml(answer, strings, borders), code)


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _find_json(text: str, stands_alone: bool) -> tuple[list[Any], list[Span]]:
    """The values, and the spans of JSON, valid or not, whose strings hold markup."""
    if stands_alone and (whole := _load(text)) is not None:
        return [whole], [(0, len(text))] if "<" in text else []
    values, spans = [], []
    position = 0
    while found := _JSON_START.search(text, position):
        position = _end_of_value(text, found.start())
        source = text[found.start() : position]
        value = _load(source) if "{" in source else None
        if value is not None and _holds_an_object(value):
            values.append(value)
        if "<" in source and '"' in source:
            spans.append((found.start(), position))
    return values, spans


def _end_of_value(text: str, position: int) -> int:
    """The position after the bracket that closes the value, or where the text ends or turns back into prose."""
    depth = 0
    between = _SCALARS  # Until an object opens, this may be a citation or an interval.
    while run := _BRACKETS.match(text, position):
        brackets = run[0]
        if brackets[0] in "{[":
            depth += len(brackets)
            between = _UP_TO_A_BRACKET if "{" in brackets else between
        elif len(brackets) >= depth:
            return position + depth
        else:
            depth -= len(brackets)
        skipped = between.match(text, run.end())
        position = skipped.end() if skipped else run.end()
    return position


def _load(source: str) -> Any:
    source = source.strip()
    if source[:1] + source[-1:] not in ("{}", "[]"):
        return None
    try:
        value = _decode(source)
        if len(source) > _MAX_DEPTH:
            check_depth(value, _MAX_DEPTH)
    except (ValueError, RecursionError):
        return None
    return value


def _holds_an_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_an_object, value)))


def _find_xml(text: str, strings: list[Span], borders: list[int]) -> list[str]:
    """`strings` are spans whose tags don't count, and `borders` are where prose and fences end."""
    if "</" not in text and "/>" not in text:
        return []
    elements, unclosed = _match_tags(_blank(text, strings))
    cut_off = [start for name, start, end in unclosed if _starts_a_document(text, name, start, end)]
    fragments = []
    for start, end in elements:
        before = bisect_left(cut_off, start)
        orphan = before and bisect_left(borders, cut_off[before - 1] + 1) == bisect_left(borders, start + 1)
        if not orphan and _is_well_formed(text[start:end]):
            fragments.append(text[start:end])
    return fragments


def _blank(text: str, spans: list[Span]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def _match_tags(text: str) -> tuple[list[Span], list[tuple[str, int, int]]]:
    """The outermost elements that were closed, and the tags outside them that never were."""
    elements: list[Span] = []
    opened: list[tuple[str, int, int]] = []
    open_names: Counter[str] = Counter()
    for tag in _XML_TOKEN.finditer(text):
        if not (name := tag["name"]):
            continue
        if tag[0].endswith("/>"):
            elements.append(tag.span())
        elif not tag["closing"]:
            opened.append((name, *tag.span()))
            open_names[name] += 1
        elif open_names[name]:
            popped, start = "", 0
            while popped != name:
                popped, start, _ = opened.pop()
                open_names[popped] -= 1
            while elements and elements[-1][0] > start:
                elements.pop()
            elements.append((start, tag.end()))
    return elements, opened


def _starts_a_document(text: str, name: str, start: int, end: int) -> bool:
    """Tells the root of a cut-off document from a placeholder in prose, or the `<T>` of a generic type."""
    before = text[start - 1 : start] or "\n"
    if before.isalnum() or name.lower() in _HTML_BREAKS:
        return False
    return before == "\n" or "=" in text[start:end] or _XML_CHILD.match(text, end) is not None


def _is_well_formed(fragment: str) -> bool:
    # A fragment starts with its element, so it can declare no entity to expand or fetch.
    try:
        expat.ParserCreate().Parse(fragment, True)
    except (expat.ExpatError, ValueError):
        return False
    return True
