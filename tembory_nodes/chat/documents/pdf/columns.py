"""Puts prose that is set in columns into the order of reading."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median

from tembory_nodes.chat.documents.pdf.lines import Line, Rules

_FEWEST_LINES = 3
_NARROWEST_EMS = 8
_PLACES_TRIED = 6


def blocks(lines: list[Line], rules: Rules) -> Iterator[list[Line]]:
    """Groups of lines, each of which is read from top to bottom."""
    starts = Counter(round(phrase.left) for line in lines for phrase in line.phrases)
    margin = min(starts, default=0)
    gutters = [x - 1.5 for x, count in starts.most_common(_PLACES_TRIED) if count > 1 and x > margin + 50]
    for gutter in sorted(gutters):
        for start, end in _free_stretches(lines, gutter):
            left, right = (_side(lines[start:end], gutter, is_left) for is_left in (True, False))
            if _are_prose_columns(left, right, gutter, rules):
                for part in (lines[:start], left, right, lines[end:]):
                    yield from blocks(part, rules)
                return
    if lines:
        yield lines


def _free_stretches(lines: list[Line], x: float) -> Iterator[tuple[int, int]]:
    """The runs of lines that no phrase crosses at `x`, less a page's header and footer."""

    def is_crossed(index: int) -> bool:
        return any(phrase.left < x < phrase.right for phrase in lines[index].phrases)

    def is_far_from_next(index: int) -> bool:
        return lines[index].baseline - lines[index + 1].baseline > 2.5 * lines[index + 1].size

    for crossed, run in groupby(range(len(lines)), key=is_crossed):
        indexes = list(run)
        if not crossed and len(indexes) >= _FEWEST_LINES:
            first, last = indexes[0], indexes[-1]
            yield first + is_far_from_next(first), last + 1 - is_far_from_next(last - 1)


def _side(lines: list[Line], x: float, is_left: bool) -> list[Line]:
    parts = ([phrase for phrase in line.phrases if (phrase.left < x) == is_left] for line in lines)
    return [Line(part, line.baseline, line.size) for part, line in zip(parts, lines, strict=True) if part]


def _are_prose_columns(left: list[Line], right: list[Line], gutter: float, rules: Rules) -> bool:
    """A table with long texts looks much alike, but its lines are ruled off, short, or each a new start."""
    if len(left) < _FEWEST_LINES or len(right) < 2 or not (_is_wordy(left) and _is_wordy(right)):
        return False
    if rules.count_across(gutter, left[-1].baseline, left[0].baseline) > 1:
        return False
    if _runs_on(left) and _runs_on(right):
        return True
    lengths = [median(len(line.phrases[0].text) for line in side) for side in (left, right)]
    is_close = median(one.baseline - other.baseline for one, other in pairwise(left)) < 1.65 * left[0].size
    return is_close and min(lengths) >= max(25, 0.7 * max(lengths)) and len(left) >= 4


def _is_wordy(lines: list[Line]) -> bool:
    def is_text(line: Line) -> bool:
        return all(
            phrase.right - phrase.left > _NARROWEST_EMS * line.size
            and sum(map(str.isalpha, phrase.text)) * 2 > len(phrase.text)
            for phrase in line.phrases
        )

    return sum(map(is_text, lines)) >= 0.6 * len(lines)


def _runs_on(lines: list[Line]) -> bool:
    """Whether sentences go on from line to line."""
    starts = [line.phrases[0].text[0] for line in lines[1:]]
    return sum(start.isalpha() and not start.isupper() for start in starts) >= 0.4 * len(starts)
