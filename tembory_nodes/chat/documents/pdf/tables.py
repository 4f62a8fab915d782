"""Writes lines as text. Where their phrases line up in columns, a `|` separates the columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from statistics import median

from tembory_nodes.chat.documents.pdf.lines import Line, Phrase
from tembory_nodes.chat.documents.reading import Reading

_CHARACTER_EMS = 0.6  # The width of a typical character, for turning positions into spaces.
_WIDEST_PAGE_CHARS = 300  # A page is scaled down to be at most this wide.
_ROWS_COMPARED = 8  # A gap is compared with the spacing of this many rows above it.
_WIDEST_PADDING_POINTS = 20  # The padding of two neighbouring cells together.
_MOST_LINES_BETWEEN_ROWS = 7  # More lines of one phrase each end a table.
_YEAR = re.compile(r"(?<![\d,])(19|20)\d\d(?![.,]?\d)")
_GUESSED = "which heading each value of a table stands under"


@dataclass(eq=False)
class _Column:
    left: float
    right: float
    rows: dict[int, list[Phrase]] = field(default_factory=dict)

    def take(self, other: "_Column") -> None:
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)
        for row, phrases in other.rows.items():
            self.rows.setdefault(row, []).extend(phrases)

    def shares_a_row(self, other: "_Column") -> bool:
        return not self.rows.keys().isdisjoint(other.rows)

    def cells(self) -> list[Phrase]:
        return [phrase for phrases in self.rows.values() for phrase in phrases]

    def has_numbers(self) -> bool:
        cells = self.cells()
        return sum(map(_is_amount, cells)) * 2 > len(cells)

    def flush_sides(self) -> set[str]:
        """The sides on which the cells line up: both if they are of one width, and none if they are centred."""
        cells = self.cells()
        is_left = all(abs(cell.left - self.left) < 0.5 for cell in cells)
        is_right = all(abs(cell.right - self.right) < 0.5 for cell in cells)
        return {side for side, is_flush in (("left", is_left), ("right", is_right)) if is_flush}


def write(lines: list[Line], reading: Reading) -> str:
    """The lines as text. Indentation is kept, so a column can be recognised even on a page without its
    heading.
    """
    margin = min(line.phrases[0].left for line in lines)
    width = max(line.phrases[-1].right for line in lines) - margin
    unit = max(_CHARACTER_EMS * median(line.size for line in lines), width / _WIDEST_PAGE_CHARS)
    written: list[str] = []
    above = None
    for group in _groups(lines):
        if above and above.baseline - group[0].baseline > 1.9 * group[0].size:  # A new paragraph.
            written.append("")
        columns, is_sure = _with_headings(_columns(group), _heading_rows(group))
        written += _rows(columns, len(group), margin, unit)
        written += [] if is_sure else [reading.doubt(_GUESSED)]
        above = group[-1]
    return "\n".join(written)


def _groups(lines: list[Line]) -> Iterator[list[Line]]:
    """Group the lines into tables and single lines. A table may include one-phrase lines, such as a wrapped
    cell.
    """
    table: list[Line] = []
    loose: list[Line] = []
    for line, below in zip(lines, [*lines[1:], None], strict=True):
        if len(line.phrases) > 1 and (
            not table or not _goes_on(table, loose, line) or _starts_anew([*table, *loose], line, below)
        ):
            yield from _ended(table, loose)
            table, loose = [], []
        loose.append(line)
        if len(line.phrases) > 1:
            table += loose
            loose = []
    yield from _ended(table, loose)


def _ended(table: list[Line], after: list[Line]) -> Iterator[list[Line]]:
    """The finished table, then each line after it. Lines that fill one cell, such as a total, still join the
    table.
    """
    while table and after and _is_near(table[-1], after[0]) and len(_cells_above(after[0], table)) == 1:
        if after[0].phrases[0].left < min(row.phrases[0].right for row in table):
            break
        table.append(after.pop(0))
    yield from filter(None, [table, *([one] for one in after)])


def _goes_on(table: list[Line], between: list[Line], line: Line) -> bool:
    """Whether the line continues the table. After a sentence or a wide gap, it must hold values in the same
    columns.
    """
    if len(between) > _MOST_LINES_BETWEEN_ROWS:
        return False
    is_crossed = any(len(_cells_above(one, table)) > 1 for one in between)
    if not is_crossed and all(starmap(_is_near, pairwise([table[-1], *between, line]))):
        return True
    cells = [cell for row in table for cell in row.phrases]
    is_heading = not any(character.isdigit() for phrase in line.phrases for character in phrase.text)
    is_aligned = all(any(_are_aligned(phrase, cell) for cell in cells) for phrase in line.phrases)
    return is_aligned and not is_heading


def _starts_anew(above: list[Line], line: Line, below: Line | None) -> bool:
    """Whether the line begins a block of its own, such as a table close under an address."""
    if len(above) < 2:
        return False
    steps = [upper.baseline - lower.baseline for upper, lower in pairwise([*above[-_ROWS_COMPARED:], line])]
    is_apart = steps[-1] > 1.25 * max(steps[:-1])
    amounts = [phrase for phrase in line.phrases if _is_amount(phrase)]
    is_heading = not amounts and below and _has_amounts(below) and len(below.phrases) <= len(line.phrases)
    if not is_apart and not (is_heading and any(map(_has_amounts, above))):
        return False
    cells = [cell for row in above[1:] for cell in row.phrases]
    fits = [any(_could_follow(phrase, cell) for cell in cells) for phrase in line.phrases]
    return sum(fits) * 2 < len(fits) if amounts else not all(fits)


def _could_follow(phrase: Phrase, cell: Phrase) -> bool:
    """Whether the phrase fits under the cell. Under an amount, a longer text lines up only by chance."""
    is_foreign = len(phrase.text) > len(cell.text) and _is_amount(cell) and not _is_amount(phrase)
    return _are_aligned(phrase, cell) and not is_foreign


def _is_amount(phrase: Phrase) -> bool:
    """Whether the phrase is a number. Years and dates don't count, since they may be headings."""
    digits, letters = (sum(map(test, phrase.text)) for test in (str.isdigit, str.isalpha))
    return digits > letters and letters <= len("EUR") and not _YEAR.search(phrase.text)


