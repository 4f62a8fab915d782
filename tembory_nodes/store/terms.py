"""From text to search terms. Terms are stored, so a change here needs the search terms rebuilt."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import chain

import Stemmer

from tembory_nodes.contract.turns import Turn

# Too common to search for. Like all the words here, they are in lower case and without accents.
_ENGLISH = """
a about after again all also am an and any are as at be because been before being both but by can could d did
do does doing don down each few for from had has have having he her here hers him his how i if in into is it
its just ll m me more most my no nor not now of off on once only or other our out over own re s same she
should so some such t than that the their them then there these they this those through to too up us ve very
was we were what when where which while who whom why will with would you your yours
"""
_PORTUGUESE = """
a ao aos as com como da das de dela dele do dos e ela elas ele eles em essa esse esta estao este estou eu foi
isso isto ja lhe mais mas me meu meus minha minhas muito na nao nas no nos nossa nosso o os ou para pela pelo
por qual quando que quem se sem ser seu seus sua suas tambem te tem tenho um uma voce voces
"""
_GERMAN = """
aber als am an auch auf aus bei bin bis da das dass dein deine dem den der des dich die diese dieser dir doch
du ein eine einem einen einer er es fur habe haben hatte ich ihr ihre im in ist ja kann mein meine meinem
meinen meiner mich mir mit nach nicht noch nur oder sich sie sind so uber um und uns vom von vor was welche
wenn wer werden wie wir wird wo zu zum zur
"""

STOPWORDS = {
    "english": frozenset(_ENGLISH.split()),
    "portuguese": frozenset(_PORTUGUESE.split()),
    "german": frozenset(_GERMAN.split()),
    "mixed": frozenset((_ENGLISH + _PORTUGUESE + _GERMAN).split()),
}

_MONTHS = """
january janeiro januar, february fevereiro februar, march marco marz, april abril, may maio mai, june junho juni,
july julho juli, august agosto, september setembro, october outubro oktober, november novembro,
december dezembro dezember
"""
# A question asks what someone did "buy", and the answer says "bought".
_IRREGULAR = """
become became, begin began begun, bend bent, bite bitten, blow blew blown, break broke broken, bring brought,
build built, burn burnt, buy bought, catch caught, child children, choose chose chosen, come came, deal dealt,
dig dug, draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen,
feed fed, feel felt, fight fought, find found, fly flew flown, foot feet, forget forgot forgotten,
forgive forgave forgiven, freeze froze frozen, get got gotten, give gave given, go goes went gone, grow grew grown,
hang hung, hear heard, hide hid hidden, hold held, keep kept, know knew known, lead led, learn learnt, leave left,
lend lent, lose lost, make made, man men, mean meant, meet met, mouse mice, pay paid, ride rode ridden, ring rang rung,
run ran, say said, see saw seen, seek sought, sell sold, send sent, shake shook shaken, shoot shot, show shown,
sing sang sung, sink sank sunk, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen,
stick stuck, swim swam swum, take took taken, teach taught, tear tore torn, tell told, think thought,
throw threw thrown, tooth teeth, understand understood, wake woke woken, wear wore worn, win won,
withdraw withdrew withdrawn, woman women, write wrote written
"""

MONTHS = [names.split()[0] for names in _MONTHS.split(",")]
BASE_FORMS = {
    word: forms.split()[0] for forms in f"{_MONTHS},{_IRREGULAR}".split(",") for word in forms.split()
}


MAX_QUERY_TERMS = 48
_MAX_TERM_CHARS = 64
_LONG_NUMBER_DIGITS = 7
_TERMS_PER_TSVECTOR = 2000

# An order number or an e-mail address is one token. It is indexed whole, and by its parts.
_TOKEN = re.compile(r"[^\W_]+(?:[-_.@+/:#][^\W_]+)*")
_PART = re.compile(r"[^\W_]+")
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+)")
# The Portuguese stemmer knows these endings only by their accents.
_PORTUGUESE_ENDINGS = (("coes", "ção"), ("cao", "ção"), ("oes", "ão"), ("aes", "ão"), ("ao", "ão"))


class _Memo(dict[str, tuple[str, ...]]):
    """Looked up once per word of every turn, where the upkeep of an `lru_cache` would show."""

    def __init__(self, analyze: Callable[[str], tuple[str, ...]]) -> None:
        self._analyze = analyze

    def __missing__(self, text: str) -> tuple[str, ...]:
        terms = self._analyze(text)
        if len(text) <= _MAX_TERM_CHARS:
            if len(self) >= 2**16:
                self.clear()
            self[text] = terms
        return terms


class Analyzer:
    def __init__(self, language: str) -> None:
        # Stemming in turn leaves one term per word, and words that any one stemmer joins mostly stay joined.
        self._languages = {"mixed": ("english", "portuguese", "german"), "none": ()}.get(
            language, (language,)
        )
        self._stemmers = [Stemmer.Stemmer(name, 0) for name in self._languages]
        self._stopwords = STOPWORDS.get(language, frozenset())
        self._of_token = _Memo(self._token_terms).__getitem__
        self._of_word = _Memo(self._word_terms).__getitem__

    def terms(self, text: str) -> Iterator[str]:
        if "\\" in text:  # Tools often return JSON inside a string.
            text = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
        return chain.from_iterable(map(self._of_word, text.split()))

    def _word_terms(self, word: str) -> tuple[str, ...]:
        """A word is anything between spaces, so it may be a whole JSON document."""
        return tuple(chain.from_iterable(map(self._of_token, _TOKEN.findall(fold(word)))))

    def _token_terms(self, token: str) -> tuple[str, ...]:
        parts = _PART.findall(token)
        terms = [token] if len(parts) > 1 else []
        if terms and len(digits := "".join(parts)) >= _LONG_NUMBER_DIGITS and digits.isdigit():
            terms.append(digits)  # People type tax and phone numbers with and without their punctuation.
        for part in parts:
            for index, run in enumerate(_UNSPACED.split(part)):
                if index % 2:
                    terms += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
                elif run and run not in self._stopwords:
                    terms.append(self._stem(run) if run.isalpha() and len(run) <= _MAX_TERM_CHARS else run)
        return tuple(map(_shorten, terms))

    def _stem(self, word: str) -> str:
        stem = BASE_FORMS.get(word, word)
        if "portuguese" in self._languages:
            stem = next((stem[: -len(a)] + b for a, b in _PORTUGUESE_ENDINGS if stem.endswith(a)), stem)
        for stemmer in self._stemmers:
            stem = stemmer.stemWord(stem) or stem
        return stem


def fold(text: str) -> str:
    """Without the differences that a search ignores, such as case and accents."""
    return (text if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def _shorten(term: str) -> str:
    return term if len(term) <= _MAX_TERM_CHARS else f"{term[:48]}#{zlib.crc32(term.encode()):x}"


analyzer = cache(Analyzer)


def query_terms(query: str, language: str) -> list[str]:
    """Of a long query, the identifiers and then the longest words."""
    terms = list(dict.fromkeys(analyzer(language).terms(query)))
    if len(terms) > MAX_QUERY_TERMS:
        terms.sort(key=lambda term: (term.isalpha(), -len(term)))
    return terms[:MAX_QUERY_TERMS]


def term_columns(turn: Turn, language: str) -> dict[str, str | int]:
    """A turn's terms as a `tsvector[]` literal, and how many words it has. Its date counts as words."""
    at = turn.at or datetime.now(UTC)
    date = f"{at.day} {MONTHS[at.month - 1]} {at.year}"
    counts = Counter(analyzer(language).terms("\n".join([date, *turn.texts()])))
    # No term holds a quote, a backslash or a space, so nothing needs escaping.
    entries = [
        f"'{term}':1" if count == 1 else f"'{term}':{min(count, 255)}" for term, count in counts.items()
    ]
    parts = (
        entries[start : start + _TERMS_PER_TSVECTOR] for start in range(0, len(entries), _TERMS_PER_TSVECTOR)
    )
    terms = "{" + ",".join(f'"{" ".join(part)}"' for part in parts) + "}"
    return {"language": language, "terms": terms, "length": counts.total()}
