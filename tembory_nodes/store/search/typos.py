"""Finds long words that are one typo apart: a letter missing, added, wrong, or swapped with the next."""

import re
import string
from collections.abc import Iterable

from tembory_nodes.store.terms import fold

# Latin, Greek, Cyrillic, Armenian, Hebrew and Arabic. In other scripts a character is more than a letter.
_LETTER = r"[a-z\u00df-\u024f\u0370-\u06ff]"
_STORED = re.compile(rf"{_LETTER}{{7,40}}")
_ASKED = re.compile(rf"(?<![\w@]){_LETTER}{{6,40}}(?![\w@])")
_ALPHABETS = (string.ascii_lowercase, "абвгдежзийклмнопрстуфхцчшщъыьэюяіє", "αβγδεζηθικλμνξοπρστυφχψω")
_MOST_ASKED = 16


def long_words(text: str) -> Iterable[str]:
    """The words of a text that a typo may be corrected to."""
    return dict.fromkeys(_STORED.findall(fold(text)))


def mendable_words(query: str) -> list[str]:
    """The words that may hold a typo. The longest come first, as they are least likely to match by chance."""
    return sorted(dict.fromkeys(_ASKED.findall(fold(query))), key=len, reverse=True)[:_MOST_ASKED]


def halves(word: str) -> tuple[str, str]:
    """A start and an end of the word. One typo leaves at least one of them as it is."""
    middle = len(word) // 2
    return word[:middle], word[middle + 1 :]


def is_one_typo_apart(word: str, other: str) -> bool:
    pairs = enumerate(zip(word, other, strict=False))
    same = next((place for place, pair in pairs if len(set(pair)) > 1), None)
    if same is None:
        return abs(len(word) - len(other)) == 1
    rest, others = word[same:], other[same:]
    return others[1:] in (rest[1:], rest) or others in (rest[1:], rest[1::-1] + rest[2:])


def respellings(word: str) -> set[str]:
    """Every long word that is one typo away, for an index that can only be asked for exact words."""
    letters = set(word).union(*(alphabet for alphabet in _ALPHABETS if word[0] in alphabet))
    found = set()
    for place in range(len(word) + 1):
        start, rest = word[:place], word[place:]
        found |= {start + rest[1:], start + rest[1::-1] + rest[2:]}
        found |= {start + letter + end for letter in letters for end in (rest, rest[1:])}
    return set(filter(_STORED.fullmatch, found)) - {word}
