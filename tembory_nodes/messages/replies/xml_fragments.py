"""Finds well-formed XML elements in text."""

import re
from bisect import bisect_left
from collections import Counter
from xml.parsers import expat

Span = tuple[int, int]

_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)"
    r"""|<(?P<closing>/?)(?P<name>[^\W\d][\w.:-]*+)(?=[\s/>])(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+>""",
    re.DOTALL,
)
_CHILD = re.compile(r"\s*+<")
_HTML_BREAKS = frozenset({"br", "hr", "img"})


def find_xml(text: str, strings: list[Span], borders: list[int]) -> list[str]:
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
    for tag in _TOKEN.finditer(text):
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
    return before == "\n" or "=" in text[start:end] or _CHILD.match(text, end) is not None


def _is_well_formed(fragment: str) -> bool:
    # A fragment starts with its element, so it can declare no entity to expand or fetch.
    try:
        expat.ParserCreate().Parse(fragment, True)
    except (expat.ExpatError, ValueError):
        return False
    return True
