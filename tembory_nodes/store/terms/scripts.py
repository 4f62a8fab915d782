"""Normalizes each writing system, so that two spellings of a word give the same term."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, pairwise

from tembory_nodes.store.terms import words


def _marks(*blocks: range) -> str:
    return "".join(char for char in map(chr, chain(*blocks)) if unicodedata.category(char)[0] == "M")


# Character classes for regular expressions. `\w` leaves out the marks, which are vowels in much of Asia.
MARKS = _marks(range(0x0700, 0x1AB0), range(0x1B00, 0x1D00), range(0xA800, 0xAC00))
_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HIRAGANA = "\u3040-\u309f"
_CHINESE_JAPANESE = f"{_HAN}{_HIRAGANA}\u30a0-\u30ff"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_HANGUL = "\uac00-\ud7a3"

# These scripts put no space between their own words and a number or a Latin name.
ATTACHED = re.compile(f"([{_CHINESE_JAPANESE}]+|[{_SOUTHEAST_ASIAN}]+|[{_HANGUL}]+)")
_SCRIPTS = {
    "chinese_japanese": _CHINESE_JAPANESE,
    "southeast_asian": _SOUTHEAST_ASIAN,
    "hangul": _HANGUL,
    "greek": "\u0370-\u03ff",
    "cyrillic": "\u0400-\u052f",
    "armenian": "\u0530-\u058f",
    "hebrew": "\u0590-\u05ff",
    "arabic": "\u0600-\u06ff\u0750-\u077f",
    "devanagari": "\u0900-\u097f",
    "tamil": "\u0b80-\u0bff",
}
_SCRIPT = re.compile("|".join(f"(?P<{name}>[{letters}]+)" for name, letters in _SCRIPTS.items()))
_IS_HAN = re.compile(f"[{_HAN}]").match
_IS_HIRAGANA = re.compile(f"[{_HIRAGANA}]").match
_CLUSTER = re.compile(f".[{MARKS}]*")

_IGNORED = re.compile(
    "["
    "\u0300-\u036f\u0483-\u0489"  # Accents.
    "\u00ad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff"  # Soft hyphen and zero-width characters.
    "\ufe00-\ufe0f\U000e0100-\U000e01ef"  # Variation selectors.
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points.
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed"  # Arabic vowel marks, hamza on a letter, tatweel.
    "\u093c"  # The Devanagari nukta, which many leave out.
    "]"
)
_VARIANTS = {
    "ı": "i",
    "ٱ": "ا",
    "ة": "ه",
    "ە": "ه",
    "ہ": "ه",
    "ى": "ي",
    "ی": "ي",
    "ک": "ك",
    "\u0901": "\u0902",  # The two Devanagari signs of a nasal vowel.
}
_VARIANT_OR_DIGIT = re.compile(rf"[{''.join(_VARIANTS)}]|[^\D0-9]")
_SHORT_I = re.compile("[йЙ]|[иИ]\u0306")
_HEBREW_FINALS = str.maketrans("ךםןףץ", "כמנפצ")
_CYRILLIC_ENDING = re.compile("(?<=...)(?:ів|[еиійє])$")
_MIN_STEM_CHARS = 3
_MAX_KOREAN_ENDING_CHARS = max(map(len, words.KOREAN_AFTER_CONSONANT | words.KOREAN_AFTER_VOWEL))
_KOREAN_ENDINGS_PER_WORD = 3


def fold(text: str) -> str:
    """Without the differences that a search ignores, such as case and accents."""
    if text.isascii():
        return text.lower()
    # The short i is a letter of its own, and Russian endings are known by it.
    return "й".join(map(_fold_letters, _SHORT_I.split(text)))


def _fold_letters(text: str) -> str:
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text)).casefold()
    text = _VARIANT_OR_DIGIT.sub(lambda found: _VARIANTS.get(found[0]) or str(int(found[0])), text)
    return unicodedata.normalize("NFC", text)  # Rejoins Hangul syllables and voiced kana.


def script_of(word: str) -> str:
    """A word of several scripts, or of one with no analysis of its own, counts as Latin."""
    found = _SCRIPT.fullmatch(word)
    return (found and found.lastgroup) or "latin"


def is_function_character(char: str) -> bool:
    return char in words.FUNCTION_CHARACTERS or bool(_IS_HIRAGANA(char))


def characters(run: str) -> list[str]:
    """The run's characters, each with its combining marks."""
    return _CLUSTER.findall(run)


