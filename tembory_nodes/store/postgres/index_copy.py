"""One conversation's search index and passages, copied into the process, so that recall needs no query."""

import re
from array import array
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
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
    Row,
    Term,
    passage_at,
)
from tembory_nodes.store.search.typos import halves
from tembory_nodes.store.types import Origin, Recalled

_LEXEME = re.compile(r"'([^' ]+)':([\d,]+)")  # As PostgreSQL prints a tsvector.
# What Python's objects take beyond their text, as measured with tracemalloc.
_ROW_BYTES, _PASSAGE_BYTES, _TERM_BYTES, _WORD_BYTES = 900, 200, 220, 220


class Written(NamedTuple):
    """A turn that this process has just written."""

    revision: int
    at: str
    rows: list[dict[str, Any]]
    """As `index_of` made them."""


class _Texts:
    """The passages of one row. Most rows are never recalled, so each is cut only on first use."""

    __slots__ = ("_at", "_content", "_origin", "_passages", "_row", "_speaker", "_total")

    def __init__(self, row: Row, at: str, speaker: str | None, total: int, content: str) -> None:
        self._row, self._at, self._speaker, self._total, self._content = row, at, speaker, total, content
        self._passages: list[Passage] = []
        self._origin: Origin | None = None

    def origin(self, zone: ZoneInfo, is_group: bool) -> Origin:
        origin, speaker = self._origin, self._speaker if is_group else None
        if origin is None or origin.at.tzinfo is not zone or origin.speaker != speaker:
            at = in_zone(datetime.fromisoformat(self._at), zone)
            origin = self._origin = Origin(None, self._row.first >> NUMBER_BITS, at, speaker, self._total)
        return origin

    def passage(self, number: int) -> Passage:
        if not self._passages:
            content = from_json(self._content)
            if isinstance(content, list):
                self._passages = [Passage(*fields) for fields in content]
            else:
                turn = unpack_turn([0, 0, self._at, None, content]).turn
                self._passages = passages_of(turn, self._row.sizes)
            self._content = ""
        return self._passages[number % PASSAGES_PER_ROW]


class IndexCopy:
    """It holds every turn up to a revision, and only grows. For use by one thread at a time."""

    def __init__(self) -> None:
        self.through = 0
        self.passage_count = 0
        self._rows: dict[int, Row] = {}
        self._texts: dict[int, _Texts] = {}
        self._hits: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self._long_words: set[str] = set()
        self._by_either_end: defaultdict[str, list[str]] = defaultdict(list)
        self._rows_bytes = 0

    @property
    def size_bytes(self) -> int:
        return self._rows_bytes + len(self._hits) * _TERM_BYTES + len(self._long_words) * _WORD_BYTES

    def extend(self, rows: list[Any], through: int) -> None:
        """Add what `index_rows` in sql/ gives."""
        for revision, first, at, speaker, total, sizes, priors, terms, long_words, content in rows:
            row = self._add(Row(passage_at(0, revision, first), sizes, priors), terms, long_words)
            self._texts[row.first] = _Texts(row, at, speaker, total, content)
            self._rows_bytes += len(content) * (1 if content.isascii() else 4)
        self.through = through

    def anticipate(self, written: Written) -> None:
        """Make the turn after `through` count in rankings already. Its texts come with the next `extend`."""
        for row in written.rows:
            first = passage_at(0, written.revision, row["first"])
            self._add(Row(first, row["sizes"], row["priors"]), row["terms"], row["long_words"])

    def _add(self, row: Row, terms: str, long_words: str) -> Row:
        if row.first in self._rows:
            return self._rows[row.first]
        self._rows[row.first] = row
        self.passage_count += len(row.sizes)
        self._rows_bytes += _ROW_BYTES + len(row.sizes) * _PASSAGE_BYTES + len(terms)
        hits, start = self._hits, row.first << WEIGHT_BITS
        for term, positions in _LEXEME.findall(terms):
            if "," in positions:
                hits[term].extend([start + int(position) for position in positions.split(",")])
            else:
                hits[term].append(start + int(positions))
        for word in set(long_words.split()) - self._long_words:
            self._long_words.add(word)
            self._by_either_end[word[:3]].append(word)
            self._by_either_end[word[-2:]].append(word)
        return row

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

    def rows_from(self, firsts: list[int]) -> Iterator[Row]:
        return filter(None, map(self._rows.get, firsts))

    def recalled(
        self, passages: list[int], matching: set[int], timezone: str, is_group: bool
    ) -> list[Recalled]:
        zone, recalled = ZoneInfo(timezone), []
        for passage in passages:
            texts, (turn, number) = (
                self._texts[passage & -PASSAGES_PER_ROW],
                divmod(passage, 1 << NUMBER_BITS),
            )
            recalled.append(
                Recalled(texts.origin(zone, is_group), number, texts.passage(number), turn in matching)
            )
        return recalled
