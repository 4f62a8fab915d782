"""What a page shows besides text: pictures, drawings and straight lines."""

from collections.abc import Iterator
from ctypes import addressof, c_float, c_int, c_uint
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium
from pypdfium2 import PdfMatrix

from tembory_nodes.chat.documents.pdf.words import Box
from tembory_nodes.chat.documents.reading import Reading

_THIN = 2.5
_RECTANGLE_SEGMENTS = 5


class Fill(NamedTuple):
    """A filled rectangle."""

    box: Box
    shade: int
    order: int


@dataclass
class Graphics:
    pictures: list[Box] = field(default_factory=list)
    rules: list[Box] = field(default_factory=list)
    """Straight lines, and the sides of rectangles."""
    strokes: list[Box] = field(default_factory=list)
    """Straight lines alone."""
    curves: int = 0
    """How many segments all other shapes have."""
    fills: list[Fill] = field(default_factory=list)
    text_order: dict[int, int] = field(default_factory=dict)
    """When each piece of text is drawn, by its address."""

    def add_path(self, box: Box, segments: int) -> None:
        if min(box.width, box.height) < _THIN:
            self.rules.append(box)
            self.strokes.append(box)
        elif segments > _RECTANGLE_SEGMENTS + 1:
            self.curves += segments
        elif segments >= _RECTANGLE_SEGMENTS:
            self.rules += [box._replace(right=box.left), box._replace(left=box.right)]
            self.rules += [box._replace(top=box.bottom), box._replace(bottom=box.top)]


def read_graphics(page: Any, reading: Reading) -> Graphics:
    graphics = Graphics()
    sides = [c_float() for _ in range(4)]
    for order, (drawn, kind, matrix) in enumerate(_objects(page, None, reading)):
        if kind == pdfium.FPDF_PAGEOBJ_TEXT:
            graphics.text_order[addressof(drawn.contents)] = order
        elif kind in (pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_PATH):
            pdfium.FPDFPageObj_GetBounds(drawn, *sides)
            box = Box(*(side.value for side in sides))
            box = Box(*matrix.on_rect(*box)) if matrix else box
            if kind == pdfium.FPDF_PAGEOBJ_IMAGE:
                graphics.pictures.append(box)
                continue
            graphics.add_path(box, segments := pdfium.FPDFPath_CountSegments(drawn))
            if segments <= _RECTANGLE_SEGMENTS + 1 and min(box.width, box.height) > 2 * _THIN:
                pdfium.FPDFPath_GetDrawMode(drawn, is_filled := c_int(), c_int())
                graphics.fills += [Fill(box, shade(drawn), order)] if is_filled.value else []
    return graphics


def shade(drawn: Any) -> int:
    """From 0 for black to 255 for white."""
    pdfium.FPDFPageObj_GetFillColor(drawn, *(colour := [c_uint() for _ in "rgba"]))
    return sum(part.value for part in colour[:3]) // 3


def _objects(parent: Any, matrix: Any, reading: Reading) -> Iterator[tuple[Any, int, Any]]:
    """The objects of a page, or of a form if there is a `matrix`, each with the matrix to the page."""
    count = (pdfium.FPDFFormObj_CountObjects if matrix else pdfium.FPDFPage_CountObjects)(parent)
    reading.spend("drawn objects", count)
    for index in range(count):
        drawn = (pdfium.FPDFFormObj_GetObject if matrix else pdfium.FPDFPage_GetObject)(parent, index)
        if (kind := pdfium.FPDFPageObj_GetType(drawn)) != pdfium.FPDF_PAGEOBJ_FORM:
            yield drawn, kind, matrix
            continue
        pdfium.FPDFPageObj_GetMatrix(drawn, own := pdfium.FS_MATRIX())
        yield from _objects(drawn, PdfMatrix.from_raw(own).multiply(matrix or PdfMatrix()), reading)
