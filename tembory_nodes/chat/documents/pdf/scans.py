"""Tells a picture of a page from a page of text. A scan may carry some text, and text may lie on a picture."""

import re
from typing import Any

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents.pdf.graphics import Graphics
from tembory_nodes.chat.documents.pdf.words import Box, Word, is_invisible
from tembory_nodes.chat.documents.text import UNPRINTABLE

_LETTER = re.compile(r"[^\W\d_]")
_MARGIN_SHARE = (
    0.08  # The share of the page at each edge, where scanners and fax machines add their own text.
)
_SMALL_PRINT_POINTS = 14  # Larger text counts as the page's body, even in the margin.
_STAMP_CHARACTERS = 100  # A stamp on a scan has at most this much text.
_OUTLINED_TEXT_SEGMENTS = 400  # More curves on a page without text are letters drawn as shapes.
_PIXELS = 1000  # The rendered page's longer side.
_DARK_AS_ONE = bytes(int(shade < 160) for shade in range(256))


def is_scan(page: Any, text_page: Any, words: list[Word], graphics: Graphics) -> bool:
    text = "".join(word.text for word in words)
    if len(UNPRINTABLE.findall(text)) * 4 > len(text):  # Over a quarter of the text is garbled.
        return True
    if len(text) <= 8 and not _LETTER.search(text):  # A page number at most.
        return bool(graphics.pictures) or graphics.curves > _OUTLINED_TEXT_SEGMENTS
    sheet = Box(*page.get_bbox())
    covered = sum(sheet.overlap(picture) for picture in graphics.pictures) / max(1, sheet.overlap(sheet))
    if covered < 0.25 or any(is_invisible(text_page, word) for word in words):
        return False
    dx, dy = sheet.width * _MARGIN_SHARE, sheet.height * _MARGIN_SHARE
    body = Box(sheet.left + dx, sheet.bottom + dy, sheet.right - dx, sheet.top - dy)
    in_body = sum(
        len(word.text) for word in words if word.size > _SMALL_PRINT_POINTS or body.holds(*word.box.centre)
    )
    if in_body > _STAMP_CHARACTERS or len(text) > 4 * _STAMP_CHARACTERS:
        return False
    # A few words are either a stamp on a scan, or a short letter on its letterhead. The picture decides.
    return not in_body or (covered > 0.6 and _shows_print(page, sheet))


def _shows_print(page: Any, sheet: Box) -> bool:
    """Whether many rows of the page's pictures change between dark and light as often as lines of text do."""
    for drawn in list(page.get_objects([pdfium.FPDF_PAGEOBJ_TEXT])):
        pdfium.FPDFTextObj_SetTextRenderMode(drawn, pdfium.FPDF_TEXTRENDERMODE_INVISIBLE)
    bitmap = page.render(_PIXELS / max(sheet.width, sheet.height), grayscale=True, draw_annots=False)
    pixels = bytes(bitmap.buffer).translate(_DARK_AS_ONE)
    rows = (pixels[start : start + bitmap.width] for start in range(0, len(pixels), bitmap.stride))
    # A row through a line of print has many dark runs. A page of print has over 6% of such rows.
    return bool(sum(row.count(b"\0\1") >= 15 for row in rows) > bitmap.height * 0.06)
