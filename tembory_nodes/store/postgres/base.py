"""What every subject of the PostgreSQL store shares."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tembory_nodes.contract.errors import Conflict, LimitExceeded
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import check_depth, compact
from tembory_nodes.store.packing import pack_turn, unpack_turn
from tembory_nodes.store.postgres.database import Database
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.terms import index_terms
from tembory_nodes.store.types import StoredTurn

Result = TypeVar("Result")

# The language that each project last had. The database refuses a wrong guess, so none costs a round trip.
_languages: dict[str, str] = {}


class Subject:
    def __init__(self, database: Database, project: str, limits: Settings) -> None:
        self.database = database
        self.project = project
        self.limits = limits

    def _one(self, query: str, /, **parameters: Any) -> Any:
        return self.database.one(query, project=self.project, **parameters)

    def _find(self, session: Session, conversation: str) -> int | None:
        found: int | None = session.one("find_conversation", project=self.project, conversation=conversation)
        return found

    def _rows_of(self, conversation: str | None, query: str, /, **parameters: Any) -> list[Any]:
        """The rows of a query about one conversation, if that exists. None stands for the whole project."""

        def work(session: Session) -> list[Any]:
            found = None
            if conversation is None:
                session.one("sweep_project", project=self.project)
            elif (found := self._find(session, conversation)) is None:
                return []
            return session.all(query, project=self.project, id=found, **parameters)

        return self.database.run(work)

    @staticmethod
    def _every_turn(session: Session, found: int) -> Iterator[StoredTurn]:
        after = 0
        while page := session.all("page_turns", id=found, after=after, limit=500):
            yield from map(unpack_turn, page)
            after = page[-1][0]

    def _in_language(self, work: Callable[[str], Result]) -> Result:
        try:
            return work(_languages.get(self.project, "mixed"))
        except Conflict as conflict:
            if conflict.code != "other_language":
                raise
            _languages[self.project] = language = conflict.facts["language"]
        return work(language)

    def _check_size(self, text: str, what: str) -> str:
        limit = self.limits.max_turn_bytes
        if len(text) * 4 > limit and (size := len(text.encode())) > limit:
            raise LimitExceeded(
                f"The {what} has {size:,} bytes; the limit is {limit:,} (max_turn_bytes). "
                "Keep large data elsewhere and store a reference to it.",
                limit="max_turn_bytes",
            )
        return text

    def _turn_columns(self, turn: Turn) -> dict[str, Any]:
        """Raises LimitExceeded for a turn that is too large or too deep."""
        values = [turn.metadata]
        for call in turn.tools:
            values += [call.arguments, call.result, call.provider_fields, call.metadata]
        for value in values:
            check_depth(value, self.limits.max_json_depth)
        body = self._check_size(compact(pack_turn(turn)), "turn")
        return {"at": turn.at, "user": turn.user, "chars": sum(map(len, turn.texts())), "body": body}

    @staticmethod
    def _term_columns(turn: Turn, language: str) -> dict[str, Any]:
        terms, length = index_terms(turn, language)
        return {"language": language, "terms": terms, "length": length}
