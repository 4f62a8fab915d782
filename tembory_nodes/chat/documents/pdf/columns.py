"""Puts prose that is set in columns into the order of reading, and leaves a table's columns side by side."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice, pairwise, takewhile
from statistics import median
from typing import NamedTuple

from tembory_nodes.chat.documents.pdf.lines import Line, Placed, Rules, make_lines

_FEWEST_LINES = 3  # A column has at least this many lines.
_MOST_CELL_LINES = 12  # Running text of more lines than this is not a table's cell.
_NARROWEST_EMS = 8  # A narrower phrase is a label or a value, and not prose.
_PLACES_TRIED = 6  # Gutters are looked for at this many of the commonest starts of phrases.


class _Gutter(NamedTuple):
    """A vertical strip of the page that may separate two columns."""

    x: float
    bottom: float
    top: float
    is_in_order: bool
    """Whether the file draws all text left of the strip before the text right of it."""


def blocks(words: list[Placed], rules: Rules) -> Iterator[list[Line]]:
    """Groups of lines, each of which is read from top to bottom. `words` are in the file's order."""
    lines = make_lines(words, rules)
    for gutter in (*_jumps(words), *_gaps(lines)):
        beside = [one for one in words if gutter.bottom <= one.baseline <= gutter.top]
        left = [one for one in beside if one.left < gutter.x]
        right = [one for one in beside if one.left >= gutter.x]
        if _are_prose(make_lines(left, rules), make_lines(right, rules), gutter, rules):
            above = [one for one in words if one.baseline > gutter.top]
            below = [one for one in words if one.baseline < gutter.bottom]
            for part in (above, left, right, below):
                yield from blocks(part, rules)
            return
    if lines:
        yield lines


def _jumps(words: list[Placed]) -> Iterator[_Gutter]:
    """Gutters where the drawing order jumps up and to the right, as from the foot of a column to the next."""
    drawn = [one for one in words if one.word.index >= 0]
    for index, (last, first) in enumerate(pairwise(drawn), 1):
        if first.baseline - last.baseline > 1.5 * last.word.size and first.left > last.right:
            yield _gutter_before(drawn, index)


def _gutter_before(drawn: list[Placed], index: int) -> _Gutter:
    last, first = drawn[index - 1], drawn[index]
    earlier = (drawn[before] for before in reversed(range(index)))
    left = list(takewhile(lambda one: one.right < first.left and one.baseline <= first.baseline + 1, earlier))
    # The left column's edge ignores the 2% of words that reach furthest. The first word on the right may be
    # indented, so it can't serve as the edge.
    edge = sorted(one.right for one in left)[-1 - len(left) // 50]
    right = list(takewhile(lambda one: one.left > edge, islice(drawn, index, None)))
    slack = 0.6 * last.word.size
    bottom, top = min(one.baseline for one in left), max(one.baseline for one in right)
    return _Gutter(min(one.left for one in right) - 1, bottom - slack, top + slack, is_in_order=True)


def _gaps(lines: list[Line]) -> Iterator[_Gutter]:
    """Gutters just left of where many phrases start, for files that draw each line across both columns."""
    starts = Counter(round(phrase.left) for line in lines for phrase in line.phrases)
    margin = min(starts, default=0)
    # A second column starts at least 50 points from the margin.
    places = [x - 1.5 for x, count in starts.most_common(_PLACES_TRIED) if count > 1 and x > margin + 50]
    for x in sorted(places):
        for is_crossed, same in groupby(lines, key=partial(_crosses, x)):
            if not is_crossed and len(free := list(same)) >= _FEWEST_LINES:
                top = free[1] if _are_far_apart(*free[:2]) else free[0]  # Leave out a header and a footer.
                bottom = free[-2] if _are_far_apart(*free[-2:]) else free[-1]
                yield _Gutter(x, bottom.baseline - bottom.size / 2, top.baseline + top.size / 2, False)


def _crosses(x: float, line: Line) -> bool:
    return any(phrase.left < x < phrase.right for phrase in line.phrases)


def _are_far_apart(upper: Line, lower: Line) -> bool:
    return upper.baseline - lower.baseline > 2.5 * lower.size


def _are_prose(left: list[Line], right: list[Line], gutter: _Gutter, rules: Rules) -> bool:
    """Whether the two sides are columns of prose.

    A table of long texts looks similar, but its lines are ruled off or short, or don't continue a sentence.
    """
    if len(left) < _FEWEST_LINES or len(right) < 2:
        return False
    if rules.count_across(gutter.x - 2, left[-1].baseline, left[0].baseline) > 1:
        return False
    if gutter.is_in_order and _run_ons(left) >= _FEWEST_LINES and len(left) > _MOST_CELL_LINES:
        return _run_ons(right) >= 2  # Such columns may also hold tables and equations of their own.
    if not (_is_wordy(left) and _is_wordy(right)):
        return False
    # Sentences run on in a good part of the lines on both sides.
    if all(_run_ons(side) >= 0.4 * (len(side) - 1) for side in (left, right)):
        return True
    # Otherwise it takes closely set lines that are long, and about equally long on both sides.
    lengths = [median(len(line.phrases[0].text) for line in side) for side in (left, right)]
    is_close = median(one.baseline - other.baseline for one, other in pairwise(left)) < 1.65 * left[0].size
    return is_close and min(lengths) >= max(25, 0.7 * max(lengths)) and len(left) >= 4


def _is_wordy(lines: list[Line]) -> bool:
    """Whether most lines are text. A number that stands apart shows a table, unless it starts its line."""
    apart = (phrase.text for line in lines for phrase in line.phrases[1:])
    if any(sum(map(str.isdigit, text)) * 2 > len(text) for text in apart):
        return False
    return sum(map(_is_text, lines)) >= 0.6 * len(lines)


def _is_text(line: Line) -> bool:
    return all(
        phrase.right - phrase.left > _NARROWEST_EMS * line.size
        and sum(map(str.isalpha, phrase.text)) * 2 > len(phrase.text)
        for phrase in line.phrases
    )


def _run_ons(lines: list[Line]) -> int:
    """How often a sentence goes on in the next line."""
    starts = (lower.phrases[0].text[0] for upper, lower in pairwise(lines) if _is_text(upper))
    return sum(start.isalpha() and not start.isupper() for start in starts)
