"""The HTML of a mail as Markdown, with the marks and tables that the other formats have."""

import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.marks import Look
from tembory_nodes.chat.documents.reading import Reading

_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_STYLES = {"s": "line-through", "sup": r"vertical-align\s*:\s*super", "sub": r"vertical-align\s*:\s*sub"}


def read_html(html: str, reading: Reading) -> str:
    reading.spend("XML elements", html.count("<") - html.count("</"))
    page = BeautifulSoup(html, "lxml")
    for element in page.find_all(["head", "title"]):
        element.extract()
    hidden = [element.extract() for element in page.find_all(style=_HIDDEN)]
    for name, style in _STYLES.items():
        for element in page.find_all(style=re.compile(style, re.IGNORECASE)):
            (mark := page.new_tag(name)).extend(list(element.contents))
            element.append(mark)
    for table in page.find_all("table"):
        if table.get("role") == "presentation" or table.find("table"):  # Such tables only lay out the mail.
            for row in _rows(table):
                row.name = "div"
                for cell in _cells(row):
                    cell.name = "div"
            table.name = "div"
    text = re.sub(r"\n{3,}", "\n\n", _Converter(reading).convert_soup(page)).strip()
    return (
        f"{text}\n{reading.skip('hidden text')}" if any(each.get_text().strip() for each in hidden) else text
    )


def _rows(table: Tag) -> list[Tag]:
    return [row for row in table.find_all("tr") if row.find_parent("table") is table]


def _cells(row: Tag) -> list[Tag]:
    return [cell for cell in row.find_all(["td", "th"]) if cell.find_parent("tr") is row]


def _span(cell: Tag, name: str) -> int:
    given = str(cell.get(name, "")).strip()
    return max(1, int(given[:12])) if given.isdecimal() else 1


class _Converter(MarkdownConverter):
    """markdownify calls convert_TAG with each element and the text of its content."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(heading_style="atx", bullets="•", escape_asterisks=False, escape_underscores=False)
        self._reading = reading
        self._cell_texts: dict[int, str] = {}

    def convert_sup(self, element: Tag, text: str, **_: Any) -> str:
        return marks.marked(text, Look(raised=True))

    def convert_sub(self, element: Tag, text: str, **_: Any) -> str:
        return marks.marked(text, Look(lowered=True))

    def convert_s(self, element: Tag, text: str, **_: Any) -> str:
        return marks.marked(text, Look(struck=True))

    convert_del = convert_strike = convert_s

    def convert_a(self, element: Tag, text: str, **_: Any) -> str:
        address = str(element.get("href", ""))
        return marks.marked(text, Look(address="" if address.startswith(("#", "data:")) else address))

    def convert_br(self, element: Tag, text: str, **_: Any) -> str:
        return "\n" + text

    def convert_input(self, element: Tag, text: str, **_: Any) -> str:
        if element.get("type") in ("checkbox", "radio"):
            return marks.tick(element.has_attr("checked"))
        return "" if element.get("type") == "hidden" else str(element.get("value", ""))

    def convert_img(self, element: Tag, text: str, **_: Any) -> str:
        is_dot = any(element.get(side) in ("0", "1") for side in ("width", "height"))
        return "" if is_dot else self._reading.skip("a picture", str(element.get("alt", "")))

    def convert_td(self, element: Tag, text: str, **_: Any) -> str:
        """The cells are kept for their table, since markdownify shifts those beside a cell of several rows."""
        if element.find_parent("tr") is None or element.find_parent("table") is None:
            return f"{text} "
        self._cell_texts[id(element)] = text
        return ""

    convert_th = convert_td

    def convert_tr(self, element: Tag, text: str, **_: Any) -> str:
        return text

    def convert_table(self, element: Tag, text: str, **_: Any) -> str:
        rows = _rows(element)
        grid: list[dict[int, str]] = [{} for _ in rows]
        for top, row in enumerate(rows):
            left = 0
            for cell in _cells(row):
                while left in grid[top]:
                    left += 1
                covered, width = grid[top : top + _span(cell, "rowspan")], _span(cell, "colspan")
                self._reading.spend("cells", len(covered) * width)
                for cells in covered:
                    mark = marks.MERGED_LEFT if cells is grid[top] else marks.MERGED_UP
                    cells.update(dict.fromkeys(range(left, left + width), mark))
                grid[top][left] = self._cell_texts.pop(id(cell), "")
        lines = [
            marks.row(cells.get(column, "") for column in range(max(cells) + 1)) for cells in grid if cells
        ]
        return "\n\n" + "\n".join([text.strip(), *lines]).strip("\n") + "\n\n"
