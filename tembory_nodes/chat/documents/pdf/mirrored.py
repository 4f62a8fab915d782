"""Finds which way brackets and signs such as < point on lines of Hebrew or Arabic.

Some programs store the sign that was typed and others its mirror image, and PDFium mirrors some of them
again. So only the rendered page can be trusted.
"""

from ctypes import c_double
from statistics import fmean
from typing import Any

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents.pdf.unseen import pixel_rows
from tembory_nodes.chat.documents.pdf.words import (
    CLOSING,
    MIRROR,
    OPENING,
    RIGHT_TO_LEFT,
    Box,
    Word,
    is_invisible,
)

_PIXELS = 3400  # The rendered page's longer side. It is large, so that a bracket's curve shows.


def set_as_drawn(page: Any, text_page: Any, words: list[Word]) -> bool:
    """Change each such sign to the one that is drawn on the page. Returns whether all could be recognised."""
    lines = {round(word.origin[1]) for word in words if RIGHT_TO_LEFT.match(word.text)}
    signs = [word for word in words if word.text in MIRROR and round(word.origin[1]) in lines]
    if not signs:
        return not any(word.angle for word in words if lines and word.text in MIRROR)
    turned = {"rotation": -page.get_rotation() % 360}
    bitmap = page.render(_PIXELS / max(page.get_size()), grayscale=True, draw_annots=False, **turned)
    pixels, is_sure = bytes(bitmap.buffer), True
    for sign in signs:
        left, right, bottom, top = sides = [c_double() for _ in range(4)]
        pdfium.FPDFText_GetCharBox(text_page, sign.index, *sides)
        box = Box(left.value, bottom.value, right.value, top.value)
        bulge = _bulge([pixels[row] for row in pixel_rows(box, bitmap, page)])
        # A sign that is nearly straight, or is turned or invisible, can't be recognised.
        if abs(bulge) < 0.03 or sign.angle or is_invisible(text_page, sign):
            is_sure = False
        elif sign.text in (OPENING if bulge > 0 else CLOSING):
            sign.text = MIRROR[sign.text]
    return is_sure


def _bulge(rows: list[bytes]) -> float:
    """How far the ink of the middle lies right of that at the ends, as a share of the width."""
    shades = sorted(b"".join(rows)) or [0]
    paper = max(shades[0], shades[-1], key=shades.count)
    inked = ([x for x, shade in enumerate(row) if abs(shade - paper) > 60] for row in rows)
    centres = [fmean(ink) for ink in inked if ink]
    if len(centres) < 6:
        return 0
    end, middle = max(1, len(centres) // 8), len(centres) // 2
    return (fmean(centres[middle - 1 : middle + 1]) - fmean(centres[:end] + centres[-end:])) / len(rows[0])
