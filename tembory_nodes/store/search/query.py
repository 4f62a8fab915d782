"""Turns a message into a query of the index: its terms, the days that it names, and its likely typos."""

from collections.abc import Container, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tembory_nodes.store.search import typos
from tembory_nodes.store.search.days import days_named
from tembory_nodes.store.terms import MAX_QUERY_TERMS, analyzer, query_terms
from tembory_nodes.store.terms.scripts import ATTACHED

_MOST_WORDS = 12
_MOST_MENDED, _MOST_RESPELLED = 4, 2
_DISTINCT_NUMBER_DIGITS = 5
# People often mention an event a few days later, so the turns of those days match too, with less weight.
_DAYS_AFTER, _SHARE_AFTER = timedelta(days=3), 0.6
_DAY = timedelta(days=1)


class Locale(NamedTuple):
    language: str = "mixed"
    timezone: str = "UTC"


class Query:
    def __init__(self, text: str, locale: Locale, now: datetime | None) -> None:
        """Without `now`, dates in the text are treated as ordinary words."""
        self.text, self.locale = text, locale
        today = now.astimezone(ZoneInfo(locale.timezone)).date() if now else None
        self._spans, counting = days_named(text, today) if today else ([], [])
        # The words of "three days ago" or "5.3.2025" would match any delivery time or amount that has them.
        of_dates = set(self._terms_of(" ".join(counting)))
        self.terms = [term for term in query_terms(text, locale.language) if term not in of_dates]
        self._term_of = {
            word: terms[0]
            for word in typos.mendable_words(text)
            if (terms := self._terms_of(word)) and terms[0] in self.terms
        }
        self._corrections: dict[str, list[str]] = {}
        """Maps a term that the index lacks to the terms that may have been meant."""

    @property
    def all_terms(self) -> list[str]:
        """The query's own terms, and those that its typos may have meant."""
        return list(
            dict.fromkeys([*self.terms, *(one for meant in self._corrections.values() for one in meant)])
        )

    @property
    def names_days(self) -> bool:
        return bool(self._spans)

    def unknown_words(self, known: Container[str]) -> list[str]:
        """The longest words whose terms are not among the known ones."""
        return [word for word, term in self._term_of.items() if term not in known][:_MOST_MENDED]

    def to_json(self) -> dict[str, Any]:
        """The query as the routines in sql/ take it."""
        long_words = [
            dict(zip(("head", "tail"), typos.halves(word), strict=True), term=term, size=len(word))
            for word, term in self._term_of.items()
        ]
        return {
            **self.locale._asdict(),
            "terms": self.all_terms,
            "long_words": [] if self._corrections else long_words,
            "days": list(self._days()),
        }

    def mend(self, known: Container[str], near_words: list[str] | None = None) -> bool:
        """Treat the words with unknown terms as typos. Returns whether the query is worth running again."""
        unknown = self.unknown_words(known)
        for word in unknown[:_MOST_RESPELLED] if near_words is None else unknown:
            term = self._term_of[word]
            if near_words is None:
                meant: Iterable[str] = typos.respellings(word)
            else:
                meant = [near for near in near_words if typos.is_one_typo_apart(word, near)]
            if terms := sorted(set(self._terms_of(" ".join(meant))) - {term}):
                # Make a new dict, since copies of this query share the old one.
                self._corrections = self._corrections | {term: terms}
        return bool(self._corrections)

    def tsqueries(self) -> list[str]:
        """Make a tsquery for each word. An identifier matches whole, by all of its parts, or by a long number in it."""
        wanted, found = set(self.terms), []
        # Text without spaces is taken a term at a time.
        for word in dict.fromkeys(ATTACHED.sub(r" \1 ", self.text).split()):
            terms = [term for term in dict.fromkeys(self._terms_of(word)) if term in wanted]
            if ATTACHED.match(word):
                found += [_any_of([term]) for term in terms]
            elif terms:
                enough = [term for term in terms if _is_distinct(term)]
                parts = [
                    _any_of([term, *self._corrections.get(term, ())]) for term in terms if term.isalnum()
                ]
                alternatives = [*(_any_of([term]) for term in enough), " & ".join(parts)]
                found.append(f"({' | '.join(filter(None, alternatives))})")
            if len(found) >= MAX_QUERY_TERMS:
                break
        # Words with digits come first, because they are the rare ones.
        return sorted(dict.fromkeys(found), key=lambda one: not any(map(str.isdigit, one)))[:_MOST_WORDS]

    def _terms_of(self, text: str) -> list[str]:
        return list(analyzer(self.locale.language).terms(text))

    def _days(self) -> Iterator[dict[str, Any]]:
        zone = ZoneInfo(self.locale.timezone)

        def span(first: date, last: date, share: float) -> dict[str, Any]:
            start, end = (datetime.combine(day, time(), zone).isoformat() for day in (first, last + _DAY))
            return {"first": start, "last": end, "share": share}

        for first, last in self._spans:
            yield span(first, last, 1)
            yield span(first, last + _DAYS_AFTER, _SHARE_AFTER)


def _is_distinct(term: str) -> bool:
    return not term.isalnum() or (term.isdigit() and len(term) >= _DISTINCT_NUMBER_DIGITS)


def _any_of(terms: list[str]) -> str:
    return "(" + " | ".join(f"'{term}'" for term in terms) + ")"
