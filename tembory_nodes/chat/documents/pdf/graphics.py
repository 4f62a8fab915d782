"""What a page shows besides text: pictures, drawings and straight lines."""

from collections.abc import Iterator
from ctypes import c_float
from dataclasses import dataclass, field
from typing import Any

import pypdfium2.raw as pdfium
from pypdfium2 import PdfMatrix

from tembory_nodes.chat.documents.pdf.words import Box
from tembory_nodes.chat.documents.reading import Reading

_THIN = 2.5
_RECTANGLE_SEGMENTS = 5


@dataclass
class Graphics:
    pictures: list[Box] = field(default_factory=list)
    rules: list[Box] = field(default_factory=list)
    """Straight lines, and the sides of rectangles."""
    strokes: list[Box] = field(default_factory=list)
    """Straight lines alone."""
    curves: int = 0
    """How many segments all other shapes have."""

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
    for drawn, kind, matrix in _objects(page, None, reading):
        if kind in (pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_PATH):
            pdfium.FPDFPageObj_GetBounds(drawn, *sides)
            box = Box(*(side.value for side in sides))
            box = Box(*matrix.on_rect(*box)) if matrix else box
            if kind == pdfium.FPDF_PAGEOBJ_IMAGE:
                graphics.pictures.append(box)
            else:
                graphics.add_path(box, pdfium.FPDFPath_CountSegments(drawn))
    return graphics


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
