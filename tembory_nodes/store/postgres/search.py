"""Queries the search index, and brings it up to date where it is behind."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import Field

from tembory_nodes.background.deadline import long_work
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.values import Name, compact
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.base import Subject, check_vectors
from tembory_nodes.store.postgres.recall import Near, Recall, unpack_recalled
from tembory_nodes.store.search.index import index_of
from tembory_nodes.store.search.query import Locale, Query
from tembory_nodes.store.search.ranking import Room
from tembory_nodes.store.types import Recalled, Vectors

Result = TypeVar("Result")
Limit = Annotated[int, Field(ge=1, le=1000)]

_NEAREST = 200
_RESULT_CHARS = 1200
_TURNS_PER_BATCH = 100
_TRIES = 5
# Each project's last known locale. The database refuses a query made with a stale one, so there is no need to ask.
_locales: dict[str, Locale] = {}


class Search(Subject):
    def search(
        self, conversation: Name, query: str, limit: Limit, vectors: Vectors | None = None
    ) -> list[Recalled]:
        """The best passages of the conversation's best turns. `vectors` holds the query's embedding."""

        def search(locale: Locale) -> list[Recalled]:
            asked = Query(query, locale, datetime.now(UTC))
            similar = self._similar(conversation, None, vectors)
            room = Room(limit, _RESULT_CHARS, is_search=True)
            recall = Recall(self._one, conversation, None, asked, similar, room)
            return recall.from_database(recall.find_matches())[0]

        return self._indexed(search)

    def search_project(self, query: str, user: Name | None, limit: Limit) -> list[Recalled]:
        """Search the whole project, by words alone. With a user, search only that user's turns."""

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
        """Index a conversation's missing turns. Each batch commits, so stopping loses nothing and writes can go on."""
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
        """Run the work. If the database refuses it for a stale locale or index, correct that and run it again."""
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

    def _similar(self, conversation: str, across: str | None, query: Vectors | None) -> list[Near]:
        """The nearest passages, scored from 1 down to 0. Scores are squared, so that only clearly near ones count."""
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
            Near(id, revision, number, (scaled * prior / 100) ** 2)
            for id, revision, number, nearness, prior in rows
            if nearness > worst + 1e-9 and (scaled := (nearness - worst) / (best - worst))
        ]

    def _space(self, space: str) -> Any:
        """An embedding space's id and dimensions. Both are None until the space has a vector."""
        self._prepare_vectors(space)
        return self._one("find_space", space=space) or (None, None)
