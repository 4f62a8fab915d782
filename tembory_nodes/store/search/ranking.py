"""Ranks a conversation's passages for a query: BM25, with each turn lending score to its passages and neighbours.

A read handles thousands of hits, so places are packed into integers:

- A *turn* is the place of its conversation among the sources, followed by 32 bits of revision. Neighbours differ by 1.
- A *passage* is its turn, followed by 24 bits for its number within the turn.
- A *hit* says that a passage holds a term. It is the passage, followed by 8 bits for the term's weight there.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log, sqrt
from operator import mul
from typing import NamedTuple

REVISION_BITS, NUMBER_BITS, WEIGHT_BITS = 32, 24, 8
PASSAGES_PER_ROW = 64
MOST_HITS = 2500
"""Only so many are scored. The rarest terms come first, and a term's newest hits."""

_NUMBER = 2**NUMBER_BITS - 1
_LENDERS, _LEADERS = 100, 4
# The share of a turn's score that goes to the turns one, two and three steps away.
_NEIGHBOURS = [
    (step * side, 0.55 * share) for step, share in ((1, 1), (2, 0.4), (3, 0.16)) for side in (-1, 1)
]
_FRAME_CHARS = 25


class Term(NamedTuple):
    spread: int
    """How many passages hold it."""
    hits: Sequence[int]
    """Oldest first. The old hits of a common term may be missing."""


class Day(NamedTuple):
    """A span of days that the query names."""

    share: float
    turns: list[int]


class Row(NamedTuple):
    """What ranking needs to know of up to 64 passages of one turn."""

    first: int
    """The first of those passages."""
    sizes: list[int]
    priors: list[int]
    """In hundredths. A passage of a long message counts for less."""


@dataclass(frozen=True)
class Matches:
    """What the index holds for a query."""

    terms: Mapping[str, Term]
    days: list[Day]
    similar: Mapping[int, float]
    """How near some passages are in meaning, from 0 to 1."""
    passage_count: int
    turn_count: int


@dataclass(frozen=True)
class Room:
    """How much to choose."""

    turns: int
    turn_chars: int
    """What a turn has beyond this comes after all other passages. A search leaves it out."""
    chars: int = 2**31
    shown: range = range(0)
    """The turns that the context shows anyhow, whose passages therefore take no room."""
    is_search: bool = False
    """A search also leaves out the turns that are only near a match."""


class Ranking(NamedTuple):
    candidates: "_Candidates"
    matching: set[int]
    """The turns that match on their own, and not just as a neighbour."""
    matching_count: int
    """How many turns match by words or meaning, as far as they were counted."""

    def fitting(self, room: Room) -> list[int]:
        """The best passages that fit, best first."""
        chosen: list[int] = []
        left = room.chars - _FRAME_CHARS
        for passage, size in _spread_over_turns(self.candidates.best_first(), room):
            if left <= 0:
                break
            chosen.append(passage)
            if passage >> NUMBER_BITS not in room.shown:
                left -= size + _FRAME_CHARS
        return chosen


def rank(matches: Matches, room: Room, rows_from: Callable[[list[int]], Iterable[Row]]) -> Ranking:
    """`rows_from` gives the rows that begin with those passages, and skips any that don't exist.

    Of the room, only `turns` and `is_search` matter here.
    """
    by_words = _best(_word_scores(matches), 100 + 2 * room.turns)
    scores = dict(by_words)
    # A shared rare word is surer than a similar meaning, so the nearest vector counts for less than the best words.
    for_meaning = 0.7 * max(by_words.values(), default=1)
    for passage, similarity in matches.similar.items():
        scores[passage] = scores.get(passage, 0) + for_meaning * similarity
    of_turns, best = _turn_scores(scores)
    for_days = _day_scores(matches)
    lent = _lent(of_turns, for_days, room)
    turns = _best(lent | {turn: lent[turn] + 2 * score for turn, score in best.items()}, room.turns)

    firsts = {turn << NUMBER_BITS for turn in turns}
    firsts.update([passage & -PASSAGES_PER_ROW for passage in scores if passage >> NUMBER_BITS in turns])
    candidates = _Candidates(rows_from(sorted(firsts)), lent)
    leaders = []
    for passage in {*scores, *candidates.of_turns(for_days)}:
        if (place := candidates.place_of(passage)) is not None:
            prior = candidates.priors[place]
            candidates.scores[place] += scores.get(passage, 0) * (1 - prior / 200)
            if plain := by_words.get(passage, 0) * 100 / prior + for_days.get(passage >> NUMBER_BITS, 0):
                leaders.append((plain, candidates.scores[place], -place))
    # The very best matches lead, however long their messages are and whatever stands around them.
    candidates.sort([-place for _, _, place in sorted(leaders, reverse=True)[:_LEADERS]])
    return Ranking(candidates, of_turns.keys() | for_days.keys(), len(of_turns))


