"""Finds text that nobody sees: white on white, blacked out, or painted over and typed anew."""

from ctypes import addressof
from typing import Any

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents.pdf.graphics import Graphics, shade
from tembory_nodes.chat.documents.pdf.words import Box, Word

_PIXELS = 1200
_LIGHT, _DARK = 245, 40


def unseen_words(page: Any, text_page: Any, words: list[Word], graphics: Graphics) -> set[int]:
    """The indexes of the words without which the page looks just the same. Drawing is slow, so few are tried."""
    suspects = []
    for word in words:
        drawn = pdfium.FPDFText_GetTextObject(text_page, word.index)
        if drawn and _is_suspect(word, drawn, graphics):
            suspects.append((word, drawn, pdfium.FPDFTextObj_GetTextRenderMode(drawn)))
    if not suspects:
        return set()
    scale = _PIXELS / max(page.get_size())
    bitmap = page.render(scale, grayscale=True, draw_annots=False)
    for _, drawn, _ in suspects:
        pdfium.FPDFTextObj_SetTextRenderMode(drawn, pdfium.FPDF_TEXTRENDERMODE_INVISIBLE)
    without = page.render(scale, grayscale=True, draw_annots=False)
    for _, drawn, mode in suspects:
        pdfium.FPDFTextObj_SetTextRenderMode(drawn, mode)
    seen, bare = bytes(bitmap.buffer), bytes(without.buffer)
    return {
        word.index
        for word, _, _ in suspects
        if (rows := _rows(word.box, bitmap, page)) and all(seen[row] == bare[row] for row in rows)
    }


def _is_suspect(word: Word, drawn: Any, graphics: Graphics) -> bool:
    """What lies on or under a picture may be the result of OCR, and is left alone."""
    x, y = word.box.centre
    order = graphics.text_order.get(addressof(drawn.contents), 0)
    is_covered = any(
        (fill.order > order or fill.shade < _DARK) and fill.box.holds(x, y) for fill in graphics.fills
    )
    return (is_covered or shade(drawn) > _LIGHT) and not any(box.holds(x, y) for box in graphics.pictures)


def _rows(box: Box, bitmap: Any, page: Any) -> list[slice]:
    """The pixels of the box, row by row."""
    convert = bitmap.get_posconv(page).to_bitmap
    xs, ys = map(sorted, zip(convert(box.left, box.bottom), convert(box.right, box.top), strict=True))
    left, right = max(0, xs[0]), min(bitmap.width, xs[1] + 1)
    starts = (y * bitmap.stride for y in range(max(0, ys[0]), min(bitmap.height, ys[1] + 1)))
    return [slice(start + left, start + right) for start in starts if left < right]
