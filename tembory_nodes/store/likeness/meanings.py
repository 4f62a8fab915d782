"""What words mean, as far as the lists know."""

from collections.abc import Iterable
from functools import cache

from tembory_nodes.store.likeness import words
from tembory_nodes.store.likeness.values import Token
from tembory_nodes.store.terms import analyzer

Choice = tuple[int, int]
"""A group of `CHOICES`, and one of its alternatives."""


def stem(word: str) -> str:
    return next(analyzer("mixed").terms(word), word)


def terms_of(tokens: Iterable[Token]) -> set[str]:
    """The stems of the words that carry meaning. Synonyms get the same stem."""
    terms = (term for token in tokens if isinstance(token, str) for term in analyzer("mixed").terms(token))
    return {_synonyms().get(term, term) for term in terms if term not in _courtesies()}


def choices_of(word: str) -> list[Choice]:
    return _choices().get(word) or _choices().get(stem(word), [])


def choose_differently(first: list[str], second: list[str]) -> bool:
    """Whether the texts pick different alternatives: Friday and Saturday, confirmed and cancelled, or € and $."""
    ours, theirs = ({choice for word in side for choice in choices_of(word)} for side in (first, second))
    return not {group for group, _ in ours - theirs}.isdisjoint(group for group, _ in theirs - ours)


def unit_of(token: Token) -> Choice | None:
    choices = choices_of(token) if isinstance(token, str) else []
    return next((choice for choice in choices if choice[0] < len(words.UNIT_CHOICES)), None)


@cache
def commonplaces() -> set[str]:
    return terms_of(words.COMMONPLACES)


@cache
def _choices() -> dict[str, list[Choice]]:
    """The choices that each word stands for, under the word and under its stem."""
    found: dict[str, list[Choice]] = {}
    for group, alternatives in enumerate(words.CHOICES + words.calendar_choices()):
        for number, alternative in enumerate(alternatives):
            # Calendar words are not stemmed, since March would get the stem of Maria.
            for form in {*alternative, *map(stem, alternative if group < len(words.CHOICES) else ())}:
                found.setdefault(form, []).append((group, number))
    return found


@cache
def _synonyms() -> dict[str, str]:
    alike = [alternative for group in words.CHOICES for alternative in group] + words.SYNONYMS
    return {stem(word): stem(group[0]) for group in alike for word in group}


@cache
def _courtesies() -> set[str]:
    return set(map(stem, words.COURTESIES))
