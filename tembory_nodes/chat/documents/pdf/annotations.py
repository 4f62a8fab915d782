"""What was added to a page: links, form fields, typed-on text, comments, stamps and marks."""

from collections.abc import Callable, Iterator
from ctypes import POINTER, cast, create_string_buffer
from dataclasses import dataclass, field
from typing import Any

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.pdf.words import Box, Word, read_words, turn
from tembory_nodes.chat.documents.reading import Reading

_UNSEEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_MARKUP = {
    pdfium.FPDF_ANNOT_HIGHLIGHT: "Highlighted",
    pdfium.FPDF_ANNOT_UNDERLINE: "Underlined",
    pdfium.FPDF_ANNOT_SQUIGGLY: "Underlined",
    pdfium.FPDF_ANNOT_REDACT: "Marked for redaction",
    pdfium.FPDF_ANNOT_SQUARE: "Framed",
    pdfium.FPDF_ANNOT_CIRCLE: "Circled",
}
_NOT_READ = {
    pdfium.FPDF_ANNOT_INK: "handwriting or a drawing",
    pdfium.FPDF_ANNOT_LINE: "a drawing",
    pdfium.FPDF_ANNOT_POLYGON: "a drawing",
    pdfium.FPDF_ANNOT_POLYLINE: "a drawing",
    pdfium.FPDF_ANNOT_FILEATTACHMENT: "an attached file",
    pdfium.FPDF_ANNOT_SOUND: "a recording",
    pdfium.FPDF_ANNOT_MOVIE: "a recording",
    pdfium.FPDF_ANNOT_SCREEN: "a recording",
    pdfium.FPDF_ANNOT_RICHMEDIA: "an embedded object",
    pdfium.FPDF_ANNOT_THREED: "an embedded object",
}
_NO_COVERS = (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_WIDGET, pdfium.FPDF_ANNOT_POPUP)
_BOXES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)


