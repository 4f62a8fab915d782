"""Joins words into lines, and cuts the lines into phrases at wide gaps and at drawn lines.

Distances are in ems, which are multiples of the font's size.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.marks import PLAIN, Look, Span
from tembory_nodes.chat.documents.pdf.graphics import Graphics
from tembory_nodes.chat.documents.pdf.words import MIRROR, RIGHT_TO_LEFT, Box, Word, turn

_SPACE_EMS = 0.15  # A wider gap separates two words.
_CELL_GAP_EMS = 0.25  # A wider gap ends a phrase, if the file writes its spaces and has none here.
_COLUMN_GAP_EMS = 0.8  # A wider gap ends a phrase, even with a space in it.
_NARROWEST_CELL_POINTS = 8  # Borders that are closer together are one double line.
_LIST_MARK = re.compile(r"[•●○■▪◦‣–*·\uf000-\uf0ff-]|\(?(\d{1,2}|[a-z]|[ivx]+)[.)]")


@dataclass(slots=True)
class Phrase:
    text: str
    left: float
    right: float
    """In a ruled table, the sides are those of the cell."""


@dataclass(slots=True)
class Line:
    phrases: list[Phrase]
    baseline: float
    size: float


@dataclass(slots=True)
class Placed:
    """A word's position once the page is rotated so that its text is horizontal."""

    word: Word
    left: float
    right: float
    baseline: float


class Rules:
    """The straight lines on a page, rotated so that the page's text is horizontal."""

    def __init__(self, graphics: Graphics, angle: float) -> None:
        rules = [rule.turned(angle) for rule in graphics.rules]
        self._upright = sorted((rule for rule in rules if rule.height > max(rule.width, 4)), key=_middle_x)
        self._level = sorted((rule for rule in rules if rule.width > rule.height), key=_middle_y)
        strokes = (stroke.turned(angle) for stroke in graphics.strokes)
        self._strokes = sorted((stroke for stroke in strokes if stroke.width > stroke.height), key=_middle_y)

    def upright_at(self, low: float, high: float) -> list[float]:
        """Where upright lines cross this band of the page."""
        return [_middle_x(rule) for rule in self._upright if rule.bottom <= high and rule.top >= low]

    def count_across(self, x: float, low: float, high: float) -> int:
        return len(
            {round(_middle_y(one)) for one in _within(self._level, low, high) if one.left < x < one.right}
        )

    def strike(self, placed: Placed) -> bool:
        """Whether a line runs through the word. A PDF has no other sign of struck-out text."""
        middle = (placed.left + placed.right) / 2
        return any(stroke.left < middle < stroke.right for stroke in self._through(placed))

    def cut(self, placed: Placed) -> Iterator[Placed]:
        """Split a word that is only partly struck out, as when 30 was changed to 60."""
        word, through = placed.word, self._through(placed)
        if not through or word.angle or len(word.ends) != len(word.text):
            yield placed
            return
        edges, start = [placed.left, *word.ends], 0
        middles = ((left + right) / 2 for left, right in pairwise(edges))
        for _, same in groupby(any(one.left < x < one.right for one in through) for x in middles):
            end = start + len(list(same))
            part = replace(word, text=word.text[start:end], index=word.index + start)
            yield Placed(part, edges[start], edges[end], placed.baseline)
            start = end

    def _through(self, placed: Placed) -> list[Box]:
        # A strike runs through the middle of the small letters, well above an underline.
        low, high = (placed.baseline + share * placed.word.size for share in (0.18, 0.45))
        return _within(self._strokes, low, high) if placed.word.index >= 0 else []


def _middle_x(box: Box) -> float:
    return (box.left + box.right) / 2


def _middle_y(box: Box) -> float:
    return (box.bottom + box.top) / 2


def _within(boxes: list[Box], low: float, high: float) -> list[Box]:
    return boxes[bisect_left(boxes, low, key=_middle_y) : bisect_right(boxes, high, key=_middle_y)]


def make_lines(words: list[Placed], rules: Rules) -> list[Line]:
    """The words as lines, from top to bottom."""
    has_spaces = sum(one.word.after_space for one in words) > sum(one.word.after_gap for one in words) / 4
    rows = []
    for members in _by_baseline(words):
        members.sort(key=lambda one: one.left)
        main = max(members, key=lambda one: (one.word.index >= 0, one.word.size))
        band = main.baseline + 0.2 * main.word.size, main.baseline + 0.4 * main.word.size
        borders = rules.upright_at(*band)
        rows.append((main, borders, list(_split_into_phrases(members, borders, has_spaces))))
    starts = Counter(
        round(one.left) for _, _, parts in rows if len(parts) > 1 for part in parts for one in part
    )
    lines = []
    for main, borders, parts in rows:
        if len(parts) > 1:
            parts = [cell for part in parts for cell in _split_at_thin_gaps(part, starts)]
        phrases = [_phrase(part, rules) for part in parts]
        _fill_cells(phrases, borders)
        lines.append(Line(phrases, main.baseline, main.word.size))
    return lines


