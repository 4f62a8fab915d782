"""The HTML of a mail as Markdown, with the marks and tables that the other formats have."""

import re
from typing import Any

import css_inline
from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.marks import Look
from tembory_nodes.chat.documents.reading import Reading

_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_STYLES = {"s": "line-through", "sup": r"vertical-align\s*:\s*super", "sub": r"vertical-align\s*:\s*sub"}


def read_html(html: str, reading: Reading) -> str:
    reading.spend("XML elements", html.count("<") - html.count("</"))
    notes = []
    if re.search("<style", html, re.IGNORECASE):
        try:
            html = css_inline.inline(html, load_remote_stylesheets=False)
        except css_inline.InlineError:
            notes.append(reading.doubt("what the mail's style sheet hides or strikes out"))
    page = BeautifulSoup(html, "lxml")
    for element in page.find_all(["head", "title"]):
        element.extract()
    styled = [(tag, str(tag.get("style", ""))) for tag in page.find_all(True) if tag.attrs]
    hidden = [tag.extract() for tag, style in styled if _HIDDEN.search(style) or tag.has_attr("hidden")]
    for name, pattern in _STYLES.items():
        for element in (tag for tag, style in styled if re.search(pattern, style, re.IGNORECASE)):
            _mark(element, name, page)
    for table in page.find_all("table"):
        if table.get("role") == "presentation" or table.find("table"):  # Such tables only lay out the mail.
            for row in _own(table, "tr"):
                for element in (*_own(row, "td", "th"), row):
                    element.name = "div"
            table.name = "div"
    text = re.sub(r"\n{3,}", "\n\n", _Converter(reading).convert_soup(page)).strip()
    if any(each.get_text().strip() for each in hidden):
        notes.append(reading.skip("hidden text"))
    return "\n".join([text, *notes])


def _mark(element: Tag, name: str, page: BeautifulSoup) -> None:
    """Wrap the element's content in a tag of this name. In a table or a row, wrap each cell's content."""
    if element.name in ("table", "thead", "tbody", "tfoot", "tr"):
        for child in element.find_all(True, recursive=False):
            _mark(child, name, page)
    elif element.name not in ((name, "del", "strike") if name == "s" else (name,)):
        (mark := page.new_tag(name)).extend(list(element.contents))
        element.append(mark)


def _nearest(element: Tag, name: str) -> Tag | None:
    """The closest ancestor of this name. This is ten times as fast as `find_parent`."""
    return next((parent for parent in element.parents if parent.name == name), None)


def _own(parent: Tag, *names: str) -> list[Tag]:
    """A table's rows or a row's cells, without those of the tables within."""
    tags = (tag for tag in parent.descendants if isinstance(tag, Tag) and tag.name in names)
    return [tag for tag in tags if _nearest(tag, parent.name) is parent]


def _span(cell: Tag, name: str) -> int:
    given = str(cell.get(name, "")).strip()
    return max(1, int(given[:12])) if given.isdecimal() else 1


class _Converter(MarkdownConverter):
    """markdownify calls convert_TAG with each element and the text of its content."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(heading_style="atx", bullets="•", escape_asterisks=False, escape_underscores=False)
        self._reading = reading
        self._cell_texts: dict[int, str] = {}

    def process_tag(self, node: Tag, parent_tags: set[str] | None = None) -> str:
        """Take a short cut for cells that hold only text. Without it, they take most of a large table's time."""
        if node.name in ("td", "th") and all(type(child) is NavigableString for child in node.contents):
            return self.convert_td(node, " ".join("".join(map(str, node.contents)).split()))
        return str(super().process_tag(node, parent_tags))  # type: ignore[misc]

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
        """Keep the text for `convert_table`, because markdownify misplaces cells beside one that spans rows."""
        if _nearest(element, "tr") is None or _nearest(element, "table") is None:
            return f"{text} "
        self._cell_texts[id(element)] = text
        return ""

    convert_th = convert_td

    def convert_tr(self, element: Tag, text: str, **_: Any) -> str:
        return text

    def convert_table(self, element: Tag, text: str, **_: Any) -> str:
        rows = _own(element, "tr")
        grid: list[dict[int, str]] = [{} for _ in rows]
        for top, row in enumerate(rows):
            left = 0
            for cell in _own(row, "td", "th"):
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
