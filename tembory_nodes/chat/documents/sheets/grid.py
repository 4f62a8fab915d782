"""A sheet as a table, with its column letters and row numbers."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field

from openpyxl.utils import get_column_letter

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.reading import Reading


@dataclass
class Grid:
    """Rows and columns count from 1. Empty ones are left out, so a far-off cell costs no more than a near one."""

    name: str
    reading: Reading
    rows: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Left, top, right and bottom."""
    notes: list[str] = field(default_factory=list)

    def put(self, row: int, column: int, text: str) -> None:
        if text:
            self.rows[row][column] = self.reading.counted(text)

    def text(self) -> str:
        numbers = sorted(self.rows)
        columns = sorted({column for cells in self.rows.values() for column in cells})
        self.reading.spend("cells", len(numbers) * len(columns))
        for left, top, right, bottom in self.merged:
            for number in _between(numbers, top, bottom):
                for column in _between(columns, left, right):
                    if (number, column) != (top, left):
                        self.put(number, column, marks.MERGED_LEFT if number == top else marks.MERGED_UP)
        lines = [marks.row(["", *map(get_column_letter, columns)])] if columns else []
        for number in numbers:
            cells = self.rows.pop(number)
            lines.append(marks.row([str(number), *(cells.get(column, "") for column in columns)]))
        return "\n".join([f"[Sheet: {self.name}]", *lines, *self.notes]) if lines or self.notes else ""


def _between(numbers: list[int], first: int, last: int) -> list[int]:
    return numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]
