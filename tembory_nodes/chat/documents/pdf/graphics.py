"""What a page shows besides text: pictures, drawings and straight lines."""

from collections import defaultdict
from collections.abc import Iterator
from ctypes import addressof, c_float, c_int, c_uint
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium
from pypdfium2 import PdfMatrix

from tembory_nodes.chat.documents.pdf.words import Box, Word
from tembory_nodes.chat.documents.reading import Reading

_THIN_POINTS = 2.5  # A thinner shape counts as a line.
_RECTANGLE_SEGMENTS = 5  # One move and four sides.
_SMALLEST_FIGURE_POINTS = 20  # A smaller shape is a bullet or an icon.
_DRAWING_SEGMENTS = 150  # A page whose shapes have more segments than this holds a drawing.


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
    has_figure: bool = False
    """Whether there is a large shape that is no frame, such as the line or the slice of a chart."""
    fills: list[Fill] = field(default_factory=list)
    text_order: dict[int, int] = field(default_factory=dict)
    """When each piece of text is drawn, by its address."""

    def add_path(self, box: Box, segments: int) -> None:
        if min(box.width, box.height) < _THIN_POINTS:
            self.rules.append(box)
            self.strokes.append(box)
        elif segments > _RECTANGLE_SEGMENTS + 1:
            self.curves += segments
        elif segments >= _RECTANGLE_SEGMENTS:
            self.rules += [box._replace(right=box.left), box._replace(left=box.right)]
            self.rules += [box._replace(top=box.bottom), box._replace(bottom=box.top)]

    def has_drawing(self, words: list[Word]) -> bool:
        return self.has_figure or self.curves > _DRAWING_SEGMENTS or self._has_bars(words)

    def _has_bars(self, words: list[Word]) -> bool:
        """The bars of a chart are equally thick, start on one line, and differ in length. Shaded cells don't."""
        upright, level = defaultdict(set), defaultdict(list)
        for box in (fill.box for fill in self.fills if fill.shade < 250):
            for base in (box.bottom, box.top):
                upright[round(box.width), round(base)].add((round(box.left), round(box.height)))
            for base in (box.left, box.right):
                level[round(box.height), round(base)].append(box)
        if any(
            all(max(sizes) - min(sizes) > 2 for sizes in zip(*bars, strict=True)) for bars in upright.values()
        ):
            return True
        # Highlighted lines of text look like horizontal bars, but text fills them.
        return any(
            len({round(bar.width / 3) for bar in bars}) > 1
            and any(sum(bar.overlap(word.box) for word in words) < 0.1 * bar.overlap(bar) for bar in bars)
            and len({round(bar.bottom) for bar in bars}) == len(bars)
            for bars in level.values()
        )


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
            if min(box.width, box.height) > _SMALLEST_FIGURE_POINTS and not graphics.has_figure:
                graphics.has_figure = _is_figure(drawn, segments)
            if segments <= _RECTANGLE_SEGMENTS + 1 and min(box.width, box.height) > 2 * _THIN_POINTS:
                pdfium.FPDFPath_GetDrawMode(drawn, is_filled := c_int(), c_int())
                graphics.fills += [Fill(box, shade(drawn), order)] if is_filled.value else []
    return graphics


def _is_figure(path: Any, segments: int) -> bool:
    """Whether the path is mostly slanted. Frames and grids have only straight sides and small round corners."""
    x, y, points = c_float(), c_float(), []
    for index in range(min(segments, _DRAWING_SEGMENTS)):
        segment = pdfium.FPDFPath_GetPathSegment(path, index)
        pdfium.FPDFPathSegment_GetPoint(segment, x, y)
        points.append(
            (x.value, y.value, pdfium.FPDFPathSegment_GetType(segment) != pdfium.FPDF_SEGMENT_MOVETO)
        )
    xs, ys, _ = zip(*points, strict=True)
    width, height = max(xs) - min(xs), max(ys) - min(ys)
    slanting = [
        abs(x1 - x0)
        for (x0, y0, _), (x1, y1, is_drawn) in pairwise(points)
        if is_drawn and abs(x1 - x0) > width / 1000 and abs(y1 - y0) > height / 1000
    ]
    return bool(sum(slanting) > 0.6 * width)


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