def _split_at_thin_gaps(phrase: list[Placed], starts: Counter[int]) -> Iterator[list[Placed]]:
    """Split the phrase at a gap narrower than a space, if words in other rows start at the same place."""
    first = 0
    for index, (one, other) in enumerate(pairwise(phrase), 1):
        is_hair = (
            0.09 < (other.left - one.right) / other.word.size <= _SPACE_EMS and not other.word.after_space
        )
        are_words = min(len(one.word.text), len(other.word.text)) > 1 and one.baseline == other.baseline
        if is_hair and are_words and starts[round(other.left)] > 1:
            yield phrase[first:index]
            first = index
    yield phrase[first:]


def _fill_cells(phrases: list[Phrase], borders: list[float]) -> None:
    """Widens a phrase that is alone between two borders, so that it no longer matters how it is aligned."""
    if sum(right - left > _NARROWEST_CELL_POINTS for left, right in pairwise(borders)) < 2:
        return
    for cell, same in groupby(phrases, key=lambda one: bisect_left(borders, (one.left + one.right) / 2)):
        phrase, *others = same
        if not others and 0 < cell < len(borders) and borders[cell - 1] - 2 < phrase.left:
            phrase.left, phrase.right = borders[cell - 1] + 1, max(borders[cell], phrase.right) - 1


def place(word: Word, angle: float) -> Placed:
    """Where the word is when text at this angle is held level."""
    if not angle:
        return Placed(word, word.box.left, word.box.right, word.origin[1])
    box, (x, baseline) = word.box.turned(angle), turn(*word.origin, angle)
    if 5 < angle % 90 < 85:  # The upright box of a slanting character is much wider than the character.
        return Placed(word, x, 2 * _middle_x(box) - x, baseline)
    return Placed(word, box.left, box.right, baseline)


def _by_baseline(words: list[Placed]) -> Iterator[list[Placed]]:
    """Group the words into lines. Words slightly above or below a line, such as superscripts, join it."""
    line: list[Placed] = []
    baseline = size = weight = 0.0
    words = sorted(words, key=lambda one: -one.baseline)
    for height, same in groupby(words, key=lambda one: round(one.baseline, 1)):
        row = list(same)
        row_size = max(one.word.size for one in row)
        row_weight = row_size * sum(len(one.word.text) for one in row if one.word.index >= 0)
        # A drop of about half the font size starts a new line.
        if line and baseline - height > min(0.55 * max(size, row_size), 0.9 * min(size, row_size)):
            yield line
            line = []
        if not line or row_size > 1.1 * size or (row_weight > weight and row_size > 0.9 * size):
            baseline, size, weight = height, row_size, row_weight
        line += row
    if line:
        yield line


def _split_into_phrases(line: list[Placed], rules: list[float], has_spaces: bool) -> Iterator[list[Placed]]:
    """Split a line into phrases. If the file writes its spaces, as most do, even a narrow gap without one
    splits.
    """
    gaps = [(other.left - one.right) / max(one.word.size, other.word.size) for one, other in pairwise(line)]
    # Justified text has wide spaces, but they are real spaces, and all are of one width.
    spaces = [gap for gap, one in zip(gaps, line[1:], strict=True) if one.word.after_space]
    phrase = line[:1]
    for gap, (one, other) in zip(gaps, pairwise(line), strict=True):
        is_spaced = other.word.after_space
        is_crossed = bisect_left(rules, one.right - 0.5) < bisect_left(rules, other.left + 0.5)
        is_ruled = is_crossed and gap > (2 * _CELL_GAP_EMS if is_spaced else _SPACE_EMS)
        are_words = all(len(each.word.text) > 1 and each.word.index >= 0 for each in (one, other))
        lacks_space = has_spaces and not is_spaced and not other.word.is_spelled
        widest = _CELL_GAP_EMS if lacks_space and are_words else _COLUMN_GAP_EMS
        # The wide gaps after a list's mark and in justified text don't end a phrase.
        is_apart = gap > widest and not (
            (gap < 3 and len(phrase) == 1 and _LIST_MARK.fullmatch(one.word.text))
            or (gap < 2.5 and is_spaced and _is_justified(gap, spaces, one.word.text + other.word.text))
        )
        if is_ruled or is_apart:
            yield phrase
            phrase = []
        phrase.append(other)
    yield phrase


