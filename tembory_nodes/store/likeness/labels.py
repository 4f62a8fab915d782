"""Arguments that hold one exact thing: a name, an id, an amount, a date, a flag."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from tembory_nodes.store.likeness import words
from tembory_nodes.store.likeness.meanings import unit_of
from tembory_nodes.store.likeness.values import Token, Value, tokens_of

_SPACED_CODE = re.compile(r"(?=.*[A-Z])[A-Z0-9 ]{10,40}")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue"})
# Marks that say something: signs, a percentage, hidden and parent folders, an accountant's brackets.
_TELLING_MARKS = re.compile(
    r"%|!=|(?<![\w.])\.+(?=[a-z/])|(?<=\w)-$|(?<!\S)-+(?=[a-z])|^\((?=[\d.,]+\)$)|(?<=[a-z])_(?=[a-z])",
    re.I,
)
_SURNAME_FIRST = re.compile(r"([^\W\d]+), ([^\W\d]+)")


def label_tokens(value: Any) -> list[Token]:
    if isinstance(value, float):  # Its point is no mark of thousands.
        return [Value.number(value)]
    tokens = [token for token in tokens_of(str(value)) if token not in words.PUNCTUATION]
    if any(isinstance(token, Value) for token in tokens):
        tokens = [token for token in tokens if token not in words.FILLERS]
    return [words.ABBREVIATIONS.get(token, token) if isinstance(token, str) else token for token in tokens]


def label_cores(value: Any) -> list[str]:
    """The label's tokens, reduced to what all its spellings have in common."""
    return [
        each.core if isinstance(each, Value) else each for each in label_tokens(value) if not unit_of(each)
    ]


def is_same_label(first: Any, second: Any) -> bool:
    if _TELLING_MARKS.findall(str(first)) != _TELLING_MARKS.findall(str(second)):
        return False
    spelled_out = [
        value.translate(_UMLAUTS) if isinstance(value, str) else value for value in (first, second)
    ]
    return _is_same_as_written(first, second) or (
        spelled_out != [first, second] and _is_same_as_written(*spelled_out)
    )


def _is_same_as_written(first: Any, second: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        moments = datetime.fromisoformat(first), datetime.fromisoformat(second)
        if all(moment.tzinfo for moment in moments):
            return moments[0] == moments[1]
    if _SPACED_CODE.fullmatch(str(first)) and str(first).replace(" ", "") == str(second).replace(" ", ""):
        return True
    ours, theirs = label_tokens(first), label_tokens(second)
    if words.TITLES.isdisjoint(ours[:1]) or words.TITLES.isdisjoint(theirs[:1]):
        ours, theirs = (
            side[1:] if len(side) > 1 and side[0] in words.TITLES else side for side in (ours, theirs)
        )
    if any(isinstance(token, Value) for token in ours):  # "$15" may be "15", but it is not "€15".
        units = [list(filter(None, map(unit_of, side))) for side in (ours, theirs)]
        if all(units) and units[0] != units[1]:
            return False
        ours, theirs = ([token for token in side if not unit_of(token)] for side in (ours, theirs))
    elif bool(_SURNAME_FIRST.fullmatch(str(first))) != bool(_SURNAME_FIRST.fullmatch(str(second))):
        return set(ours) == set(theirs)
    return _joined(ours) == _joined(theirs) or (len(ours) == len(theirs) and all(map(_is_same, ours, theirs)))


def _is_same(one: Token, other: Token) -> bool:
    return one.matches(other) if isinstance(one, Value) and isinstance(other, Value) else one == other


def _joined(tokens: list[Token]) -> str:
    """The tokens without spaces, so that "BK 1003" equals "BK-1003". Two numbers stay apart."""
    spelled = " ".join(token.spelling if isinstance(token, Value) else token for token in tokens)
    return re.sub(r"(?<!\d) | (?!\d)", "", spelled)