def _pairs(units: Iterable[str]) -> list[str]:
    return [first + second for first, second in pairwise(units)]


def chinese_japanese_terms(run: str) -> list[str]:
    """Every pair of characters, as nothing shows where a word ends, and the characters that may be words alone."""
    alone = (char for char in run if len(run) == 1 or _IS_HAN(char))
    return [*_pairs(run), *(char for char in alone if not is_function_character(char))]


def southeast_asian_terms(run: str) -> list[str]:
    """Pairs, and the letters with marks, which may be words alone."""
    units = characters(run)
    return [*_pairs(units), *(unit for unit in units if len(unit) > 1 or len(units) == 1)]


def korean_terms(word: str) -> list[str]:
    """The word with and without each ending, since an ending may be part of the word, and its pairs of syllables."""
    if word in words.KOREAN_AFTER_CONSONANT or word in words.KOREAN_AFTER_VOWEL:
        return []  # Left over from a number or a Latin word.
    forms = [word]
    for _ in range(_KOREAN_ENDINGS_PER_WORD):
        forms.append(_without_korean_ending(forms[-1]))
    return list(dict.fromkeys([*forms, *_pairs(forms[-1])]))


def _without_korean_ending(word: str) -> str:
    for cut in range(max(1, len(word) - _MAX_KOREAN_ENDING_CHARS), len(word)):
        # Of each 28 syllables in Unicode, the first has no final consonant.
        ends_in_consonant = (ord(word[cut - 1]) - 0xAC00) % 28
        if word[cut:] in (words.KOREAN_AFTER_CONSONANT if ends_in_consonant else words.KOREAN_AFTER_VOWEL):
            return word[:cut]
    return word


def arabic_terms(word: str) -> list[str]:
    """Strip affixes by our own rules. Snowball needs the letters that `fold` merges, and misses the prefix
    "and the".
    """
    return _affix_terms(word, words.ARABIC_PREFIXES, ("ال", "لل"), words.ARABIC_SUFFIXES)


def hebrew_terms(word: str) -> list[str]:
    return _affix_terms(word.translate(_HEBREW_FINALS), words.HEBREW_PREFIXES, ("ה",), words.HEBREW_SUFFIXES)


def _affix_terms(word: str, prefixes: list[str], articles: tuple[str, ...], suffixes: list[str]) -> list[str]:
    """The word with and without each prefix, as only a dictionary could tell a prefix from a word's first letters."""
    forms = [word]
    for prefix in filter(word.startswith, prefixes):
        if len(word) - len(prefix) >= (2 if prefix.endswith(articles) else _MIN_STEM_CHARS):
            forms.append(word[len(prefix) :])
    return list(dict.fromkeys(_without_suffixes(form, suffixes) for form in forms))


def _without_suffixes(word: str, suffixes: list[str]) -> str:
    for suffix in filter(word.endswith, suffixes):
        if len(word) - len(suffix) >= _MIN_STEM_CHARS:
            return _without_suffixes(word[: -len(suffix)], suffixes)
    return word


def trim_russian_stem(stem: str) -> str:
    """The stemmer leaves a vowel on some Russian stems, and knows no Ukrainian ending."""
    return _CYRILLIC_ENDING.sub("", stem)


def with_turkish_harmony(word: str) -> str:
    """The stemmer takes an ending off only if its vowel agrees with the stem's, so it needs the dotless i."""
    return word.replace("i", "ı") if word.rfind("a") > word.rfind("e") else word