def _is_justified(gap: float, spaces: list[float], text: str) -> bool:
    return any(map(str.islower, text)) and sum(abs(space - gap) < 0.03 for space in spaces) > 1


def _phrase(words: list[Placed], rules: Rules) -> Phrase:
    main = max(words, key=lambda one: (one.word.index >= 0, round(one.word.size)))
    pieces: list[Span] = []
    last: Placed | None = None
    for one in words:
        word = one.word
        if last and word.text == last.word.text and one.left - last.left < 0.1 * word.size:
            continue  # Text is printed twice to make it bold.
        look = _look(one, main, last, rules)
        if last and _is_spaced(last, one):
            pieces.append((" ", look if look == pieces[-1][1] else PLAIN))
        pieces.append((word.text, look))
        last = one
    if any(RIGHT_TO_LEFT.match(text) for text, _ in pieces):
        pieces = _in_reading_order(pieces)
    return Phrase(marks.joined(pieces), words[0].left, max(one.right for one in words))


def _is_spaced(one: Placed, other: Placed) -> bool:
    """A slanting letter may reach across the space after it."""
    first, second = one.word, other.word
    if other.left - one.right > _SPACE_EMS * second.size or min(first.index, second.index) < 0:
        return True
    is_next = second.index == first.index + len(first.text) + 1 and abs(one.baseline - other.baseline) < 0.1
    # In Hebrew and Arabic, PDFium's order says nothing about the side that a space is on.
    return (
        is_next
        and (second.after_space or second.after_gap)
        and not RIGHT_TO_LEFT.search(first.text + second.text)
    )


def _look(one: Placed, main: Placed, last: Placed | None, rules: Rules) -> Look:
    look = one.word.look._replace(struck=True) if rules.strike(one) else one.word.look
    shift = (one.baseline - main.baseline) / main.word.size
    # A slight shift from the baseline is no subscript or superscript.
    if -0.07 < shift < 0.15 or one.word.index < 0:
        return look
    is_attached = (
        last is not None and one.left - last.right < _SPACE_EMS * main.word.size and abs(shift) > 0.15
    )
    if is_attached or one.word.size < 0.86 * main.word.size:
        return look._replace(raised=shift > 0, lowered=shift < 0)
    return look


def _in_reading_order(pieces: list[Span]) -> list[Span]:
    """A sentence in Latin letters that quotes some Hebrew or Arabic still runs from the left."""
    letters = sum(character.isalpha() for text, _ in pieces for character in text)
    if letters <= 2 * len(_right_to_left_places(pieces)):
        return _from_the_right(pieces)
    ordered: list[Span] = []
    for _, same in groupby(
        pieces, key=lambda piece: piece[0][0].isalpha() and not RIGHT_TO_LEFT.match(piece[0])
    ):
        run = list(same)
        if places := _right_to_left_places(run):
            quoted = slice(places[0], places[-1] + 1)
            run[quoted] = _from_the_right(run[quoted])
        ordered += run
    return ordered


def _right_to_left_places(pieces: list[Span]) -> list[int]:
    return [index for index, (text, _) in enumerate(pieces) if RIGHT_TO_LEFT.match(text)]


def _is_part_of_a_word(character: str) -> bool:
    """Signs such as % and $ belong to their number."""
    return character.isalnum() or unicodedata.bidirectional(character) == "ET"


def _from_the_right(pieces: list[Span]) -> list[Span]:
    """Reverse the pieces into right-to-left reading order. Numbers and Latin words keep their inner order."""
    runs: list[list[Span]] = []
    is_open = False
    waiting: list[Span] = []
    for piece in pieces:
        text = piece[0]
        if RIGHT_TO_LEFT.match(text):
            runs += [[one] for one in (*waiting, piece)]
            waiting, is_open = [], False
        elif not any(map(_is_part_of_a_word, text)):
            waiting.append(piece)
        else:
            if is_open:
                runs[-1] += [*waiting, piece]
            else:
                runs += [[one] for one in (*waiting, piece)]
            waiting, is_open = [], True
    runs += ([one] for one in waiting)
    return [piece for run in reversed(runs) for piece in (run if run[1:] else [_mirrored(*run[0])])]


def _mirrored(text: str, look: Look) -> Span:
    return MIRROR.get(text, text), look
