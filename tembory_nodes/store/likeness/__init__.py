"""Whether a call probably repeats another: the same hard values in any spelling, and much the same prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from tembory_nodes.contract.values import compact, json_or
from tembory_nodes.store.likeness import words
from tembory_nodes.store.likeness.labels import is_same_label, label_cores, label_tokens
from tembory_nodes.store.likeness.prose import Prose, say_the_same, swap_places
from tembory_nodes.store.likeness.values import Value, cased_parts
from tembory_nodes.store.terms import fold

_MAX_CHARS = 20_000
"""Arguments whose JSON is longer than this are only compared exactly."""
_NAME_PART = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+")
# A word in lower case, other than those that people have in their names.
_SMALL_WORD = re.compile(r"(?<!\S)(?!(?:d[aeoiu][slnr]?|v[ao]n|l[aeo]s?|bin|al)\b)[^\W\dA-Z_]{2,}\b")
_UNSPACED_SENTENCE = re.compile(r"[\u0e00-\u0eff\u3000-\u9fff]{10}")
_SQL = re.compile(
    r"\s*(select\b.*\bfrom|insert into|update \S+ set|delete from|(create|drop|alter) table)\b", re.I | re.S
)

_Pair = tuple[str, str]


def is_prose(name: str, value: Any) -> bool:
    """Whether an argument is free text: by its name, or else by being a sentence."""
    kind = _last_word(name)
    if not isinstance(value, str) or kind in words.EXACT_FIELDS or _SQL.match(start := value[:500]):
        return False
    if kind in words.PROSE_FIELDS or kind in words.REASON_FIELDS:
        return True
    if len(start.split()) < 4:
        return bool(_UNSPACED_SENTENCE.search(start))
    # Words that belong to a value, as in "13 May at 2 pm", don't make a sentence.
    return len(set(map(fold, _SMALL_WORD.findall(start))).intersection(label_cores(start))) > 1


def has_prose(arguments: Any) -> bool:
    return any(is_prose(name, value) for name, value in _leaves("", arguments))


def values_hash(tool: str, arguments: Any) -> str | None:
    """A hash of the call's hard values. Nearly all wordings of a call share it, so an index can find them."""
    if len(compact(arguments)) > _MAX_CHARS:
        return None
    cores: set[str] = set()
    for name, value in _leaves("", arguments):
        cores.update(
            [each.core for each in Prose([value]).values] if is_prose(name, value) else label_cores(value)
        )
    return "v1:" + sha256(compact([tool, sorted(cores)]).encode(errors="surrogatepass")).hexdigest()[:32]


def is_probable_repeat(earlier: Any, later: Any) -> bool:
    if max(len(compact(earlier)), len(compact(later))) > _MAX_CHARS:
        return False
    if not _same_fields("", earlier, later, rest := _Uncompared()) or _cased(earlier) != _cased(later):
        return False
    first, second = _as_prose(rest.texts + rest.reasons + rest.extras)
    labelled = [token for label in rest.labels for token in label_tokens(label)]
    values = [token for token in labelled if isinstance(token, Value)]
    has_same_values = _is_covered(first, second, values) and _is_covered(second, first, values)
    if not has_same_values or swap_places(first, second):
        return False
    # A reason says why, not what is done. If a value says what is done, a new reason doesn't make a new
    # action.
    telling = rest.texts if values else rest.texts + rest.reasons
    if not telling:
        return bool(rest.labels) or not rest.extras or say_the_same(first, second)
    # Labels in words, such as a priority or a category, have few possible values. Together they count as one.
    has_words = any(isinstance(token, str) for token in labelled)
    count = len({value.core for value in first.values + second.values + values}) + has_words
    count += (
        len({value.core for value in values}) > 1
    )  # Values in fields of their own weigh more than those in prose.
    return say_the_same(*_as_prose(telling + rest.extras), count)


@dataclass
class _Uncompared:
    """What is left to compare once the labels agree."""

    labels: list[Any] = field(default_factory=list)
    texts: list[_Pair] = field(default_factory=list)
    reasons: list[_Pair] = field(default_factory=list)
    extras: list[_Pair] = field(default_factory=list)
    """Texts that only one of the calls has."""


def _as_prose(pairs: list[_Pair]) -> tuple[Prose, Prose]:
    return Prose([first for first, _ in pairs]), Prose([second for _, second in pairs])


def _same_fields(name: str, first: Any, second: Any, rest: _Uncompared) -> bool:
    first, second = _unpacked(first), _unpacked(second)
    if isinstance(first, dict) and isinstance(second, dict):
        keys = sorted(first.keys() | second.keys())
        return all(_same_fields(key, first.get(key), second.get(key), rest) for key in keys)
    if isinstance(first, list) or isinstance(second, list):
        return _same_items(name, _as_list(first), _as_list(second), rest)
    if isinstance(first, dict) or isinstance(second, dict):
        return False
    if is_prose(name, first) or is_prose(name, second):
        texts = rest.reasons if _last_word(name) in words.REASON_FIELDS else rest.texts
        pair = ("" if first is None else str(first), "" if second is None else str(second))
        (texts if all(pair) else rest.extras).append(pair)
        return True
    if first is None or second is None:
        return first is second
    rest.labels += [first, second]
    if _last_word(name) in words.DOTTED_FIELDS and "." in f"{first}{second}":
        return str(first).lower().removeprefix("v") == str(second).lower().removeprefix("v")
    return (first == second and type(first) is type(second)) or is_same_label(first, second)


def _same_items(name: str, first: list[Any], second: list[Any], rest: _Uncompared) -> bool:
    """Compare two lists in any order, unless an item's position may be its meaning, as in a row of numbers."""
    if len(first) != len(second):
        return False
    is_row = any(isinstance(item, int | float | list) for item in first + second)
    if not is_row and _last_word(name) not in words.ORDERED_FIELDS:
        first, second = (sorted(items, key=lambda item: _sort_key(name, item)) for items in (first, second))
    return all(_same_fields(name, one, other, rest) for one, other in zip(first, second, strict=True))


def _sort_key(name: str, item: Any) -> list[tuple[str, list[str]]]:
    return sorted((key, label_cores(value)) for key, value in _leaves(name, item) if not is_prose(key, value))


def _cased(arguments: Any) -> set[str]:
    return {
        part for _, value in _leaves("", arguments) if isinstance(value, str) for part in cased_parts(value)
    }


def _is_covered(prose: Prose, other: Prose, labelled: list[Value]) -> bool:
    """Whether each value in `prose` also occurs somewhere in the other call."""
    implied = [
        Value.number(words.IMPLIED_NUMBERS[word]) for word in other.words if word in words.IMPLIED_NUMBERS
    ]
    known = {*other.values, *labelled, *implied}
    spellings = {value.spelling for value in known}
    all_forms = spellings.union(*(value.vaguer for value in known))
    return all(
        value.spelling in all_forms or not spellings.isdisjoint(value.vaguer) for value in prose.values
    )


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = _unpacked(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    elif value is not None:
        yield name, value


def _unpacked(value: Any) -> Any:
    """JSON in a string counts as that JSON, and anything empty as left out."""
    if isinstance(value, str) and value.startswith(("{", "[")) and value.count("[") + value.count("{") < 50:
        value = json_or(value, value)
    return None if value in ("", [], {}) else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _last_word(name: str) -> str:
    return fold("".join(_NAME_PART.findall(name)[-1:]))
