"""Reads a PDF page by page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from typing import Any

import pypdfium2.raw as pdfium
from pypdfium2 import PdfDocument, PdfiumError

from tembory_nodes.chat.documents.pdf import columns, tables
from tembory_nodes.chat.documents.pdf.annotations import Annotations, keep_ticks
from tembory_nodes.chat.documents.pdf.graphics import Graphics, read_graphics
from tembory_nodes.chat.documents.pdf.lines import Rules, make_lines, place
from tembory_nodes.chat.documents.pdf.mirrored import set_as_drawn
from tembory_nodes.chat.documents.pdf.scans import is_scan
from tembory_nodes.chat.documents.pdf.unseen import unseen_words
from tembory_nodes.chat.documents.pdf.words import Box, Word, is_wide, read_words, turn
from tembory_nodes.chat.documents.reading import Reading, encrypted, listed
from tembory_nodes.chat.documents.text import UNPRINTABLE
from tembory_nodes.contract.errors import InvalidInput

_SMALLEST_PICTURE_POINTS = 6  # A thinner picture is a line or a bullet, and isn't reported as unread.


def read_pdf(data: bytes, reading: Reading) -> str:
    texts, scanned = [], []
    with closing(_open(data, reading)) as document:
        reading.spend("pages", len(document))
        # pypdfium2 sets up forms only where the file declares one, and many files forget to.
        host = pdfium.FPDF_FORMFILLINFO(version=2)
        forms = pdfium.FPDFDOC_InitFormFillEnvironment(document, host)
        try:
            for index in range(len(document)):
                reading.place = f"page {index + 1}"
                text, is_scanned = _read_page(document, forms, index, reading)
                texts += [reading.counted(text)] if text else []
                scanned += [index + 1] if is_scanned else []
        finally:
            pdfium.FPDFDOC_ExitFormFillEnvironment(forms)
        if scanned and (len(scanned) == len(texts) or not reading.skip_scanned_pages):
            raise _no_text(reading.name, scanned, is_whole=len(scanned) == len(texts))
        reading.place = ""
        return "\n\n".join([*texts, *_beside_the_pages(document, reading)])


def _open(data: bytes, reading: Reading) -> Any:
    try:
        return PdfDocument(data)
    except PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise encrypted(reading.name) from None
        raise


def _no_text(name: str, pages: list[int], is_whole: bool) -> InvalidInput:
    other_way = "attach the pages as images" if is_whole else "set skipScannedPages"
    return InvalidInput(
        f"{name} has no text on page {listed([str(page) for page in pages])}: "
        f"it is a scan, or its font can't be read. Run OCR first, or {other_way}.",
        code="document_has_no_text",
        pages=pages,
    )


def _beside_the_pages(document: Any, reading: Reading) -> Iterator[str]:
    for index in range(document.count_attachments()):
        reading.spend("parts")
        yield reading.skip(f"the attached file {document.get_attachment(index).get_name()}")
    if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
        yield reading.skip("an XFA form, which has to be printed to PDF first")


def _read_page(document: Any, forms: Any, index: int, reading: Reading) -> tuple[str, bool]:
    """The page's text, and whether the page is a scan."""
    with closing(document[index]) as page:
        keep_ticks(page)
        pdfium.FORM_OnAfterLoadPage(page, forms)
        try:
            graphics, sheet = read_graphics(page.raw, reading), Box(*page.get_bbox())
            text_page = page.get_textpage()
            words = read_words(text_page.raw, reading)
            shown = [word for word in words if sheet.holds(*word.box.centre) or sheet.overlap(word.box)]
            unseen = unseen_words(page, text_page.raw, shown, graphics)
            shown = [word for word in shown if word.index not in unseen]
            are_signs_sure = set_as_drawn(page, text_page.raw, shown)
            is_scanned = is_scan(page, text_page.raw, words, graphics)
            angle = next(iter(_by_direction(shown)), 0)
            annotations = Annotations(document, forms, index, shown, angle, reading)
            annotations.read(page)
        finally:
            pdfium.FORM_OnBeforeClosePage(page, forms)
    if is_scanned:
        reading.skip("a scanned page")
        legible = [word for word in shown if not UNPRINTABLE.search(word.text)]
        parts = [
            f"[Page {index + 1} is a scan, and could not be read.]",
            *_lay_out(legible + annotations.added, graphics, reading),
        ]
    else:
        parts = [
            *_lay_out(shown + annotations.added, graphics, reading),
            *map(reading.skip, _unread(words, shown, graphics)),
        ]
    if not are_signs_sure:
        parts.append(reading.doubt("which way brackets and signs such as < point in right-to-left text"))
    return "\n".join([*parts, *dict.fromkeys(annotations.notes)]), is_scanned


def _unread(words: list[Word], shown: list[Word], graphics: Graphics) -> Iterator[str]:
    if any(min(picture.width, picture.height) >= _SMALLEST_PICTURE_POINTS for picture in graphics.pictures):
        yield "a picture"
    if graphics.has_drawing(shown):
        yield "a drawing"
    if any(UNPRINTABLE.search(word.text) for word in shown):
        yield "characters that their font does not name"
    if len(shown) < len(words):
        yield "hidden text"


def _by_direction(words: list[Word]) -> dict[float, list[Word]]:
    """The words by the angle of their lines, with the most text first. A scan's lines tilt a little."""
    groups = defaultdict(list)
    for word in words:
        groups[round(word.angle / 15) * 15 % 360].append(word)
    ordered = sorted(groups.items(), key=lambda group: -sum(len(word.text) for word in group[1]))
    return {
        rough + median((word.angle - rough + 180) % 360 - 180 for word in group): group
        for rough, group in ordered
    }


def _lay_out(words: list[Word], graphics: Graphics, reading: Reading) -> list[str]:
    """The page in its main direction, and then what runs another way, such as a watermark."""
    directions = _by_direction(words)
    main = next(iter(directions), 0)
    for angle in list(directions):
        if round(angle - main) % 180 == 90 and (headings := _headings(directions[angle], angle, main)):
            directions[main] += headings
            del directions[angle]
    texts: list[str] = []
    for angle, group in directions.items():
        rules = Rules(graphics if angle == main else Graphics(), angle)
        placed = [part for word in group for part in rules.cut(place(word, angle))]
        texts += (tables.write(block, reading) for block in columns.blocks(placed, rules))
    return ["\n\n".join(texts)] if texts else []


def _headings(words: list[Word], angle: float, main: float) -> list[Word]:
    """Upright headings of narrow columns as level words, so that each stays above its column."""
    lines = make_lines([place(word, angle) for word in words], Rules(Graphics(), angle))
    starts = Counter(round(phrase.left / 4) for line in lines for phrase in line.phrases)
    if len(lines) < 2 or len(starts) > 1 or any(len(line.phrases[0].text) > 40 for line in lines):
        return []
    if is_wide(words[0]) and lines[0].baseline - lines[1].baseline < 2 * lines[0].size:
        return []  # Lines of vertical writing.
    headings = []
    for line in lines:
        phrase = line.phrases[0]
        box = Box(phrase.left, line.baseline, phrase.right, line.baseline + 0.7 * line.size).turned(-angle)
        headings.append(Word(phrase.text, box, turn(phrase.left, line.baseline, -angle), line.size, main))
    return headings
