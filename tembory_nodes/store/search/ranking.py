"""Ranks a conversation's passages for a query: BM25, with each turn lending score to its passages and neighbours.

A read handles thousands of hits, so places are packed into integers:

- A *turn* is the place of its conversation among the sources, followed by 32 bits of revision. Neighbours differ by 1.
- A *passage* is its turn, followed by 24 bits for its number within the turn.
- A *hit* says that a passage holds a term. It is the passage, followed by 8 bits for the term's weight there.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log, sqrt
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
    passages: list[int]
    """Best first."""
    matching: set[int]
    """The turns that match on their own, and not just as a neighbour."""
    matching_count: int
    """How many turns match by words or meaning, as far as they were counted."""


def rank(matches: Matches, room: Room, rows_from: Callable[[list[int]], Iterable[Row]]) -> Ranking:
    """`rows_from` gives the rows that begin with those passages, and skips any that don't exist."""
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
    firsts.update(passage & -PASSAGES_PER_ROW for passage in scores if passage >> NUMBER_BITS in turns)
    candidates, leaders = [], []
    for first, sizes, priors in rows_from(sorted(firsts)):
        turn = first >> NUMBER_BITS
        of_turn, for_day = lent[turn] / 10_000, for_days.get(turn, 0)
        for passage, size, prior in zip(range(first, first + len(sizes)), sizes, priors, strict=True):
            # A short message belongs with what was said around it. A passage of a long one stands on its own.
            score = of_turn * prior * prior
            if passage in scores or for_day:
                score += scores.get(passage, 0) * (1 - prior / 200)
                if plain_score := by_words.get(passage, 0) * 100 / prior + for_day:
                    leaders.append((plain_score, score, passage ^ _NUMBER, size))
            candidates.append((score, passage ^ _NUMBER, size))  # In a tie, a turn's earlier passage wins.
    # The very best matches lead, however long their messages are and whatever stands around them.
    leading = [leader[1:] for leader in sorted(leaders, reverse=True)[:_LEADERS]]
    for leader in leading:
        candidates.remove(leader)
    candidates.sort(reverse=True)
    return Ranking(_fitting(leading + candidates, room), of_turns.keys() | for_days.keys(), len(of_turns))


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
            best[turn] = max(best[turn], score)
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


def _fitting(ranked: list[tuple[float, int, int]], room: Room) -> list[int]:
    chosen: list[int] = []
    surplus: list[tuple[int, int]] = []
    chars_of: dict[int, int] = {}
    left = room.chars - _FRAME_CHARS

    def take(passage: int, size: int) -> None:
        nonlocal left
        chosen.append(passage)
        left -= 0 if passage >> NUMBER_BITS in room.shown else size + _FRAME_CHARS

    for _, flipped, size in ranked:
        if left <= 0:
            break
        turn = flipped >> NUMBER_BITS
        chars = chars_of[turn] = chars_of.get(turn, 0) + size
        if chars <= room.turn_chars or chars == size:
            take(flipped ^ _NUMBER, size)
        elif not room.is_search:
            surplus.append((flipped ^ _NUMBER, size))
    for passage, size in surplus:
        if left > 0:
            take(passage, size)
    return chosen


def turn_at(source: int, revision: int) -> int:
    return (source << REVISION_BITS) + revision


def passage_at(source: int, revision: int, number: int) -> int:
    return (turn_at(source, revision) << NUMBER_BITS) + number


def place_of(passage: int) -> tuple[int, int, int]:
    """Its source, revision and number."""
    return *divmod(passage >> NUMBER_BITS, 2**REVISION_BITS), passage & _NUMBER