def _has_amounts(line: Line) -> bool:
    return any(map(_is_amount, line.phrases))


def _heading_rows(lines: list[Line]) -> int:
    return next((row for row, line in enumerate(lines) if _has_amounts(line)), 1)


def _cells_above(line: Line, table: list[Line]) -> list[Phrase]:
    fullest = max(table, key=lambda row: len(row.phrases))
    return [cell for cell in fullest.phrases if _overlap(line.phrases[0], cell)]


def _is_near(upper: Line, lower: Line) -> bool:
    return upper.baseline - lower.baseline <= 3.5 * lower.size


def _overlap(one: Phrase | _Column, other: Phrase) -> bool:
    """Text in neighbouring cells may touch."""
    return one.left + 1 < other.right and other.left + 1 < one.right


def _are_aligned(one: Phrase, other: Phrase) -> bool:
    left, right = one.left - other.left, one.right - other.right
    return min(abs(left), abs(right), abs(left + right) / 2) < 1


def _columns(lines: list[Line]) -> list[_Column]:
    """Group the phrases into columns by horizontal overlap. Narrow ones go first, since wide ones may span
    several.
    """
    cells = [(row, phrase) for row, line in enumerate(lines) for phrase in line.phrases]
    cells.sort(key=lambda cell: (len(lines[cell[0]].phrases) == 1, cell[1].right - cell[1].left))
    columns: list[_Column] = []
    for row, phrase in cells:
        own = _Column(phrase.left, phrase.right, {row: [phrase]})
        met = sorted((column for column in columns if _overlap(column, phrase)), key=lambda one: one.left)
        if not met:
            columns.append(own)
        elif len(lines[row].phrases) == 1 or len(met) > 2 or (len(met) == 2 and _are_distinct(*met)):
            met[0].rows.setdefault(row, []).append(phrase)
        else:
            for other in met[1:]:
                columns.remove(other)
                met[0].take(other)
            met[0].take(own)
    return sorted(columns, key=lambda column: column.left)