def _annotations(page: Any) -> Iterator[Any]:
    """The page's annotations. Each is closed when the next one is requested."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        yield annotation
        pdfium.FPDFPage_CloseAnnot(annotation)


def keep_ticks(page: Any) -> None:
    """Keep the ticks of boxes that have a value but no appearance state, which PDFium would clear on loading."""
    for widget in _annotations(page):
        if _entry(widget, "FT") == "Btn" and not _entry(widget, "AS") and (value := _entry(widget, "V")):
            state = create_string_buffer(f"{value}\0".encode("utf-16-le"))
            pdfium.FPDFAnnot_SetStringValue(widget, b"AS", cast(state, POINTER(pdfium.FPDF_WCHAR)))


def covers(page: Any) -> list[Box]:
    """Where annotations lie that may hide what is under them."""
    return [_box(one) for one in _annotations(page) if pdfium.FPDFAnnot_GetSubtype(one) not in _NO_COVERS]


@dataclass
class Annotations:
    """Marks the page's words, adds those that stand among them, and collects notes for the page's end."""

    document: Any
    forms: Any
    page_index: int
    words: list[Word]
    angle: float
    """The direction of the page's text."""
    reading: Reading
    added: list[Word] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def read(self, page: Any) -> None:
        self.reading.spend("drawn objects", pdfium.FPDFPage_GetAnnotCount(page))
        stamps = []
        for annotation in _annotations(page):
            if annotation and not pdfium.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
                kind, contents = pdfium.FPDFAnnot_GetSubtype(annotation), _entry(annotation, "Contents")
                if kind == pdfium.FPDF_ANNOT_STAMP or (kind == pdfium.FPDF_ANNOT_FREETEXT and not contents):
                    stamps.append((_box(annotation), _entry(annotation, "Name"), contents))
                else:
                    self._read_one(annotation, kind, contents)
        if stamps:
            self._read_stamps(page, stamps)

    def _read_one(self, annotation: Any, kind: int, contents: str) -> None:
        if kind == pdfium.FPDF_ANNOT_WIDGET:
            self._read_field(annotation)
        elif kind == pdfium.FPDF_ANNOT_FREETEXT:
            self._place(f"[Typed on: {contents}]", _box(annotation))
        elif kind == pdfium.FPDF_ANNOT_LINK:
            self._read_link(annotation)
        elif kind != pdfium.FPDF_ANNOT_POPUP:
            covered = self._covered(annotation) if kind in (*_MARKUP, pdfium.FPDF_ANNOT_STRIKEOUT) else []
            quote = _text(covered)
            if kind == pdfium.FPDF_ANNOT_STRIKEOUT:
                for word in covered:
                    word.look = word.look._replace(struck=True)
            elif kind in _NOT_READ:
                self.notes.append(self.reading.skip(_NOT_READ[kind]))
            elif quote and not contents:
                self.notes.append(f'[{_MARKUP[kind]}: "{quote}"]')
            if contents:
                self.notes.append(marks.comment(_entry(annotation, "T"), contents, quote))

    def _covered(self, annotation: Any) -> list[Word]:
        boxes, corners = [], pdfium.FS_QUADPOINTSF()
        for index in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
            pdfium.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
            xs, ys = ([getattr(corners, f"{axis}{n}") for n in range(1, 5)] for axis in "xy")
            boxes.append(Box(min(xs), min(ys), max(xs), max(ys)))
        boxes = boxes or [_box(annotation)]
        return [word for word in self.words if any(box.holds(*word.box.centre) for box in boxes)]

    def _read_link(self, annotation: Any) -> None:
        action = pdfium.FPDFLink_GetAction(pdfium.FPDFAnnot_GetLink(annotation))
        buffer = create_string_buffer(pdfium.FPDFAction_GetURIPath(self.document, action, None, 0) or 1)
        pdfium.FPDFAction_GetURIPath(self.document, action, buffer, len(buffer))
        if address := buffer.value.decode(errors="replace"):
            covered = self._covered(annotation)
            for word in covered:
                word.look = word.look._replace(address=address)
            if not covered:
                self.notes.append(f"[Link: {address}]")

    def _read_field(self, widget: Any) -> None:
        def about(function: Any) -> str:
            return _string(function, self.forms, widget)

        kind = pdfium.FPDFAnnot_GetFormFieldType(self.forms, widget)
        name = about(pdfium.FPDFAnnot_GetFormFieldAlternateName) or about(pdfium.FPDFAnnot_GetFormFieldName)
        value, box = about(pdfium.FPDFAnnot_GetFormFieldValue), _box(widget)
        name, tick = name or _entry(widget, "T"), ""
        if kind in _BOXES:
            state = _entry(widget, "AS")  # A viewer shows the widget's own state, whatever the field's value.
            value = state if value in ("", "Off") or state in ("", "Off") else value
            tick = marks.tick(state not in ("", "Off")) + " " if box.width else ""
        elif kind == pdfium.FPDF_FORMFIELD_SIGNATURE:
            value = "signed" if pdfium.FPDFAnnot_HasKey(widget, b"V") else ""
        else:
            value = ", ".join(self._chosen(widget)) or value or _entry(widget, "V")
        if value or tick:
            self._place(f"{tick}[Form field {name}: {value or 'Off'}]", box)

    def _chosen(self, widget: Any) -> Iterator[str]:
        """The labels of a list's selected options. The field's own value holds only their codes."""
        for index in range(pdfium.FPDFAnnot_GetOptionCount(self.forms, widget)):
            if pdfium.FPDFAnnot_IsOptionSelected(self.forms, widget, index):
                yield _string(pdfium.FPDFAnnot_GetOptionLabel, self.forms, widget, index)

    def _read_stamps(self, page: Any, stamps: list[tuple[Box, str, str]]) -> None:
        """Read the stamps' words. They are only in a stamp's appearance, which PDFium reads once the page is
        flattened.
        """
        pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)
        flat = self.document[self.page_index]
        known = {(word.text, word.origin) for word in self.words}
        drawn = read_words(flat.get_textpage().raw, self.reading)
        drawn = [word for word in drawn if (word.text, word.origin) not in known]
        flat.close()
        for box, name, contents in stamps:
            shown = _text([word for word in drawn if box.holds(*word.box.centre)])
            said = "; ".join(dict.fromkeys(filter(None, [shown or name, contents])))
            self.notes.append(f"[Stamp: {said}]" if said else self.reading.skip("a stamp"))

    def _place(self, text: str, box: Box) -> None:
        """Puts text on the line of the page that its box starts in."""
        if not box.width:
            self.notes.append(text)
            return
        level = box.turned(self.angle)
        size = min(max(level.height, 6), 10)
        baseline = level.top - min(level.height, 24) / 2 - 0.3 * size
        self.added.append(Word(text, box, turn(level.left, baseline, -self.angle), size, self.angle, True))


def _text(words: list[Word]) -> str:
    follows = [None, *(word.index + len(word.text) for word in words)]
    pairs = zip(words, follows, strict=False)
    return "".join(word.text if word.index == end else f" {word.text}" for word, end in pairs).strip()


def _box(annotation: Any) -> Box:
    pdfium.FPDFAnnot_GetRect(annotation, rect := pdfium.FS_RECTF())
    (left, right), (bottom, top) = sorted([rect.left, rect.right]), sorted([rect.bottom, rect.top])
    return Box(left, bottom, right, top)


def _entry(annotation: Any, key: str) -> str:
    return _string(pdfium.FPDFAnnot_GetStringValue, annotation, key.encode())


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Get a string from PDFium, which takes two calls: one for its length, and one to fill a buffer."""
    buffer = create_string_buffer(function(*arguments, None, 0))
    function(*arguments, cast(buffer, POINTER(pdfium.FPDF_WCHAR)), len(buffer))
    return " ".join(buffer.raw.decode("utf-16-le", errors="replace").rstrip("\0").split())
