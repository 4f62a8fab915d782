"""From text to search terms. Terms are stored, so a change here needs the search terms rebuilt.

A word's script picks its analysis. The language setting decides for Latin words, and `none` stems nothing.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain

import Stemmer

from tembory_nodes.store.terms import scripts
from tembory_nodes.store.terms.scripts import fold as fold
from tembory_nodes.store.terms.words import (
    BASE_FORMS,
    FUNCTION_CHARACTERS,
    JAPANESE_GRAMMAR,
    ONLY_SPANISH_STOPWORDS,
    STOPWORDS,
)

MAX_QUERY_TERMS = 48
_MAX_TERM_CHARS = 64
_LONG_NUMBER_DIGITS = 7

# An order number or an e-mail address is one token. It is indexed whole, and by its parts.
_ASCII_PART = re.compile(r"[^\W_]+")
_ASCII_TOKEN = re.compile(r"[^\W_]+(?:[-_.@+/:#][^\W_]+)*")
_PART = re.compile(rf"[^\W_]+(?:[{scripts.MARKS}]+[^\W_]*)*")
_TOKEN = re.compile(rf"{_PART.pattern}(?:[-_.@+/:#]{_PART.pattern})*")
_LETTERS = re.compile(rf"(?:[^\W\d_]|[{scripts.MARKS}])+")
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
# The Portuguese stemmer knows these endings only by their accents.
_PORTUGUESE_ENDINGS = (("coes", "ção"), ("cao", "ção"), ("oes", "ão"), ("aes", "ão"), ("ao", "ão"))

_LANGUAGE_OF_SCRIPT = {
    "arabic": "arabic",
    "armenian": "armenian",
    "cyrillic": "russian",
    "devanagari": "hindi",
    "greek": "greek",
    "hangul": "korean",
    "hebrew": "hebrew",
    "tamil": "tamil",
}
_NOT_LATIN = frozenset(_LANGUAGE_OF_SCRIPT.values())
_OWN_RULES = {
    "arabic": scripts.arabic_terms,
    "hebrew": scripts.hebrew_terms,
    "korean": scripts.korean_terms,
}
_UNSPACED = {
    "chinese_japanese": scripts.chinese_japanese_terms,
    "southeast_asian": scripts.southeast_asian_terms,
}


class _Memo(dict[str, tuple[str, ...]]):
    """A cache that is consulted for every word of every turn, where an `lru_cache` would be noticeably slower."""

    def __init__(self, analyze: Callable[[str], tuple[str, ...]]) -> None:
        self._analyze = analyze

    def __missing__(self, text: str) -> tuple[str, ...]:
        terms = self._analyze(text)
        if len(text) <= _MAX_TERM_CHARS:
            if len(self) >= 2**16:
                self.clear()
            self[text] = terms
        return terms


class _Language:
    """The stop words and stems of one language."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._stopwords = STOPWORDS.get(name, frozenset())
        self._own_rules = _OWN_RULES.get(name)
        # Stemming in turn leaves one term per word, and words that any one stemmer joins mostly stay joined.
        names = {"mixed": ("english", "portuguese", "german"), "none": ()}.get(name, (name,))
        self._stemmers = [] if self._own_rules else [Stemmer.Stemmer(each, 0) for each in names]
        self._portuguese = "portuguese" in names

    def terms(self, word: str) -> list[str]:
        if word in self._stopwords:
            return []
        if len(word) > _MAX_TERM_CHARS or not (word.isalpha() or self._name in _NOT_LATIN):
            return [word]
        return self._own_rules(word) if self._own_rules else [self._stem(word)]

    def _stem(self, word: str) -> str:
        stem = BASE_FORMS.get(word, word)
        if self._portuguese and stem.endswith(("ao", "es")):
            stem = next((stem[: -len(a)] + b for a, b in _PORTUGUESE_ENDINGS if stem.endswith(a)), stem)
        elif self._name == "turkish":
            return fold(self._stemmers[0].stemWord(scripts.with_turkish_harmony(stem)) or stem)
        for stemmer in self._stemmers:
            stem = stemmer.stemWord(stem) or stem
        return scripts.trim_russian_stem(stem) if self._name == "russian" else stem


