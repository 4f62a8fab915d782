"""One conversation's search index and passages, copied into the process, so that recall needs no query."""

import re
from array import array
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import from_json

from tembory_nodes.contract.values import in_zone
from tembory_nodes.store.packing import unpack_turn
from tembory_nodes.store.search.passages import Passage, passages_of
from tembory_nodes.store.search.query import Query
from tembory_nodes.store.search.ranking import (
    NUMBER_BITS,
    PASSAGES_PER_ROW,
    WEIGHT_BITS,
    Ranking,
    Row,
    Term,
    passage_at,
)
from tembory_nodes.store.search.typos import halves
from tembory_nodes.store.types import Origin, Recalled

_LEXEME = re.compile(r"'([^' ]+)':([\d,]+)")  # As PostgreSQL prints a tsvector.
# What Python's objects take beyond their text, as measured with tracemalloc.
_ROW_BYTES, _PASSAGE_BYTES, _TERM_BYTES, _WORD_BYTES = 900, 200, 220, 220


class _CopiedRow:
    """Most rows are never recalled, so each is cut into passages only on first use."""

    __slots__ = ("_at", "_content", "_origin", "_passages", "_speaker", "_total", "for_ranking")

    def __init__(self, for_ranking: Row, at: str, speaker: str | None, total: int, content: str) -> None:
        self.for_ranking = for_ranking
        self._at, self._speaker, self._total, self._content = at, speaker, total, content
        self._passages: list[Passage] = []
        self._origin: Origin | None = None

    def origin(self, zone: ZoneInfo, is_group: bool) -> Origin:
        origin, speaker = self._origin, self._speaker if is_group else None
        if origin is None or origin.at.tzinfo is not zone or origin.speaker != speaker:
            at, revision = (
                in_zone(datetime.fromisoformat(self._at), zone),
                self.for_ranking.first >> NUMBER_BITS,
            )
            origin = self._origin = Origin(None, revision, at, speaker, self._total)
        return origin

    def passage(self, number: int) -> Passage:
        if not self._passages:
            content = from_json(self._content)
            if isinstance(content, list):
                self._passages = [Passage(*fields) for fields in content]
            else:
                turn = unpack_turn([0, 0, self._at, None, content]).turn
                self._passages = passages_of(turn, self.for_ranking.sizes)
            self._content = ""
        return self._passages[number % PASSAGES_PER_ROW]


class IndexCopy:
    """It holds every turn up to a revision, and only grows. For use by one thread at a time."""

    def __init__(self) -> None:
        self.through = 0
        self._rows: dict[int, _CopiedRow] = {}
        self._hits: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self._long_words: set[str] = set()
        self._by_either_end: defaultdict[str, list[str]] = defaultdict(list)
        self._rows_bytes = 0

    @property
    def size_bytes(self) -> int:
        return self._rows_bytes + len(self._hits) * _TERM_BYTES + len(self._long_words) * _WORD_BYTES

    def extend(self, rows: list[Any], through: int) -> None:
        """Add what `index_rows` in sql/ gives."""
        hits = self._hits
        for revision, first, at, speaker, total, sizes, priors, terms, long_words, content in rows:
            start = passage_at(0, revision, first)
            self._rows[start] = _CopiedRow(Row(start, sizes, priors), at, speaker, total, content)
            start <<= WEIGHT_BITS
            for term, positions in _LEXEME.findall(terms):
                if "," in positions:
                    hits[term].extend([start + int(position) for position in positions.split(",")])
                else:
                    hits[term].append(start + int(positions))
            for word in set(long_words.split()) - self._long_words:
                self._long_words.add(word)
                self._by_either_end[word[:3]].append(word)
                self._by_either_end[word[-2:]].append(word)
            text_bytes = len(content) * (1 if content.isascii() else 4)
            self._rows_bytes += _ROW_BYTES + len(sizes) * _PASSAGE_BYTES + text_bytes + len(terms)
        self.through = through

    def terms(self, query: Query) -> dict[str, Term]:
        return {term: Term(len(hits), hits) for term in query.all_terms if (hits := self._hits.get(term))}

    def near_words(self, query: Query, known: Container[str]) -> list[str]:
        """As `near_words` in sql/: the words that may be what an unknown one was meant to be."""
        return [
            near
            for word in query.unknown_words(known)
            for head, tail in [halves(word)]
            for end in (word[:3], word[-2:])
            for near in self._by_either_end.get(end, ())
            if abs(len(near) - len(word)) <= 1 and (near.startswith(head) or near.endswith(tail))
        ]

    def rows_from(self, firsts: list[int]) -> list[Row]:
        return [row.for_ranking for row in map(self._rows.get, firsts) if row]

    def recalled(self, ranking: Ranking, timezone: str, is_group: bool) -> Iterator[Recalled]:
        zone, rows, matching = ZoneInfo(timezone), self._rows, ranking.matching
        for passage in ranking.passages:
            row, (turn, number) = rows[passage & -PASSAGES_PER_ROW], divmod(passage, 1 << NUMBER_BITS)
            yield Recalled(row.origin(zone, is_group), number, row.passage(number), turn in matching)
