"""Recall: ranks passages for a query, from a process's copy of the index or else from the database's."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy as shallow_copy
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tembory_nodes.contract.values import compact, in_zone
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.index_copy import IndexCopy
from tembory_nodes.store.search import ranking
from tembory_nodes.store.search.passages import Passage, passages_of
from tembory_nodes.store.search.query import Query
from tembory_nodes.store.search.ranking import (
    PASSAGES_PER_ROW,
    Day,
    Matches,
    Ranking,
    Room,
    Row,
    Term,
    passage_at,
)
from tembory_nodes.store.types import Origin, Recalled

_LOW_REVISION_BITS, _POSITION_BITS = 17, 14  # Of a hit in the table `postings`.


class Near(NamedTuple):
    """A passage whose vector is near the query's."""

    conversation_id: int
    revision: int
    number: int
    similarity: float


class _Source(NamedTuple):
    """A conversation that recall draws on. The first is the one that is being read."""

    id: int
    name: str
    is_group: bool
    passage_count: int
    turn_count: int


class EarlyRanking:
    """A ranking by words alone, made while the database is still busy with the read.

    Usually the database then says that the copy lacked nothing, and the ranking holds.
    """

    def __init__(self, copy: IndexCopy, query: Query, room: Room) -> None:
        self._basis = (copy, copy.passage_count, room.turns)
        matches = Matches(_terms_in(copy, query), [], {}, copy.passage_count, 0)
        self.ranking = ranking.rank(matches, room, copy.rows_from)

    def is_of(self, copy: IndexCopy, room: Room) -> bool:
        return self._basis == (copy, copy.passage_count, room.turns)


def _terms_in(copy: IndexCopy, query: Query) -> dict[str, Term]:
    """The query's terms, and those that its typos may have meant."""
    terms, mended = copy.terms(query), shallow_copy(query)
    return copy.terms(mended) if mended.mend(terms, copy.near_words(query, terms)) else terms


@dataclass(frozen=True)
class Recall:
    """Both methods take what `matches_json` in sql/ gave, and return passages and how many turns match."""

    ask: Callable[..., Any]
    """Runs a named query in the project."""
    conversation: str
    across: str | None
    """The user whose other conversations count too."""
    query: Query
    similar: list[Near]
    room: Room
    is_group: bool = False

    def from_copy(
        self, found: dict[str, Any], copy: IndexCopy, early: EarlyRanking | None
    ) -> tuple[list[Recalled], int]:
        if early and early.is_of(copy, self.room):
            ranked = early.ranking
        else:
            ranked = ranking.rank(
                self._matches(found, _terms_in(copy, self.query)), self.room, copy.rows_from
            )
        zone = self.query.locale.timezone
        return copy.recalled(
            ranked.fitting(self.room), ranked.matching, zone, self.is_group
        ), ranked.matching_count

    def from_database(self, found: dict[str, Any]) -> tuple[list[Recalled], int]:
        """It takes two more round trips, and a third if the query holds a typo."""
        if self.query.mend(found["terms"], found["near_words"]):
            found = self.find_matches()
        sources = [_Source(*row) for row in found["sources"]]
        terms = {term: _unpack_term(*row) for term, row in found["terms"].items()}
        ranked = ranking.rank(self._matches(found, terms), self.room, lambda at: self._rows_from(sources, at))
        return self._fetch(sources, ranked), ranked.matching_count

    def find_matches(self) -> Any:
        query = compact(self.query.to_json())
        return self.ask("find_matches", conversation=self.conversation, across=self.across, query=query)

    def _matches(self, found: dict[str, Any], terms: dict[str, Term]) -> Matches:
        sources = [_Source(*row) for row in found["sources"]]
        places = {source.id: place for place, source in enumerate(sources)}
        similar: defaultdict[int, float] = defaultdict(float)
        for id, revision, number, similarity in self.similar:
            if id in places:
                similar[passage_at(places[id], revision, number)] += similarity
        days = [Day(share, [ranking.turn_at(*turn) for turn in turns]) for share, turns in found["days"]]
        passage_count = sum(source.passage_count for source in sources)
        return Matches(terms, days, similar, passage_count, sum(source.turn_count for source in sources))

    def _rows_from(self, sources: list[_Source], firsts: list[int]) -> list[Row]:
        places = [place for place in map(ranking.place_of, firsts) if place[0] >= 0 and place[1] < 2**31]
        if not places:
            return []
        array = compact(places).replace("[", "{").replace("]", "}")
        ids = [source.id for source in sources]
        rows = self.ask("rows_for_ranking", source_ids=ids, user=self.across, places=array)
        return [Row(passage_at(*row[:3]), *row[3:]) for row in rows]

    def _fetch(self, sources: list[_Source], ranked: Ranking) -> list[Recalled]:
        by_row: defaultdict[tuple[int, int, int], dict[int, int]] = defaultdict(dict)
        for place, (source, revision, number) in enumerate(map(ranking.place_of, ranked.fitting(self.room))):
            by_row[source, revision, number & -PASSAGES_PER_ROW][number] = place
        wanted = [
            {"id": sources[source].id, "revision": revision, "first": first, "numbers": list(places)}
            for (source, revision, first), places in by_row.items()
        ]
        fetched = self.ask("fetch_passages", wanted=compact(wanted)) if wanted else []
        rows = [
            (
                sources[source].name if source else None,
                sources[source].is_group or self.is_group,
                ranking.turn_at(source, revision) in ranked.matching,
                places.values(),
                row,
            )
            for ((source, revision, _), places), row in zip(by_row.items(), fetched, strict=True)
            if row
        ]
        return unpack_recalled(rows, self.query.locale.timezone)


def _unpack_term(spread: int, lists: list[Any] | None) -> Term:
    hits: list[int] = []
    for source, latest, first, stored in sorted(lists or (), key=lambda one: (one[1], -one[0], -one[2])):
        start = passage_at(source, latest & -(2**_LOW_REVISION_BITS), first) << ranking.WEIGHT_BITS
        step = passage_at(0, 1, 0) << ranking.WEIGHT_BITS
        hits += [start + (hit >> _POSITION_BITS) * step + hit % 2**_POSITION_BITS for hit in sorted(stored)]
    return Term(spread, hits)


def unpack_recalled(rows: list[Any], timezone: str) -> list[Recalled]:
    """Best first. A row ends in what `passages_json` in sql/ gives."""
    zone, placed = ZoneInfo(timezone), []
    for conversation, is_group, matches, places, row in rows:
        revision, at, speaker, total, sizes, numbers, texts, whole = row
        when = in_zone(datetime.fromisoformat(at), zone)
        origin = Origin(conversation, revision, when, speaker if is_group else None, total)
        if texts is None:
            every = passages_of(packing.unpack_turn(whole).turn, sizes)
            passages = [every[number] for number in numbers]
        else:
            passages = [Passage(*text) for text in texts]
        for place, number, passage in zip(places, numbers, passages, strict=True):
            placed.append((place, Recalled(origin, number, passage, matches)))
    return [recalled for _, recalled in sorted(placed, key=lambda entry: entry[0])]
