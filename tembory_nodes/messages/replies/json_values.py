"""Finds strictly valid JSON in text."""

import json
import math
import re
from typing import Any

from tembory_nodes.contract.values import check_depth

_MAX_DEPTH = 200
_ONE_LINE_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# A near miss, such as an unquoted key, starts a value too. Otherwise its parts would pass for answers.
_START = re.compile(
    rf"""\{{\s*+(?:\}}|/[/*]|(?:{_ONE_LINE_STRING}|'[^'\n]*+'|\w++)\s*+:)"""
    r"""|\[(?=\s*+(?:[\[{"\d-]|true|false|null))"""
)
_BRACKETS = re.compile(r"[{\[]++|[}\]]++")
_SCALARS = re.compile(rf"(?:[\s,\d.eE+-]++|true|false|null|{_ONE_LINE_STRING})*+")
_PROSE = r"(?:[ \t]*+\n(?!true|false|null)[^\W\d_]|[^\W\d_]++ [^\W\d_])"
_UP_TO_A_BRACKET = re.compile(rf'(?:[^"{{}}\[\]\n]++|"(?:[^"\\]++|\\.?)*+"?|\n(?!{_PROSE}))*+', re.DOTALL)


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def find_json(text: str, stands_alone: bool) -> tuple[list[Any], list[tuple[int, int]]]:
    """The values, and the spans of JSON, valid or not, whose strings hold markup."""
    if stands_alone and (whole := _load(text)) is not None:
        return [whole], [(0, len(text))] if "<" in text else []
    values, spans = [], []
    position = 0
    while found := _START.search(text, position):
        position = _end_of_value(text, found.start())
        source = text[found.start() : position]
        value = _load(source) if "{" in source else None
        if value is not None and _holds_an_object(value):
            values.append(value)
        if "<" in source and '"' in source:
            spans.append((found.start(), position))
    return values, spans


def is_whole_value(text: str) -> bool:
    return _load(text) is not None


def _end_of_value(text: str, position: int) -> int:
    """After the bracket that closes the value, or where the text ends or turns back into prose."""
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
