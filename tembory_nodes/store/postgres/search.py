"""The search index: asking it, and bringing it up to date where it is behind."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import Field

from tembory_nodes.background.deadline import long_work
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.values import Name, compact, in_zone
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.base import Subject, check_vectors
from tembory_nodes.store.search.index import index_of
from tembory_nodes.store.search.passages import Passage, passages_of
from tembory_nodes.store.search.query import Locale, Query
from tembory_nodes.store.types import Origin, Recalled, Statement, StoredTurn, Vectors

Result = TypeVar("Result")
Limit = Annotated[int, Field(ge=1, le=1000)]

_NEAREST = 200
_RESULT_CHARS = 1200
_TURNS_PER_BATCH = 100
_TRIES = 5
# What each project last had. The database refuses a wrong guess, so none costs a round trip.
_locales: dict[str, Locale] = {}


class Search(Subject):
    def search(
        self, conversation: Name, query: str, limit: Limit, vectors: Vectors | None = None
    ) -> list[Recalled]:
        """The best passages of the conversation's best turns. `vectors` holds the query's."""

        def search(locale: Locale) -> list[Recalled]:
            sizes = {"limit": limit, "turn_chars": _RESULT_CHARS}
            answer = self._recall(
                Query(query, locale, datetime.now(UTC)),
                self._similar(conversation, None, vectors),
                lambda asked: self._one(
                    "search_conversation", conversation=conversation, query=asked, **sizes
                ),
            )
            return unpack_recalled(answer["recall"]["rows"], locale.timezone)

        return self._indexed(search)

    def search_project(self, query: str, user: Name | None, limit: Limit) -> list[Recalled]:
        """The same across the project, by words alone. With a user, among that user's turns."""

        def ask(asked: Query) -> Any:
            words = asked.tsqueries()
            given = {"query": compact(asked.to_json()), "words": words, "every": " & ".join(words)}
            return self._one("search_project", user=user, limit=limit, turn_chars=_RESULT_CHARS, **given)

        def search(locale: Locale) -> list[Recalled]:
            asked = Query(query, locale, None)
            if not asked.tsqueries():
                return []
            answer = ask(asked)
            if asked.mend(answer["known"]):
                answer = ask(asked)
            return unpack_recalled(answer["rows"], locale.timezone)

        return self._indexed(search)

    @long_work
    def update_index(self, *, everywhere: bool = False) -> int:
        """Index the turns that the index lacks, in the project or the database. Returns how many there were."""
        behind = self.database.all("unindexed_conversations", project=None if everywhere else self.project)
        return sum(map(self._catch_up, behind))

    @long_work
    def _catch_up(self, id: int) -> int:
        """In batches that each commit, so that it can be stopped and holds no write up for long."""
        indexed = 0
        self.database.one("adopt_language", id=id)
        while progress := self.database.one("index_progress", id=id):
            name, language, after = progress
            page = self.database.all("page_turns", id=id, after=after, limit=_TURNS_PER_BATCH)
            batch = [
                (each.revision, index_of(each.turn, name, language))
                for each in map(packing.unpack_turn, page)
            ]
            self.database.one("index_batch", id=id, language=language, after=after, batch=compact(batch))
            indexed += len(batch)
        return indexed

    def _indexed(self, work: Callable[[Locale], Result]) -> Result:
        """Work that the database refuses until it is in the project's locale, and the index is up to date."""
        locale = _locales.get(self.project, Locale())
        for _ in range(_TRIES):
            try:
                return work(locale)
            except Conflict as conflict:
                if conflict.code == "other_locale":
                    _locales[self.project] = locale = locale._replace(**conflict.facts)
                elif conflict.code == "unindexed":
                    for id in conflict.facts["ids"]:
                        self._catch_up(id)
                else:
                    raise
        return work(locale)

    def _recall(self, query: Query, similar: list[dict[str, Any]], ask: Callable[[str], Any]) -> Any:
        """Only a query that does hold a typo is asked twice."""
        answer = ask(compact(query.to_json() | {"similar": similar}))
        if (found := answer["recall"]) and query.mend(found["known"], found["near_words"]):
            return ask(compact(query.to_json() | {"similar": similar}))
        return answer

    def _similar(self, conversation: str, across: str | None, query: Vectors | None) -> list[dict[str, Any]]:
        """The nearest passages. The best scores 1 and the last 0. Squared, only the clearly near ones count."""
        if query is None:
            return []
        space_id, dimensions = self._space(query.space)
        check_vectors(query, dimensions)
        wanted = {
            "conversation": conversation,
            "space_id": space_id,
            "embedding": compact(query.chunks[0]),
            "user": across,
            "limit": _NEAREST,
        }
        if not (rows := self.database.all("nearest_passages", project=self.project, **wanted)):
            return []
        best, worst = rows[0][3], rows[-1][3] if len(rows) > 1 else 0
        return [
            {"id": id, "revision": revision, "number": number, "similarity": (scaled * prior / 100) ** 2}
            for id, revision, number, nearness, prior in rows
            if nearness > worst + 1e-9 and (scaled := (nearness - worst) / (best - worst))
        ]

    def _space(self, space: str) -> Any:
        """Its id and its dimensions. Both are None until it has a vector."""
        self._prepare_vectors(space)
        return self._one("find_space", space=space) or (None, None)


def unpack_recalled(
    rows: list[Any], timezone: str, loaded: Iterable[StoredTurn] = (), is_group: bool = False
) -> list[Recalled]:
    """Best first. `loaded` has the turns that the database did not send again."""
    zone, turns = ZoneInfo(timezone), {stored.revision: stored for stored in loaded}
    placed = []
    for conversation, in_group, matches, places, row in rows:
        revision, at, speaker, total, sizes, numbers, texts, whole = row
        when = in_zone(datetime.fromisoformat(at), zone)
        origin = Origin(conversation, revision, when, speaker if in_group or is_group else None, total)
        if texts is None:
            every = passages_of((packing.unpack_turn(whole) if whole else turns[revision]).turn, sizes)
            passages = [every[number] for number in numbers]
        else:
            passages = [Passage(*text) for text in texts]
        for place, number, passage in zip(places, numbers, passages, strict=True):
            placed.append((place, Recalled(origin, number, passage, matches)))
    return [recalled for _, recalled in sorted(placed, key=lambda entry: entry[0])]


def unpack_statements(rows: list[Any], timezone: str, is_group: bool) -> list[Statement]:
    zone = ZoneInfo(timezone)
    return [
        Statement(
            Origin(
                conversation,
                revision,
                in_zone(datetime.fromisoformat(at), zone),
                speaker if is_group else None,
            ),
            text,
        )
        for conversation, revision, at, speaker, text in rows
    ]
