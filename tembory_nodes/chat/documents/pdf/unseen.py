"""Finds text that nobody sees: white on white, blacked out, or painted over and typed anew."""

import math
from collections import defaultdict
from ctypes import addressof
from functools import partial
from typing import Any

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents.pdf.annotations import covers
from tembory_nodes.chat.documents.pdf.graphics import Graphics, shade
from tembory_nodes.chat.documents.pdf.words import Box, Word

_PIXELS = 1200  # The rendered page's longer side.
_LIGHT, _DARK = 245, 40  # Shades. Lighter text may be white on white, and a darker fill a black bar.


def unseen_words(page: Any, text_page: Any, words: list[Word], graphics: Graphics) -> set[int]:
    """The indexes of the words whose removal does not change the rendered page. Only suspects are tested, for
    speed.
    """
    # Each font size is tested separately, or a watermark would make the words that it crosses seem visible.
    suspects, annotated = defaultdict(list), covers(page)
    for word in words:
        drawn = pdfium.FPDFText_GetTextObject(text_page, word.index)
        if drawn and _is_suspect(word, drawn, graphics, annotated):
            suspects[round(math.log2(word.size))].append(
                (word, drawn, pdfium.FPDFTextObj_GetTextRenderMode(drawn))
            )
    if not suspects:
        return set()
    render = partial(page.render, _PIXELS / max(page.get_size()), grayscale=True, draw_annots=bool(annotated))
    bitmap, unseen = render(), set()
    seen = bytes(bitmap.buffer)
    for group in suspects.values():
        for _, drawn, _ in group:
            pdfium.FPDFTextObj_SetTextRenderMode(drawn, pdfium.FPDF_TEXTRENDERMODE_INVISIBLE)
        without = render()
        bare = bytes(without.buffer)
        for word, drawn, mode in group:
            pdfium.FPDFTextObj_SetTextRenderMode(drawn, mode)
            # The rim is left out, where the next word or the edge of a cover may show.
            dx, dy = min(word.box.width / 4, 1), word.box.height / 5
            core = Box(word.box.left + dx, word.box.bottom + dy, word.box.right - dx, word.box.top - dy)
            rows = pixel_rows(core if any(map(str.isalnum, word.text)) else word.box, bitmap, page)
            if rows and all(seen[row] == bare[row] for row in rows):
                unseen.add(word.index)
    return unseen


def _is_suspect(word: Word, drawn: Any, graphics: Graphics, annotated: list[Box]) -> bool:
    """Whether the word is covered or nearly white. Words on a picture may come from OCR, and are never
    suspects.
    """
    x, y = word.box.centre
    order = graphics.text_order.get(addressof(drawn.contents), 0)
    is_covered = any(box.holds(x, y) for box in annotated) or any(
        (fill.order > order or fill.shade < _DARK) and fill.box.holds(x, y) for fill in graphics.fills
    )
    return (is_covered or shade(drawn) > _LIGHT) and not any(box.holds(x, y) for box in graphics.pictures)


def pixel_rows(box: Box, bitmap: Any, page: Any) -> list[slice]:
    """The pixels of the box, row by row."""
    convert = bitmap.get_posconv(page).to_bitmap
    xs, ys = map(sorted, zip(convert(box.left, box.bottom), convert(box.right, box.top), strict=True))
    left, right = max(0, xs[0]), min(bitmap.width, xs[1] + 1)
    starts = (y * bitmap.stride for y in range(max(0, ys[0]), min(bitmap.height, ys[1] + 1)))
    return [slice(start + left, start + right) for start in starts if left < right]