def _are_distinct(left: _Column, right: _Column) -> bool:
    """Whether two columns stay apart under one heading. Debits and credits do, although they never share a
    row.
    """
    return left.shares_a_row(right) or (left.has_numbers() and right.has_numbers())


def _with_headings(columns: list[_Column], depth: int) -> tuple[list[_Column], bool]:
    """Join each heading to values that are aligned differently, and so seem to be a column beside it.

    Also returns whether the result is certain. A chain is a run of headings and values, each of which could
    belong to the next. A chain of even length can be paired in only one way. In an odd one, it is unclear
    which column is left over.
    """
    chains = [columns[:1]]
    for left, right in pairwise(columns):
        is_headed_left = _may_head(left, right, depth) and right.flush_sides() != {"left"}
        if is_headed_left or (_may_head(right, left, depth) and left.flush_sides() != {"right"}):
            chains[-1].append(right)
        else:
            chains.append([right])
    is_sure = True
    if len(first := chains[0]) > 1 and _may_head(first[1], first[0], depth):
        # The column of row labels often has no heading. If it has one, that is most likely centred over the
        # labels.
        labels, heading, *others = columns
        end = heading.left + heading.right - labels.left
        is_centred = "left" in labels.flush_sides() and (not others or end < others[0].left + 1)
        is_sure = not is_centred if len(first) % 2 else is_centred and _begins_at(end, others)
        # One label does not show on which side it is flush.
        is_sure &= not is_centred or len(labels.rows) > 1
        if len(first) % 2 or not is_centred:
            chains[:1] = first[:1], first[1:]
    joined = []
    for chain in chains:
        if len(chain) > 1 and len(chain) % 2:
            is_sure = False
            # Numbers are flush right by custom. Anything else stays between the headings, as on the page.
            if not (chain[1].has_numbers() and "right" in chain[1].flush_sides()):
                joined += chain
                continue
        for left, right in zip(chain[::2], chain[1::2], strict=False):
            left.take(right)
        joined += chain[::2]
    return joined, is_sure


def _begins_at(x: float, columns: list[_Column]) -> bool:
    """Whether the first column begins at `x`, by its own text or as a heading centred over right-aligned
    values.
    """
    if not columns:
        return True
    first = columns[0]
    starts = [first.left, *(first.left + first.right - values.right for values in columns[1:2])]
    return any(-1 < start - x < _WIDEST_PADDING_POINTS for start in starts)


def _may_head(heading: _Column, values: _Column, depth: int) -> bool:
    return max(heading.rows) < min(depth, *values.rows) and max(values.rows) >= depth


def _rows(columns: list[_Column], count: int, margin: float, unit: float) -> list[str]:
    bar = "| " if count > 1 else "  "
    rows = [" " * round((columns[0].left - margin) / unit)] * count
    reached = [float("-inf")] * count
    for column in columns:
        if column is not columns[0]:
            # A phrase that reaches into this column does not widen the one before. Its bar follows it.
            parted = [row for row in range(count) if row in column.rows or reached[row] <= column.left]
            start = max(round((column.left - margin) / unit), *(len(rows[row]) + 3 for row in parted))
            rows = [f"{text} ".ljust(start - len(bar)) + bar for text in rows]
        for row, phrases in column.rows.items():
            phrases.sort(key=lambda phrase: phrase.left)
            rows[row] += "  ".join(phrase.text for phrase in phrases)
            reached[row] = phrases[-1].right
    return [row.rstrip() for row in rows]
