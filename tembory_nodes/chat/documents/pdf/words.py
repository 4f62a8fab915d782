"""The words on a page, and where they stand."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from ctypes import addressof, c_double, create_string_buffer
from dataclasses import dataclass
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

from tembory_nodes.chat.documents.marks import PLAIN, Look
from tembory_nodes.chat.documents.reading import Reading, too_large
from tembory_nodes.chat.documents.symbols import PRIVATE, symbol

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff]")
OPENING, CLOSING = "([{<«‹≤", ")]}>»›≥"
MIRROR = dict(zip(OPENING + CLOSING, CLOSING + OPENING, strict=True))

_RIGHT_TO_LEFT_OR_MIRRORED = re.compile(f"{RIGHT_TO_LEFT.pattern}|[{re.escape(OPENING + CLOSING)}]")
_MAX_PAGE_CHARACTERS = 200_000
_LINE_END_HYPHENS = (0x02, 0xFFFE)  # The codes that PDFium gives to a hyphen at the end of a line.


class Box(NamedTuple):
    """In points from the page's bottom left."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def overlap(self, other: "Box") -> float:
        width = min(self.right, other.right) - max(self.left, other.left)
        return max(0, width) * max(0, min(self.top, other.top) - max(self.bottom, other.bottom))

    def turned(self, degrees: float) -> "Box":
        """The box as seen when text at this angle is held level."""
        if not degrees:
            return self
        corners = [turn(x, y, degrees) for x in (self.left, self.right) for y in (self.bottom, self.top)]
        xs, ys = zip(*corners, strict=True)
        return Box(min(xs), min(ys), max(xs), max(ys))


