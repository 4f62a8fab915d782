"""Search results for people: one line for each turn, with the words that matched marked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from fastapi import Query

from tembory_nodes.gateway.inspector.paging import Paged, paged
from tembory_nodes.store.search.passages import ASSISTANT, USER, Passage
from tembory_nodes.store.terms import analyzer
from tembory_nodes.store.types import Origin, Recalled

_PER_PAGE = 20
_MOST = 1000  # A search gives at most this many results.
MatchPage = Annotated[int, Query(ge=1, le=_MOST // _PER_PAGE)]

_WORD = re.compile(r"(\w+(?:[-.@+/#]\w+)*)")
_CHARS_BEFORE, _SNIPPET_CHARS = 50, 220
_COLLEAGUE = "colleague "


class Piece(NamedTuple):
    text: str
    is_marked: bool


class Match(NamedTuple):
    origin: Origin
    who: str
    pieces: list[Piece]


def limit_for(page: int) -> int:
    return min(_MOST, page * _PER_PAGE + 1)


@dataclass(frozen=True)
class Marker:
    """Finds a query's words as the index does, so that "refunds" marks "refund"."""

    query: str
    language: str

    def pieces(self, text: str) -> list[Piece]:
        if not self.query:
            return [Piece(text, False)]
        wanted = [terms for word in _WORD.findall(self.query) if (terms := self._terms(word))]
        return [Piece(part, self._is_wanted(part, wanted)) for part in _WORD.split(text)]

    def _is_wanted(self, word: str, wanted: list[frozenset[str]]) -> bool:
        """A bare number also matches an identifier that holds it."""
        terms = self._terms(word)
        return any(one <= terms or (word.isdigit() and word in one) for one in wanted)

    def matches(self, recalled: Iterable[Recalled], page: int) -> Paged[Match]:
        turns: dict[Origin, list[Passage]] = {}
        for each in recalled:
            if each.matches:
                turns.setdefault(each.origin, []).append(each.passage)
        shown, has_more = paged(list(turns)[(page - 1) * _PER_PAGE :], _PER_PAGE)
        return Paged([self._best(origin, turns[origin]) for origin in shown], has_more)

    def snippet(self, text: str) -> list[Piece]:
        return _around_first_mark(self.pieces(text))

    def _best(self, origin: Origin, passages: list[Passage]) -> Match:
        """The turn's best passage. In a tie, what a person said wins over a tool's record."""
        found = [Match(origin, who, self.pieces(text)) for who, text in map(_as_said, passages)]
        best = max(
            found, key=lambda one: (len({p.text for p in one.pieces if p.is_marked}), one.who != "Record")
        )
        return best._replace(pieces=_around_first_mark(best.pieces))

    def _terms(self, word: str) -> frozenset[str]:
        return frozenset(analyzer(self.language).terms(word))


def _as_said(passage: Passage) -> tuple[str, str]:
    if passage.lead.startswith(_COLLEAGUE):
        return passage.lead.removeprefix(_COLLEAGUE).removesuffix(": "), passage.text
    if who := {USER: "Customer", ASSISTANT: "Agent"}.get(passage.lead):
        return who, passage.text
    return "Record", passage.lead.removeprefix("record of ") + passage.text


def _around_first_mark(pieces: list[Piece]) -> list[Piece]:
    start = end = next((place for place, piece in enumerate(pieces) if piece.is_marked), 0)
    chars = 0
    while start > 0 and chars < _CHARS_BEFORE:
        start -= 1
        chars += len(pieces[start].text)
    while end < len(pieces) and (chars < _SNIPPET_CHARS or pieces[end].is_marked):
        chars += len(pieces[end].text)
        end += 1
    cut = [Piece("…", False)]
    return cut * (start > 0) + pieces[start:end] + cut * (end < len(pieces))
