"""Writes lines as text. Where their phrases stand in columns, a bar parts the columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from tembory_nodes.chat.documents.pdf.lines import Line, Phrase, Rules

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


def write(lines: list[Line], rules: Rules) -> str:
    """Text keeps its distance from the margin, so a column is known even on a page without its heading."""
    margin = min(line.phrases[0].left for line in lines)
    width = max(line.phrases[-1].right for line in lines) - margin
    unit = max(_CHARACTER_EMS * median(line.size for line in lines), width / _WIDEST_PAGE)
    written: list[str] = []
    above = None
    for group in _groups(lines):
        if above and above.baseline - group[0].baseline > 1.9 * group[0].size:
            written.append("")
        written += _rows(_columns(group, rules), len(group), margin, unit)
        above = group[-1]
    return "\n".join(written)


def _groups(lines: list[Line]) -> Iterator[list[Line]]:
    """Tables, and single lines. A table may hold some lines of one phrase, such as a cell's second line."""
    table: list[Line] = []
    loose: list[Line] = []
    for line in lines:
        above = (loose or table or [line])[-1]
        if len(loose) > 4 or above.baseline - line.baseline > 3.5 * line.size:
            yield from filter(None, [table, *([one] for one in loose)])
            table, loose = [], []
        if len(line.phrases) > 1:
            table += [*loose, line]
            loose = []
        elif table:
            loose.append(line)
        else:
            yield [line]
    yield from filter(None, [table, *([one] for one in loose)])


def _columns(lines: list[Line], rules: Rules) -> list[_Column]:
    """Phrases that overlap from above share a column. Narrow ones go first, as wide ones may span several."""
    cells = [(row, phrase) for row, line in enumerate(lines) for phrase in line.phrases]
    cells.sort(key=lambda cell: (len(lines[cell[0]].phrases) == 1, cell[1].right - cell[1].left))
    columns: list[_Column] = []
    for row, phrase in cells:
        own = _Column(phrase.left, phrase.right, {row: [phrase]})
        met = [column for column in columns if column.left < phrase.right and phrase.left < column.right]
        met.sort(key=lambda column: column.left)
        if not met:
            columns.append(own)
        elif (
            len(lines[row].phrases) == 1
            or any(met[0].shares_a_row(other) for other in met[1:])
            or len(met) > 2
        ):
            met[0].rows.setdefault(row, []).append(phrase)
        else:
            for other in met[1:]:
                columns.remove(other)
                met[0].take(other)
            met[0].take(own)
    return _joined(sorted(columns, key=lambda column: column.left), lines, rules)


def _joined(columns: list[_Column], lines: list[Line], rules: Rules) -> list[_Column]:
    """A heading on the left of its column and numbers on the right do not overlap, and are one column still."""
    borders = rules.upright_at(lines[-1].baseline, lines[0].baseline)
    is_ruled = any(columns[0].right - 1 < x < columns[-1].left + 1 for x in borders)
    joined = columns[:1]
    for column in columns[1:]:
        before = joined[-1]
        is_parted = before.shares_a_row(column) or any(
            before.right - 1 < x < column.left + 1 for x in borders
        )
        if not is_parted and _is_heading_of(before, column, is_ruled):
            before.take(column)
        else:
            joined.append(column)
    return joined


def _is_heading_of(left: _Column, right: _Column, is_ruled: bool) -> bool:
    def has_numbers(column: _Column) -> bool:
        texts = [phrase.text for phrases in column.rows.values() for phrase in phrases]
        return sum(any(map(str.isdigit, text)) for text in texts) * 2 > len(texts)

    if max(left.rows) < min(right.rows):
        return not has_numbers(left) and (is_ruled or has_numbers(right))
    return is_ruled and max(right.rows) < min(left.rows) and not has_numbers(right)


def _rows(columns: list[_Column], count: int, margin: float, unit: float) -> list[str]:
    bar = "| " if count > 1 else "  "
    rows = [" " * round((columns[0].left - margin) / unit)] * count
    reached = [float("-inf")] * count
    for column in columns:
        if column is not columns[0]:
            # A phrase that reaches into this column gets no bar here, and does not widen the one before.
            parted = [row for row in range(count) if row in column.rows or reached[row] <= column.left]
            start = max(round((column.left - margin) / unit), *(len(rows[row]) + 3 for row in parted))
            for row in parted:
                rows[row] = rows[row].ljust(start - len(bar)) + bar
        for row, phrases in column.rows.items():
            phrases.sort(key=lambda phrase: phrase.left)
            rows[row] += "  ".join(phrase.text for phrase in phrases)
            reached[row] = phrases[-1].right
    return [row.rstrip() for row in rows]