class _Candidates:
    """The passages of the best turns, as parallel lists. A read has hundreds, and an object for each would show.

    Their order settles ties: later turns first, and within a turn its earlier passages.
    """

    def __init__(self, rows: Iterable[Row], lent: dict[int, float]) -> None:
        self.passages: list[int] = []
        self.sizes: list[int] = []
        self.priors: list[int] = []
        self._rows: dict[int, tuple[int, int]] = {}
        self._order: list[int] = []
        shares: list[float] = []
        for first, sizes, priors in sorted(rows, key=lambda row: row.first ^ _NUMBER, reverse=True):
            self._rows[first] = len(self.passages), len(sizes)
            self.passages += range(first, first + len(sizes))
            self.sizes += sizes
            self.priors += priors
            shares += [lent[first >> NUMBER_BITS] / 10_000] * len(sizes)
        # A short message belongs with what was said around it. A passage of a long one stands on its own.
        self.scores = list(map(mul, map(mul, shares, self.priors), self.priors))

    def place_of(self, passage: int) -> int | None:
        start, count = self._rows.get(passage & -PASSAGES_PER_ROW, (0, 0))
        return start + offset if (offset := passage % PASSAGES_PER_ROW) < count else None

    def of_turns(self, turns: Collection[int]) -> list[int]:
        return [passage for passage in self.passages if passage >> NUMBER_BITS in turns] if turns else []

    def sort(self, leading: list[int]) -> None:
        """By score, but beginning with the leading places."""
        places = sorted(range(len(self.scores)), key=self.scores.__getitem__, reverse=True)
        for place in leading:
            places.remove(place)
        self._order = leading + places

    def best_first(self) -> Iterator[tuple[int, int]]:
        """Each passage with its size."""
        order = self._order
        return zip(map(self.passages.__getitem__, order), map(self.sizes.__getitem__, order), strict=True)


def _rarity(holding: int, total: int) -> float:
    """BM25's inverse frequency, lowered so that a word which half of the passages hold counts for next to nothing."""
    return max(log((total + 1) / (2 * holding + 1)), 0.1 * log(1 + total / holding))


def _word_scores(matches: Matches) -> dict[int, float]:
    scores: dict[int, float] = {}
    left = MOST_HITS
    for _, (spread, hits) in sorted(matches.terms.items(), key=lambda entry: (entry[1].spread, entry[0])):
        rarity = _rarity(spread, matches.passage_count) / 100
        for hit in hits[-left:]:
            if (passage := hit >> WEIGHT_BITS) in scores:
                scores[passage] += rarity * (hit & 255)
            else:
                scores[passage] = rarity * (hit & 255)
        if (left := left - len(hits)) <= 0:
            break
    return scores


def _best(scores: dict[int, float], count: int) -> dict[int, float]:
    """In no order. In a tie, the later place wins."""
    if len(scores) <= count:
        return scores
    least = sorted(scores.values())[-count]
    best = {place: score for place, score in scores.items() if score >= least}
    for place in sorted([place for place, score in best.items() if score == least])[: len(best) - count]:
        del best[place]
    return best


def _turn_scores(of_passages: dict[int, float]) -> tuple[dict[int, float], dict[int, float]]:
    """The score of each turn that matches, and that of its best passage."""
    sums: dict[int, float] = {}
    best: dict[int, float] = {}
    for passage, score in of_passages.items():
        if (turn := passage >> NUMBER_BITS) not in sums:
            sums[turn] = best[turn] = score
        else:
            sums[turn] += score
            if score > best[turn]:
                best[turn] = score
    sums = {turn: min(score, 1.5 * best[turn]) for turn, score in sums.items()}
    top = max(sums.values(), default=0) or 1
    # A weak match lends less than its share, or many of them would bury the neighbours of a strong one.
    return {turn: score * sqrt(score / top) for turn, score in sums.items()}, best


def _day_scores(matches: Matches) -> dict[int, float]:
    """A day counts as two words that all of its turns hold."""
    scores: dict[int, float] = {}
    for share, turns in matches.days:
        for turn in turns:
            scores[turn] = max(scores.get(turn, 0), 2 * share * _rarity(len(turns), matches.turn_count))
    return scores


def _lent(of_turns: dict[int, float], for_days: dict[int, float], room: Room) -> dict[int, float]:
    """What each turn lends to its passages: its own score, that of its day, and a part of its neighbours'."""
    lent = dict(of_turns)
    for turn, score in for_days.items():
        lent[turn] = lent.get(turn, 0) + score
    for turn, score in sorted(_best(of_turns, _LENDERS).items()) if not room.is_search else ():
        for step, share in _NEIGHBOURS:
            lent[turn + step] = lent.get(turn + step, 0) + share * score
    return lent


def _spread_over_turns(ranked: Iterable[tuple[int, int]], room: Room) -> Iterator[tuple[int, int]]:
    """What a turn has beyond its share goes to the end."""
    surplus = []
    chars_of: dict[int, int] = {}
    for one in ranked:
        turn, size = one[0] >> NUMBER_BITS, one[1]
        chars = chars_of[turn] = chars_of.get(turn, 0) + size
        if chars <= room.turn_chars or chars == size:
            yield one
        elif not room.is_search:
            surplus.append(one)
    yield from surplus


def turn_at(source: int, revision: int) -> int:
    return (source << REVISION_BITS) + revision


def passage_at(source: int, revision: int, number: int) -> int:
    return (turn_at(source, revision) << NUMBER_BITS) + number


def place_of(passage: int) -> tuple[int, int, int]:
    """Its source, revision and number."""
    return *divmod(passage >> NUMBER_BITS, 2**REVISION_BITS), passage & _NUMBER
