"""Writes lines as text. Where their phrases stand in columns, a bar parts the columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from statistics import median

from tembory_nodes.chat.documents.pdf.lines import Line, Phrase

_CHARACTER_EMS = 0.6
_WIDEST_PAGE = 300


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

    def has_numbers(self) -> bool:
        texts = [phrase.text for phrases in self.rows.values() for phrase in phrases]
        return sum(any(map(str.isdigit, text)) for text in texts) * 2 > len(texts)


def write(lines: list[Line]) -> str:
    """Text keeps its distance from the margin, so a column is known even on a page without its heading."""
    margin = min(line.phrases[0].left for line in lines)
    width = max(line.phrases[-1].right for line in lines) - margin
    unit = max(_CHARACTER_EMS * median(line.size for line in lines), width / _WIDEST_PAGE)
    written: list[str] = []
    above = None
    for group in _groups(lines):
        if above and above.baseline - group[0].baseline > 1.9 * group[0].size:
            written.append("")
        written += _rows(_columns(group), len(group), margin, unit)
        above = group[-1]
    return "\n".join(written)


def _groups(lines: list[Line]) -> Iterator[list[Line]]:
    """Tables, and single lines. A table may hold some lines of one phrase, such as a cell's second line."""
    table: list[Line] = []
    loose: list[Line] = []
    for line in lines:
        if len(line.phrases) > 1 and not (table and _goes_on(table, loose, line)):
            yield from _ended(table, loose)
            table, loose = [], []
        loose.append(line)
        if len(line.phrases) > 1:
            table += loose
            loose = []
    yield from _ended(table, loose)


def _ended(table: list[Line], after: list[Line]) -> Iterator[list[Line]]:
    """The last rows may hold one cell each, such as a total."""
    while table and after and _is_near(table[-1], after[0]) and len(_cells_above(after[0], table)) == 1:
        if after[0].phrases[0].left < min(row.phrases[0].right for row in table):
            break
        table.append(after.pop(0))
    yield from filter(None, [table, *([one] for one in after)])


def _goes_on(table: list[Line], between: list[Line], line: Line) -> bool:
    """After a sentence or a wide gap, a table goes on only with a row of values that keeps to its columns."""
    is_crossed = any(len(_cells_above(one, table)) > 1 for one in between)
    if not is_crossed and len(between) < 8 and all(starmap(_is_near, pairwise([table[-1], *between, line]))):
        return True
    cells = [cell for row in table for cell in row.phrases]
    is_heading = not any(character.isdigit() for phrase in line.phrases for character in phrase.text)
    is_aligned = all(any(_are_aligned(phrase, cell) for cell in cells) for phrase in line.phrases)
    return len(between) < 8 and is_aligned and not is_heading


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
    """Phrases that overlap from above share a column. Narrow ones go first, as wide ones may span several."""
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
    return _with_headings(sorted(columns, key=lambda column: column.left))


def _are_distinct(left: _Column, right: _Column) -> bool:
    """Debits and credits never share a row, and one heading above both does not make them one column."""
    return left.shares_a_row(right) or (left.has_numbers() and right.has_numbers())


def _with_headings(columns: list[_Column]) -> list[_Column]:
    """A heading on the left of its column and numbers on the right do not overlap, and are one column still."""
    joined = columns[:1]
    for column in columns[1:]:
        before = joined[-1]
        is_above = max(before.rows) < min(column.rows)
        if is_above and column.has_numbers() and not before.has_numbers():
            before.take(column)
        else:
            joined.append(column)
    return joined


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