class Analyzer:
    def __init__(self, language: str) -> None:
        latin = "mixed" if language in _NOT_LATIN else language
        self._of_latin = _Language(latin).terms
        self._of_script: dict[str, Callable[[str], list[str]]] = {"latin": self._of_latin, **_UNSPACED}
        for script, name in _LANGUAGE_OF_SCRIPT.items():
            self._of_script[script] = _Language("none" if language == "none" else name).terms
        # Skipped only as whole tokens: the "EL" of "EL-204" is no Spanish article.
        self._skipped_tokens = ONLY_SPANISH_STOPWORDS if latin == "mixed" else frozenset()
        self._of_token = _Memo(self._token_terms).__getitem__
        self._of_word = _Memo(self._word_terms).__getitem__

    def terms(self, text: str) -> Iterator[str]:
        if "\\" in text:  # Tools often return JSON inside a string.
            text = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
        return chain.from_iterable(map(self._of_word, text.split()))

    def _word_terms(self, word: str) -> tuple[str, ...]:
        """A word is anything between spaces, so it may be a whole JSON document."""
        tokens = _ASCII_TOKEN.findall(word.lower()) if word.isascii() else _TOKEN.findall(fold(word))
        return tuple(chain.from_iterable(map(self._of_token, tokens)))

    def _token_terms(self, token: str) -> tuple[str, ...]:
        if token in self._skipped_tokens:
            return ()
        is_ascii = token.isascii()
        parts = (_ASCII_PART if is_ascii else _PART).findall(token)
        terms = _identifier_terms(token, parts) if len(parts) > 1 else []
        if terms and not is_ascii:
            terms += _attached_identifier_terms(token)
        for part in parts:
            terms += self._of_latin(part) if is_ascii else self._part_terms(part)
        return tuple(map(_shorten, terms))

    def _part_terms(self, part: str) -> list[str]:
        runs = filter(None, scripts.ATTACHED.split(part))
        return [term for run in runs for term in self._of_script[scripts.script_of(run)](run)]


def _identifier_terms(token: str, parts: list[str]) -> list[str]:
    # People type tax and phone numbers with and without their punctuation.
    digits = "".join(parts)
    return [token, digits] if len(digits) >= _LONG_NUMBER_DIGITS and digits.isdigit() else [token]


def _attached_identifier_terms(token: str) -> list[str]:
    """An identifier in Chinese or Thai text, or before a Korean particle, has no space around it."""
    terms = []
    for inner in _TOKEN.findall(scripts.ATTACHED.sub(" ", token)):
        if inner != token and len(parts := _PART.findall(inner)) > 1:
            terms += _identifier_terms(inner, parts)
    return terms


def _shorten(term: str) -> str:
    return term if len(term) <= _MAX_TERM_CHARS else f"{term[:48]}#{zlib.crc32(term.encode()):x}"


analyzer = cache(Analyzer)


def query_terms(query: str, language: str) -> list[str]:
    """The terms to search for. A long query keeps identifiers first, then long words, then pieces of unspaced text."""
    terms = dict.fromkeys(analyzer(language).terms(query))
    pieces = [term for term in terms if scripts.script_of(term) in _UNSPACED]
    chosen = [term for term in terms if scripts.script_of(term) not in _UNSPACED]
    groups = _best_first(pieces)
    if len(chosen) + len(groups[0]) > MAX_QUERY_TERMS:
        chosen.sort(key=lambda term: (bool(_LETTERS.fullmatch(term)), -len(term)))
        del chosen[MAX_QUERY_TERMS - min(len(groups[0]), MAX_QUERY_TERMS // 2) :]
    for group in groups:
        # Taken from all along the query, since the question often comes last.
        count = min(len(group), MAX_QUERY_TERMS - len(chosen))
        chosen += [group[(place + 1) * len(group) // count - 1] for place in range(count)]
    return chosen


def _best_first(pieces: list[str]) -> list[list[str]]:
    """Rank the pieces: likely words, pairs with a function character, characters of likely words, then hiragana."""
    likely: list[str] = []
    weak: list[str] = []
    grammar: list[str] = []
    for piece in pieces:
        function_characters = sum(map(scripts.is_function_character, piece))
        (likely, weak, grammar)[function_characters].append(piece)
    paired = {unit for units in map(scripts.characters, likely) if len(units) > 1 for unit in units}
    # A Thai letter with its marks is left out: it says too little once its pair is known.
    inside = [piece for piece in likely if piece in paired and len(piece) == 1]
    likely = [piece for piece in likely if piece not in paired]
    # A word in hiragana looks like grammar, so only the pairs known to be grammar are dropped.
    kana = [
        piece for piece in grammar if piece not in JAPANESE_GRAMMAR and FUNCTION_CHARACTERS.isdisjoint(piece)
    ]
    return [likely, weak, inside, kana]
