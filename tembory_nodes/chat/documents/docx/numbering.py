"""The automatic numbers of lists and headings, which a file does not store."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tembory_nodes.chat.documents.counting import numeral
from tembory_nodes.chat.documents.docx.styles import Styles, W, is_on, run_properties, value
from tembory_nodes.chat.documents.package import Element
from tembory_nodes.chat.documents.symbols import symbol


@dataclass(frozen=True)
class _Level:
    start: int
    form: str
    pattern: str
    """Such as "%1.%2)", where %1 is the number of the first level."""
    restarts_after: int
    """The count restarts after an item whose depth is less than this."""
    is_legal: bool
    style: str

    @classmethod
    def of(cls, element: Element) -> "_Level":
        form, pattern = value(element, "numFmt", "decimal"), value(element, "lvlText")
        if form == "bullet" and pattern:
            font = run_properties(element.find(f"{W}rPr")).get("font", "")
            pattern = symbol(font, ord(pattern[0])) or "•"
        restarts_after = int(value(element, "lvlRestart", "9"))
        is_legal, style = is_on(value(element, "isLgl")), value(element, "pStyle")
        return cls(int(value(element, "start", "0")), form, pattern, restarts_after, is_legal, style)


@dataclass
class _List:
    levels: dict[int, _Level]
    counts: dict[int, int]
    """The current number at each depth. Lists with one definition share it, because they continue each other.
    """
    restarts: dict[int, int]
    """For each depth, the number of this list's first item, where that overrides the shared count."""


class Numbering:
    def __init__(self, roots: Iterable[Element], styles: Styles) -> None:
        self._lists: dict[str, _List] = {}
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for root in roots:
            definitions = {each.get(f"{W}abstractNumId", ""): each for each in root.iter(f"{W}abstractNum")}
            lists = {each.get(f"{W}numId", ""): each for each in root.iter(f"{W}num")}
            for list_id, element in lists.items():
                key = value(element, "abstractNumId")
                if style := value(definitions.get(key), "numStyleLink"):
                    key = value(lists.get(styles[style].get("numId", "")), "abstractNumId")
                if key not in definitions:
                    continue
                levels = [*definitions[key].iter(f"{W}lvl"), *element.iter(f"{W}lvl")]
                restarts = {
                    _depth(override): int(start)
                    for override in element.iter(f"{W}lvlOverride")
                    if (start := value(override, "startOverride"))
                }
                self._lists[list_id] = _List(
                    {_depth(each): _Level.of(each) for each in levels}, counts[key], restarts
                )

    def next_label(self, list_id: str, level: str | None, style: str) -> str:
        """Counts a paragraph, and gives what stands before its text."""
        if not (found := self._lists.get(list_id)):
            return ""
        levels, counts = found.levels, found.counts
        of_style = (depth for depth, each in levels.items() if style and each.style == style)
        depth = int(level) if level else next(of_style, 0)
        if not (own := levels.get(depth)):
            return ""
        counts[depth] = found.restarts.pop(depth, counts.get(depth, own.start - 1) + 1)
        for other, each in levels.items():
            if other < depth:
                counts.setdefault(other, each.start)
            elif other > depth and depth < each.restarts_after:
                counts.pop(other, None)

        def number(match: re.Match[str]) -> str:
            meant = levels.get(index := int(match[1]) - 1)
            if not meant or meant.form in ("none", "bullet"):
                return ""
            return numeral(counts.get(index, meant.start), "decimal" if own.is_legal else meant.form)

        label = re.sub(r"%(\d)", number, own.pattern)
        return f"{'  ' * min(depth, 8)}{label} " if label else ""


def _depth(element: Element) -> int:
    return int(element.get(f"{W}ilvl", "0"))
