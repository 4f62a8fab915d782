"""Excel workbooks.

The sheets are streamed here, because openpyxl's streaming mode leaves out merged cells, hidden rows, links
and comments, and gives either a formula or its value.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from openpyxl.formula.translate import Translator
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_ISO8601
from openpyxl.utils.escape import unescape

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.marks import PLAIN, Look
from tembory_nodes.chat.documents.package import Element, Package, R, graphic_kind, is_true, local_name
from tembory_nodes.chat.documents.reading import Reading
from tembory_nodes.chat.documents.sheets.grid import Grid
from tembory_nodes.chat.documents.sheets.values import general, shown

_S = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_LAST_COLUMN = 16_384
_NOT_READ = {"oleObjects": "an embedded object", "controls": "form controls, such as tick boxes"}
_SHEET_PARTS = ("col", "row", "mergeCell", "hyperlink", "cfRule", "headerFooter", *_NOT_READ)
# In headers and footers: page numbers, fonts, colours, sizes, and fields that are filled in when printing.
_PRINT_CODE = re.compile(r'&&|(?:Page )?&P(?: (?:of|/) &N)?|&"[^"]*"|&K[\w+-]{6}|&\d+|&[A-Z]')
_FORMATS = {
    **BUILTIN_FORMATS,
    # These take their currency from the reader's computer, so no dollar sign is made up.
    **{number: BUILTIN_FORMATS[number].replace('"$"', "") for number in (5, 6, 7, 8, 42)},
    44: BUILTIN_FORMATS[43],
    # The dates and times of East Asian versions.
    **dict.fromkeys((*range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd"),
    **dict.fromkeys(range(32, 36), "h:mm:ss"),
}


def read_xlsx(package: Package, reading: Reading) -> str:
    root, relations = package.xml(package.main), package.relations(package.main)
    book = _Book(package, reading, root)
    texts = []
    for sheet in root.iter(f"{_S}sheet"):
        reading.spend("pages")
        name = sheet.get("name", "")
        is_hidden = sheet.get("state", "visible") != "visible"
        reading.place = "" if is_hidden else f"sheet {name}"
        if is_hidden:
            texts.append(reading.skip(f'the hidden sheet "{name}"'))
        elif relation := relations.get(sheet.get(f"{R}id", "")):
            texts.append(_Sheet(book, relation.target, Grid(name, reading)).text())
    return "\n\n".join(filter(None, texts))


class _Book:
    """What the sheets share."""

    def __init__(self, package: Package, reading: Reading, root: Element) -> None:
        self.package, self.reading = package, reading
        is_1904 = any(is_true(each.get("date1904")) for each in root.iter(f"{_S}workbookPr"))
        self.epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
        # Programs that can't compute formulas set this flag for Excel, and some store 0 as each result.
        self.is_uncomputed = any(is_true(each.get("fullCalcOnLoad")) for each in root.iter(f"{_S}calcPr"))
        self.telling_formats: set[str] = set()
        self.strings = []
        for part in filter(package.__contains__, package.related(package.main, "sharedStrings")):
            for item in package.stream(part, f"{_S}si"):
                self.strings.append(_rich_text(item))
                _drop(item)
        self.styles: dict[str, tuple[str, Look]] = {}
        for styles in package.related_xml(package.main, "styles"):
            own = styles.iterfind(f"{_S}numFmts/{_S}numFmt")
            formats = _FORMATS | {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in own}
            looks = dict(enumerate(map(_look, styles.iterfind(f"{_S}fonts/*"))))
            for index, style in enumerate(styles.iterfind(f"{_S}dxfs/*")):
                if _look(style.find(f"{_S}font")) != PLAIN or style.find(f"{_S}numFmt") is not None:
                    self.telling_formats.add(str(index))
            for index, style in enumerate(styles.iterfind(f"{_S}cellXfs/*")):
                pattern = formats.get(int(style.get("numFmtId", 0)), "")
                self.styles[str(index)] = pattern, looks.get(int(style.get("fontId", 0)), PLAIN)


@dataclass
class _Sheet:
    book: _Book
    part: str
    grid: Grid
    row: int = 0
    hidden_columns: set[int] = field(default_factory=set)
    shared_formulas: dict[str, tuple[str, str]] = field(default_factory=dict)
    arrays: list[tuple[int, int, int, int]] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)

    def text(self) -> str:
        package, grid = self.book.package, self.grid
        relations = package.relations(self.part)
        for element in package.stream(self.part, *(_S + name for name in _SHEET_PARTS)):
            match local_name(element):
                case "col" if is_true(element.get("hidden")):
                    last = min(int(element.get("max", 0)), _LAST_COLUMN)
                    self.hidden_columns.update(range(int(element.get("min", 1)), last + 1))
                case "row":
                    self._read_row(element)
                case "mergeCell":
                    grid.merged.append(_bounds(element))
                case "hyperlink" if link := relations.get(element.get(f"{R}id", "")):
                    column, row, _, _ = _bounds(element)
                    grid.put(row, column, marks.linked(grid.rows.get(row, {}).get(column, ""), link.target))
                case "cfRule" if element.get("dxfId") in self.book.telling_formats:
                    self.left_out.add(
                        "conditional formats that strike out cells or change their number format"
                    )
                case "headerFooter":
                    grid.notes += _margins(element)
                case name if name in _NOT_READ:
                    self.left_out.add(_NOT_READ[name])
            _drop(element)
        grid.notes += [*self._comments(), *self._drawings(), *map(grid.reading.skip, sorted(self.left_out))]
        return grid.text()

    def _read_row(self, row: Element) -> None:
        self.row, column = int(row.get("r") or self.row + 1), 0
        is_hidden = is_true(row.get("hidden"))
        for cell in row:
            address = cell.get("r")
            column = column_index_from_string(address.rstrip("0123456789")) if address else column + 1
            if not len(cell):
                continue
            text = self._value(cell, column)
            if text and (is_hidden or column in self.hidden_columns):
                self.left_out.add("hidden rows" if is_hidden else "hidden columns")
            else:
                self.grid.put(self.row, column, text)

    def _value(self, cell: Element, column: int) -> str:
        kind, stored, formula = cell.get("t", "n"), None, None
        for child in cell:
            if child.tag == f"{_S}v":
                stored = child.text or ("" if kind == "str" else None)
            elif child.tag == f"{_S}is":
                kind, stored = "inline", _rich_text(child)
            elif child.tag == f"{_S}f":
                formula = child
                if child.text and (group := child.get("si")):
                    self.shared_formulas[group] = child.text, self._address(column)
        if stored is None or (stored == "0" and self.book.is_uncomputed and self._is_result(formula, column)):
            return "" if formula is None else self._formula(formula, column)
        pattern, look = self.book.styles.get(cell.get("s", "0"), ("", PLAIN))
        return marks.marked(self._shown(kind, stored, pattern), look)

    def _is_result(self, formula: Element | None, column: int) -> bool:
        """Whether the cell holds a formula's result. Of the cells that an array formula fills, only the first
        has it.
        """
        if formula is not None and formula.get("t") == "array":
            self.arrays = [*(one for one in self.arrays if one[3] >= self.row), _bounds(formula)]
        return formula is not None or any(
            left <= column <= right and top <= self.row <= bottom for left, top, right, bottom in self.arrays
        )

    def _shown(self, kind: str, stored: str, pattern: str) -> str:
        match kind:
            case "s":
                return self.book.strings[int(stored)]
            case "b":
                return general(is_true(stored))
            case "d":
                return general(from_ISO8601(stored))
            case "n" if re.fullmatch(r"\s*[-+]?\d*\.?\d+([eE][-+]?\d{1,3})?\s*", stored):
                return shown(float(stored), pattern, self.book.epoch)
        return stored

    def _address(self, column: int) -> str:
        return f"{get_column_letter(column)}{self.row}"

    def _formula(self, formula: Element, column: int) -> str:
        """The formula itself, for a cell with no stored result. Programs that write workbooks leave that to
        Excel.
        """
        self.left_out.add("the results of formulas, which are stored only once the file is saved in Excel")
        text = f"={formula.text or ''}"
        if not formula.text and (shared := self.shared_formulas.get(formula.get("si", ""))):
            text = Translator(f"={shared[0]}", shared[1]).translate_formula(self._address(column))
        return f"[formula with no stored value: {text}]"

    def _comments(self) -> Iterator[str]:
        for root in self.book.package.related_xml(self.part, "comments"):
            authors = {str(index): author.text for index, author in enumerate(root.iter(f"{_S}author"))}
            for comment in root.iter(f"{_S}comment"):
                text = "".join(map(_rich_text, comment.iter(f"{_S}text")))
                author = authors.get(comment.get("authorId", "")) or ""
                # A threaded comment's copy starts with a notice for older Excel, which is cut.
                if author.startswith("tc="):
                    author, text = "", text.split("linkid=870924")[-1]
                yield marks.comment(author, text, comment.get("ref", ""))

    def _drawings(self) -> Iterator[str]:
        for root in self.book.package.related_xml(self.part, "drawing"):
            for element in root.iter("{*}pic", "{*}graphicData", "{*}txBody"):
                if local_name(element) != "txBody":
                    yield self.book.reading.skip(graphic_kind(element.get("uri", "picture")))
                    continue
                lines = ("".join(text.text or "" for text in line.iter("{*}t")) for line in element)
                if text := " ".join(filter(None, lines)):
                    yield f"[Text box: {text}]"


def _margins(margins: Element) -> Iterator[str]:
    for margin in margins:
        text = _PRINT_CODE.sub(
            lambda code: {"&&": "&", "&C": " ", "&R": " "}.get(code[0], ""), margin.text or ""
        )
        if any(map(str.isalnum, text)):
            yield f"[{local_name(margin)[-6:]}: {' '.join(text.split())}]"


def _bounds(element: Element) -> tuple[int, int, int, int]:
    left, top, right, bottom = range_boundaries(element.get("ref", ""))
    return left or 1, top or 1, right or _LAST_COLUMN, bottom or 1_048_576


def _look(font: Element | None) -> Look:
    settings = {local_name(child): child.get("val", "1") for child in (() if font is None else font)}
    alignment = settings.get("vertAlign")
    return Look(alignment == "superscript", alignment == "subscript", is_true(settings.get("strike")))


def _rich_text(item: Element) -> str:
    spans = [
        (child.text or "", PLAIN)
        if child.tag == f"{_S}t"
        else (child.findtext(f"{_S}t") or "", _look(child.find(f"{_S}rPr")))
        for child in item.iterchildren(f"{_S}t", f"{_S}r")
    ]
    return unescape(marks.joined(spans))


def _drop(element: Element) -> None:
    """Frees an element that has been read, and the one before it."""
    element.clear()
    if (before := element.getprevious()) is not None and (parent := element.getparent()) is not None:
        parent.remove(before)
