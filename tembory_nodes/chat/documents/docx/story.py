"""The text of one part of a Word document, such as its body, a header or the footnotes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.docx.fields import Fields, control_value, link_address
from tembory_nodes.chat.documents.docx.numbering import Numbering
from tembory_nodes.chat.documents.docx.styles import (
    Properties,
    Styles,
    W,
    is_on,
    list_properties,
    run_properties,
    value,
)
from tembory_nodes.chat.documents.equations import M, equation
from tembory_nodes.chat.documents.marks import PLAIN, Look, Span
from tembory_nodes.chat.documents.package import Element, R, Relation, graphic_kind, local_name
from tembory_nodes.chat.documents.reading import Reading
from tembory_nodes.chat.documents.symbols import PRIVATE, is_symbol_font, symbol

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_DELETED = "text that was deleted with tracked changes"


@dataclass
class Story:
    reading: Reading
    styles: Styles
    numbering: Numbering
    relations: dict[str, Relation]
    refer: Callable[[str, str], str]
    """Gives the mark for a footnote, endnote or comment, from its kind and id."""
    left_out: set[str]
    """The kinds of content that are left out because Word does not show them. Each is named once, at the end.
    """

    def __post_init__(self) -> None:
        self._fields = Fields()

    def blocks(self, parent: Element) -> str:
        return "".join(map(self.block, parent))

    def block(self, element: Element) -> str:
        """The lines of a paragraph, a table, a row, or an element that contains them."""
        match local_name(element):
            case "p":
                return self._paragraph(element)
            case "tr":
                return self._row(element)
            case "sdt" if (shown := control_value(element)) and element.find(f".//{W}tr") is None:
                return shown + "\n"
            case "altChunk":
                return self.reading.skip("an embedded document") + "\n"
            case "oMath" | "oMathPara":
                return equation(element) + "\n"
            case "AlternateContent":
                return next(filter(None, map(self.blocks, element)), "")
            case name if name.endswith("Pr"):
                return ""
        return self.blocks(element)

    def _paragraph(self, paragraph: Element) -> str:
        if not len(paragraph):
            return "\n"
        properties = paragraph[0] if paragraph[0].tag == f"{W}pPr" else None
        inherited = self.styles[style := value(properties, "pStyle")]
        end = None if properties is None else next(properties.iterchildren(f"{W}rPr"), None)
        # Without its paragraph mark, a paragraph runs on into the next, and has no number.
        is_gone = end is not None and any(is_on(value(end, name)) for name in ("del", "moveFrom", "vanish"))
        label, listed = "", inherited | list_properties(properties)
        if "numId" in listed and not is_gone:
            label = self.numbering.next_label(listed["numId"], listed.get("ilvl"), style)
        text = self.reading.counted(label + marks.joined(self._spans(paragraph, inherited, "")))
        return text + "\n" if text or not is_gone else ""

    def _row(self, row: Element) -> str:
        properties = next(row.iterchildren(f"{W}trPr"), None)
        if value(properties, "del"):
            self.left_out.add(_DELETED)
            return ""
        cells = self._filler("", int(value(properties, "gridBefore", "0")))
        for cell, shown in _cells(row):
            self.reading.spend("cells")
            properties = cell[0] if len(cell) and cell[0].tag == f"{W}tcPr" else None
            if value(properties, "vMerge", "restart") != "restart":
                cells.append(marks.MERGED_UP)
            elif value(properties, "hMerge", "restart") != "restart":
                cells.append(marks.MERGED_LEFT)
            else:
                cells.append(shown or "".join(map(self._in_cell, cell)))
            cells += self._filler(marks.MERGED_LEFT, int(value(properties, "gridSpan", "1")) - 1)
        return marks.row(cells) + "\n"

    def _filler(self, text: str, count: int) -> list[str]:
        if count > 0:
            self.reading.spend("cells", count)
            self.reading.spend("characters", count * len(text))
        return [text] * count

    def _in_cell(self, element: Element) -> str:
        return (
            f"[table: {self.block(element).strip()}]\n" if element.tag == f"{W}tbl" else self.block(element)
        )

    def _spans(self, parent: Element, inherited: Properties, address: str) -> Iterator[Span]:
        for child in parent:
            match local_name(child):
                case "r" if child.tag != f"{M}r":
                    yield from self._run(child, inherited, address)
                case "hyperlink":
                    link = self.relations.get(child.get(f"{R}id", ""))
                    anchor = f"#{child.get(f'{W}anchor')}" if child.get(f"{W}anchor") else ""
                    yield from self._spans(child, inherited, link.target + anchor if link else address)
                case "fldSimple":
                    yield from self._spans(
                        child, inherited, link_address(child.get(f"{W}instr", "")) or address
                    )
                case "sdt" if shown := control_value(child):
                    yield shown, PLAIN
                case "oMath" | "oMathPara":
                    yield equation(child), PLAIN
                case "del":
                    self.left_out.add(_DELETED)
                case "AlternateContent":
                    yield from next(
                        filter(None, (list(self._spans(one, inherited, address)) for one in child)), ()
                    )
                case name if not name.endswith(("Pr", "moveFrom")):
                    yield from self._spans(child, inherited, address)

    def _run(self, run: Element, inherited: Properties, address: str) -> Iterator[Span]:
        properties = inherited
        for child in run:
            name = local_name(child)
            if name == "rPr":
                properties = inherited | self.styles[value(child, "rStyle")] | run_properties(child)
            elif name == "fldChar":
                yield self._fields.step(child), PLAIN
            elif name == "instrText":
                self._fields.add_code(child.text or "")
            elif name in ("footnoteReference", "endnoteReference", "commentReference"):
                yield self.refer(name.removesuffix("Reference"), child.get(f"{W}id", "")), PLAIN
            elif is_on(properties.get("vanish")):
                self.left_out.add("hidden text")
            elif not self._fields.hide_text:
                look = _look(properties, address or self._fields.address)
                yield self._content(child, name, properties.get("font", "")), look

    def _content(self, element: Element, name: str, font: str) -> str:
        match name:
            case "t":
                text = element.text or ""
                if is_symbol_font(font):
                    return "".join(self._symbol(font, ord(character)) for character in text)
                return PRIVATE.sub(lambda found: self._symbol(font, ord(found[0])), text)
            case "sym":
                return self._symbol(element.get(f"{W}font", font), int(element.get(f"{W}char", "20"), 16))
            case "drawing" | "pict":
                return "".join(self._drawn(element, ""))
            case "object" | "contentPart":
                return self.reading.skip("an embedded object")
            case "ruby":
                parts = {local_name(part): marks.joined(self._spans(part, {}, "")) for part in element}
                return f"{parts.get('rubyBase', '')}({parts.get('rt', '')})"
            case "AlternateContent":  # Each alternative holds the same, for another version of Word.
                texts = ("".join(self._content(one, local_name(one), font) for one in way) for way in element)
                return next(filter(None, texts), "")
        return _CHARACTERS.get(name, "")

    def _symbol(self, font: str, code: int) -> str:
        return symbol(font, code) or self.reading.skip("a symbol")

    def _drawn(self, parent: Element, description: str) -> Iterator[str]:
        """The text boxes in a drawing, and the names of its other parts."""
        for child in parent:
            match local_name(child):
                case "docPr":
                    description = child.get("descr", "")
                case "txbxContent":
                    if text := self.blocks(child).strip():
                        yield f"[Text box: {text}]"
                case "textpath" if text := child.get("string", ""):  # Such as a watermark.
                    yield f"[Text box: {text}]"
                case "pic" | "imagedata" if len(child) or child.get(f"{R}id"):
                    yield self.reading.skip("a picture", description)
                case "graphicData" if not re.search(
                    "picture$|wordprocessing[A-Z]", uri := child.get("uri", "")
                ):
                    yield self.reading.skip(graphic_kind(uri), description)
                case _:
                    yield from self._drawn(child, description)


def _cells(parent: Element, shown: str = "") -> Iterator[tuple[Element, str]]:
    """A row's cells, each with the value of the content control that is wrapped around it, if any."""
    for child in parent:
        if child.tag == f"{W}tc":
            yield child, shown
        else:
            yield from _cells(child, control_value(child) if child.tag == f"{W}sdt" else shown)


def _look(properties: Properties, address: str) -> Look:
    if not properties and not address:
        return PLAIN
    alignment = properties.get("vertAlign")
    # Text can also be moved off the line by hand, in half points. A point or two is only a correction.
    position = properties.get("position", "")
    shift = int(position) if position.lstrip("-").isdigit() else 0
    # A smaller shift is enough if the text has its own size, as indices do.
    least = 2 if "sz" in properties else 5
    is_struck = is_on(properties.get("strike")) or is_on(properties.get("dstrike"))
    return Look(
        alignment == "superscript" or shift >= least,
        alignment == "subscript" or shift <= -least,
        is_struck,
        address,
    )
