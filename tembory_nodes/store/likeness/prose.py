"""Whether two wordings say much the same."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations, pairwise, takewhile

from tembory_nodes.store.likeness import words
from tembory_nodes.store.likeness.meanings import choices_of, choose_differently, commonplaces, stem, terms_of
from tembory_nodes.store.likeness.values import Token, Value, tokens_of
from tembory_nodes.store.terms import fold

# The share of their terms that two wordings must have in common, indexed by how many hard values agree.
_LEAST_SHARED = (0.4, 0.4, 0.31, 0.22, 0.15, 0.15, 0)
_NEARLY_ALL_SHARED = 0.65
_COMMONPLACE_WEIGHT = 0.3
_SHORT_TEXT_TOKENS = 30
# Tags, emoji by name, and the numbers of a list.
_MARKUP = re.compile(
    r"</?[a-z][a-z0-9]*(?: [^<>]{0,500})?/?>|&nbsp;|(?<!\S):[a-z_]+:(?!\S)|(?<=\n)\d\d?[.)] ", re.I
)
_LINK = re.compile(r"""(?:href|src)=["']([^"']+)""", re.I)
_GREETING_OR_SIGNATURE = re.compile(
    rf"\A\s*(?:{words.GREETINGS})\b[^\n,!.]{{0,40}}[\n,!]"
    rf"|\n *(?:{words.CLOSINGS})(?:[.!]?|[^\n.]{{0,40}},) *\n[\s\S]{{0,300}}\Z"
)
_TAG = re.compile(r"(?<!\S)#([a-zA-Z]+)\b(?![-_./:]\w)")
_CAPITALS = re.compile(r"\b[A-Z]{3,10}\b")
_FULL_NAME = re.compile(r"\b[A-ZÄÖÜ]\w+ [A-ZÄÖÜ]\w+")
# A word that does not start a sentence.
_INNER_WORD = re.compile(r"(?<=[^\s.!?:] )[^\W\d_]+\b(?![-@.]?\w)")


class Prose:
    """The free texts of one call."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = [
            _MARKUP.sub(lambda tag: f" {' '.join(_LINK.findall(tag[0]))}\n", text) for text in texts
        ]
        self.fields = [list(map(_untagged, tokens_of(text))) for text in self._texts]
        self.tokens = [token for tokens in self.fields for token in (*tokens, ".")]
        self.values = [token for token in self.tokens if isinstance(token, Value)]
        self.words = [token for token in self.tokens if isinstance(token, str)]

    @cached_property
    def terms(self) -> set[str]:
        """The stems that say what the texts are about. If there are only courtesies, those are used."""
        letters = [_GREETING_OR_SIGNATURE.sub(" ", fold(text)) for text in self._texts]
        terms = terms_of(token for text in letters for token in map(_untagged, tokens_of(text)))
        return terms or {word for word in self.words if word not in words.PUNCTUATION}

    @cached_property
    def names(self) -> set[str]:
        """The hashtags, streets, codes and capitalized words. Capitals say nothing in a heading.

        German capitalizes every noun, so there only two such words in a row count as a name.
        """
        names = {fold(tag) for text in self._texts for tag in _TAG.findall(text)}
        is_german = not words.GERMAN.isdisjoint(self.words)
        for text in self._texts:
            inner = [word for word in _INNER_WORD.findall(text) if word != "I"]
            capitals = [word for word in inner if word != word.lower()]
            if len(capitals) < len(inner):
                names.update(map(fold, " ".join(_FULL_NAME.findall(text)).split() if is_german else capitals))
        codes = {fold(code) for text in self._texts if not text.isupper() for code in _CAPITALS.findall(text)}
        names |= {word for word, then in pairwise(self.words) if then in words.STREETS}
        # The PM of a time has gone into its value, and is no word.
        kept = (names | codes) & {word.removesuffix("'s") for word in self.words}
        return {
            name
            for name in kept
            if len(name) == 1 or name in codes or (terms_of([name]) and not choices_of(name))
        }

    def negated(self) -> Iterator[str]:
        for place, word in enumerate(self.tokens):
            if word in words.NEGATIONS or str(word).endswith("n't"):
                after = self.tokens[place + 1 : place + 4]
                yield from terms_of(takewhile(lambda token: token not in words.PUNCTUATION, after))

    def share_in(self, other: "Prose") -> float:
        """The weighted share of this text's terms that the other has too.

        Names, and labels such as the "order" of "order 12", weigh less, since any text on the subject has
        them.
        """
        labels = terms_of(word for word, then in pairwise(self.tokens) if isinstance(then, Value))
        light = labels | commonplaces() | terms_of(self.names | other.names)

        def weight(terms: set[str]) -> float:
            return len(terms - light) + _COMMONPLACE_WEIGHT * len(terms & light)

        return (
            weight(_among(self.terms, other.terms)) / weight(self.terms)
            if self.terms
            else float(not other.terms)
        )


def say_the_same(first: Prose, second: Prose, hard_values: int = 0) -> bool:
    shared = (first.share_in(second) * second.share_in(first)) ** 0.5
    return (
        shared >= _LEAST_SHARED[min(hard_values, len(_LEAST_SHARED) - 1)]
        and not choose_differently(first.words, second.words)
        and not (_has_own_name(first, second) and _has_own_name(second, first))
        and not (shared >= _NEARLY_ALL_SHARED and (_denies(first, second) or _denies(second, first)))
        and not _fill_one_form_differently(first, second)
    )


def swap_places(first: Prose, second: Prose) -> bool:
    """Two values or names have changed places: "from 1 to 2" against "from 2 to 1"."""
    if first.words == second.words and len(first.values) == len(second.values):
        return not all(map(Value.matches, first.values, second.values))
    before, after = _neighbours(first), _neighbours(second)

    def alike(one: str, other: str) -> int:
        return len(before[one] & after[other])

    return any(
        alike(one, other) + alike(other, one) > max(1, alike(one, one) + alike(other, other))
        for one, other in combinations([core for core in before if core in after][:50], 2)
    )


def _untagged(token: Token) -> Token:
    """A model adds and drops hashtags freely, so they are no hard values."""
    return tag[1] if isinstance(token, Value) and (tag := _TAG.fullmatch(token.spelling)) else token


def _neighbours(prose: Prose) -> dict[str, set[tuple[int, str]]]:
    """By value or name, the words that stand right before and after it."""
    found: dict[str, set[tuple[int, str]]] = {}
    for place, token in enumerate(prose.tokens):
        if isinstance(token, Value) or token in prose.names:
            sides = [(side, prose.tokens[place + side]) for side in (-1, 1)]
            beside = {(side, stem(word)) for side, word in sides if isinstance(word, str) and word.isalpha()}
            beside |= {(side, "another value") for side, other in sides if isinstance(other, Value)}
            found.setdefault(token.core if isinstance(token, Value) else token, set()).update(beside)
    return found


def _has_own_name(prose: Prose, other: Prose) -> bool:
    """Whether `prose` has a name that `other` lacks. Maria is not Mario despite their stem, but Refund is refund."""
    spelled = {word.removesuffix("'s") for word in other.words}
    plain = set(map(stem, spelled - other.names))
    return any(name not in spelled and stem(name) not in plain for name in prose.names)


def _denies(prose: Prose, other: Prose) -> bool:
    if any(other.negated()) or not words.COMPLAINTS.isdisjoint(other.words):
        return False
    negated = set(prose.negated())
    return bool(negated) and negated <= other.terms


def _fill_one_form_differently(first: Prose, second: Prose) -> bool:
    """Whether the texts differ in just one spot, like "Buy milk" and "Buy eggs". A rewording changes more."""
    changed = [(one, other) for one, other in zip(first.fields, second.fields, strict=True) if one != other]
    for one, other in changed:
        start = _common_length(one, other)
        end = _common_length(one[start:][::-1], other[start:][::-1])
        spots = [(side[start : len(side) - end], rest) for side, rest in ((one, second), (other, first))]
        if not start + end or len(one) > _SHORT_TEXT_TOKENS:
            return False
        if any(len(spot) > 2 or terms_of(spot) == _among(terms_of(spot), rest.terms) for spot, rest in spots):
            return False
    return bool(changed)


def _common_length(one: Iterable[Token], other: Iterable[Token]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def _among(terms: set[str], others: set[str]) -> set[str]:
    """The terms that the others have too, give or take an ending that no stemmer took off."""
    starts = {other[:length] for other in others for length in (3, 4, 5)}
    return {
        term
        for term in terms
        if term in others or term[:5] in starts or any(term[:length] in others for length in (3, 4))
    }