def turn(x: float, y: float, degrees: float) -> tuple[float, float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return x * cos + y * sin, y * cos - x * sin


@dataclass(slots=True)
class Word:
    """Characters that touch each other on one baseline. A word set in two fonts becomes two Words."""

    text: str
    box: Box
    origin: tuple[float, float]
    size: float
    angle: float = 0
    after_space: bool = False
    """Whether the file has a space before it, and not only a gap."""
    index: int = -1
    look: Look = PLAIN
    after_gap: bool = False
    """Whether PDFium takes the gap before it for a space, by the measures of the font."""
    ends: Sequence[float] = ()
    """Where each character ends."""
    is_spelled: bool = False
    """Whether it is drawn letter by letter. PDFium drops the spaces of such text."""


def read_words(text_page: Any, reading: Reading) -> list[Word]:
    count = pdfium.FPDFText_CountChars(text_page)
    if count > (most := int(_MAX_PAGE_CHARACTERS * reading.limits.scale)):
        raise too_large(reading.name, f"has more than {most:,} characters on one page")
    words = list(_words(text_page, count, RIGHT_TO_LEFT))
    if any(RIGHT_TO_LEFT.match(word.text) for word in words):
        words = list(_words(text_page, count, _RIGHT_TO_LEFT_OR_MIRRORED))
    _turn_vertical_writing(words)
    return words


def _words(text_page: Any, count: int, alone: re.Pattern[str]) -> Iterator[Word]:
    rect = pdfium.FS_RECTF()
    characters: list[str] = []
    ends: list[float] = []
    start, after_space, after_gap = 0, False, False
    left = bottom = right = top = last_left = 0.0
    for index in range(count + 1):
        character = _character(text_page, index) if index < count else "\n"
        if not character:
            continue
        is_space = character.isspace()
        if not is_space:
            pdfium.FPDFText_GetLooseCharBox(text_page, index, rect)
            x0, y0, x1, y1 = rect.left, rect.bottom, rect.right, rect.top
            is_level = abs(y0 - bottom) + abs(y1 - top) < 0.1
            is_ligature, last_left = (x0, y0, x1, y1) == (last_left, bottom, right, top), x0
            gap = (x0 - right) / (y1 - y0 or 1)
            widest = 0.08 if 0.08 < gap < 0.15 and _are_drawn_apart(text_page, start, index) else 0.15
            is_next = is_ligature or (is_level and -0.2 < gap < widest)
            # PDFium gives Hebrew and Arabic letters in either order, so each is placed on its own.
            if characters and is_next and not alone.search(characters[-1] + character):
                characters.append(character)
                ends += [x1] * len(character)
                right = x1
                continue
        if characters:
            word = _word(text_page, start, "".join(characters), Box(left, bottom, right, top))
            word.after_space, word.after_gap, word.ends = after_space, after_gap, ends
            word.is_spelled = after_gap and _are_drawn_apart(text_page, start, index - 1)
            yield word
            characters, after_space, after_gap = [], False, False
        if not is_space:
            characters, ends, start = [character], [x1] * len(character), index
            left, bottom, right, top = x0, y0, x1, y1
        elif index < count and not pdfium.FPDFText_IsGenerated(text_page, index):
            after_space = True
        elif character == " ":
            after_gap = True


def _character(text_page: Any, index: int) -> str:
    code = pdfium.FPDFText_GetUnicode(text_page, index)
    if 0x20 <= code < 0xD800:
        return chr(code)
    if code in _LINE_END_HYPHENS and pdfium.FPDFText_IsHyphen(text_page, index):
        return "-"
    if 0xD800 <= code < 0xE000:  # Emoji and rare Chinese characters come in two halves.
        pair = chr(code) + chr(pdfium.FPDFText_GetUnicode(text_page, index + 1))
        return "" if code >= 0xDC00 else pair.encode("utf-16", "surrogatepass").decode("utf-16", "replace")[0]
    character = chr(code) if 0 < code <= 0x10FFFF else "\ufffd"
    if PRIVATE.match(character):
        pdfium.FPDFText_GetFontInfo(text_page, index, font := create_string_buffer(128), len(font), None)
        return symbol(font.value.decode(errors="replace"), code) or character
    return unicodedata.normalize("NFKC", character) if "\ufb00" <= character <= "\ufeff" else character


def _word(text_page: Any, index: int, text: str, box: Box) -> Word:
    x, y, matrix = c_double(), c_double(), pdfium.FS_MATRIX()
    pdfium.FPDFText_GetCharOrigin(text_page, index, x, y)
    pdfium.FPDFText_GetMatrix(text_page, index, matrix)
    font_size = pdfium.FPDFText_GetFontSize(text_page, index)
    size = abs(font_size) * math.hypot(matrix.c, matrix.d)
    angle = math.degrees(math.atan2(matrix.b, matrix.a)) + (180 if font_size < 0 else 0)
    if not box.height / 3 < size < box.height * 3 and angle == 0:  # A font of bitmaps has a scale of its own.
        size = box.height
    if pdfium.FPDFText_HasUnicodeMapError(text_page, index) and not text.isascii():
        text = "\ufffd" * len(text)
    return Word(text, box, (x.value, y.value), max(size, 1), angle % 360, index=index)


def _are_drawn_apart(text_page: Any, first: int, second: int) -> bool:
    one, other = (pdfium.FPDFText_GetTextObject(text_page, index) for index in (first, second))
    return bool(one and other) and addressof(one.contents) != addressof(other.contents)


def _turn_vertical_writing(words: list[Word]) -> None:
    """Give vertical Chinese and Japanese text an angle. It runs down the page in upright characters."""
    runs: list[list[Word]] = []
    for before, word in zip([None, *words], words, strict=False):
        if len(word.text) > 2:  # Two digits may share a square.
            continue
        if before and runs and runs[-1][-1] is before and _is_below(before, word, runs[-1][0].size):
            runs[-1].append(word)
        elif is_wide(word):
            runs.append([word])
    # A table's column of single characters has more room between them.
    tight = [run for run in runs if run[0].origin[1] - run[-1].origin[1] < 1.2 * run[0].size * (len(run) - 1)]
    lines = [run for run in tight if len(run) > 2]
    is_all = sum(map(len, tight)) > 0.6 * sum(len(word.text) for word in words if is_wide(word))
    firsts, starts = {line[0].index for line in lines}, [line[0].box for line in lines]
    for run in runs:
        if is_all or run[0].index in firsts or _is_beside(run[0], starts):
            _stack(run)


def _stack(line: list[Word]) -> None:
    """Give each character an equal square. Punctuation is drawn off centre, and would otherwise be sorted
    wrongly.
    """
    box, size = line[0].box, max(word.size for word in line)
    top, step = box.top, (box.top - line[-1].box.bottom) / len(line)
    for word in line:
        word.box = box._replace(bottom=top - step, top=top)
        word.angle, word.origin, word.size = 270, (box.centre[0], top), size
        top -= step


def is_wide(word: Word) -> bool:
    return unicodedata.east_asian_width(word.text[0]) in "WF"


def _is_below(upper: Word, lower: Word, size: float) -> bool:
    is_in_line = abs(upper.box.centre[0] - lower.box.centre[0]) < 0.7 * size
    slack = 0 if (upper.text + lower.text).isalnum() else 0.9
    return is_in_line and 0.3 - slack < (upper.origin[1] - lower.origin[1]) / size < 1.6 + slack


def _is_beside(word: Word, starts: list[Box]) -> bool:
    """Whether the word starts a line next to a vertical one. A paragraph's last line may be too short to tell
    alone.
    """
    box, size = word.box, word.size
    return any(0 < start.left - box.left < 2.5 * size and abs(start.top - box.top) < size for start in starts)


def is_invisible(text_page: Any, word: Word) -> bool:
    """Whether the word is drawn invisibly, as OCR does over the picture of a page."""
    drawn = pdfium.FPDFText_GetTextObject(text_page, word.index)
    return bool(drawn) and pdfium.FPDFTextObj_GetTextRenderMode(drawn) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE
