"""Tells the code in a reply from its prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

INLINE_CODE = r"(?<!`)(?:`[^`\n]++`|``[^`\n]++``)(?!`)"
_MARKED_LINE = re.compile(r"^(?P<lead>[^\n`~]*+)(?P<mark>`{3,}+|~{3,}+)(?P<info>[^\n]*+)", re.MULTILINE)
_MARGIN = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?")
_LANGUAGE = re.compile(r"[\w+#-]++")


class Part(NamedTuple):
    start: int
    end: int
    body: str
    language: str | None = None
    """None for prose."""
    closed: bool = False


def split_at_fences(text: str) -> Iterator[Part]:
    """Prose and fenced blocks. Models open a fence at the end of a sentence, which CommonMark forbids."""
    position = 0
    opener: re.Match[str] | None = None
    margin = ""
    for line in _MARKED_LINE.finditer(text):
        if opener is None and (found := _opening_margin(line)) is not None:
            opener, margin = line, found
            yield Part(position, line.start("mark"), text[position : line.start("mark")])
        elif opener and _closes(line, opener["mark"], margin):
            yield _block(text, opener, margin, line.start() - 1, closed=True)
            opener, position = None, line.end()
    if opener is None:
        yield Part(position, len(text), text[position:])
    else:
        # Models sometimes put the last mark at the end of the last line of code.
        rest = text.rstrip()
        closed = len(rest) > opener.end() and rest.endswith(opener["mark"])
        yield _block(text, opener, margin, len(rest) - len(opener["mark"]) if closed else len(text), closed)


def _opening_margin(line: re.Match[str]) -> str | None:
    """What stands before each line of the block that this line opens, if it opens one."""
    if line["mark"][0] in line["info"]:
        return None
    if _MARGIN.fullmatch(line["lead"]):
        return line["lead"]
    ends_a_sentence = line["mark"][0] == "`" and _LANGUAGE.fullmatch(line["info"].rstrip())
    return "" if ends_a_sentence else None


def _closes(line: re.Match[str], mark: str, margin: str) -> bool:
    lead = line["lead"]
    alone = not lead.strip(" \t>" if ">" in margin else " \t") and not line["info"].strip()
    return alone and line["mark"].startswith(mark) and len(lead) <= len(margin) + 3


def _block(text: str, opener: re.Match[str], margin: str, end: int, closed: bool) -> Part:
    start = min(opener.end() + 1, len(text))
    end = max(start, end)
    body = text[start:end]
    if margin:
        blank, width = " \t>" if ">" in margin else " \t", len(margin)
        body = "\n".join(line[:width].lstrip(blank) + line[width:] for line in body.split("\n"))
    language = _LANGUAGE.search(opener["info"])
    return Part(start, end, body, language[0] if language else "", closed)
