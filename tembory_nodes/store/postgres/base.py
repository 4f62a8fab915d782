"""What all parts of the PostgreSQL store share: a project's queries, its limits and its vector spaces."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from psycopg.errors import NotSupportedError, ProgrammingError, UndefinedFile

from tembory_nodes.contract.errors import Conflict, EmbeddingError, LimitExceeded
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import check_depth, compact, fast_compact
from tembory_nodes.store.packing import aging, pack_turn
from tembory_nodes.store.postgres.cleanup import keep_clean
from tembory_nodes.store.postgres.courier import courier_for
from tembory_nodes.store.postgres.database import Database
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import Underway, Vectors

Result = TypeVar("Result")

_prepared: WeakSet[Database] = WeakSet()


def check_vectors(vectors: Vectors, dimensions: int | None = None) -> int:
    """Return the vectors' dimensions, or raise if cosine distance could not compare them."""

    def refuse(problem: str) -> EmbeddingError:
        return EmbeddingError(f"Embedding space {vectors.space}: {problem}", space=vectors.space)

    if not vectors.chunks:
        raise refuse("the embedder returned no vector. Check the embedder.")
    dimensions = dimensions or len(vectors.chunks[0])
    for vector in vectors.chunks:
        if len(vector) != dimensions:
            raise refuse(
                f"it holds vectors of {dimensions} dimensions, and the embedder returned {len(vector)}. "
                "Give a new model a new space, and run `tembory reindex`."
            )
        # pgvector computes in single precision.
        if not 1e-15 < math.hypot(*vector) < 1e15:
            raise refuse("the embedder returned a zero or non-finite vector. Check the embedder.")
    return dimensions


class Subject:
    """The base of each part of the store, such as memory or the ledger."""

    def __init__(self, database: Database, project: str, limits: Settings) -> None:
        self.database = database
        self.project = project
        self.limits = limits

    def _one(self, query: str, /, **parameters: Any) -> Any:
        return self._ask(self.database.one, query, project=self.project, **parameters)

    def _change(self, query: str, underway: Underway | None, /, **parameters: Any) -> Any:
        return self._one(query, underway=aging(underway), **parameters)

    def _ask(self, call: Callable[..., Result], /, *positional: Any, **named: Any) -> Result:
        """Call the database, explain a refusal after an erasure, and start the background cleanup and notices."""
        try:
            result = call(*positional, **named)
        except Conflict as conflict:
            if not conflict.facts.get("erased"):
                raise
            raise Conflict(
                "The conversation or its user was erased while this was under way, so nothing of it is stored. "
                "Don't send it again. A new message starts afresh.",
                code="erased",
            ) from None
        keep_clean(self.database)
        courier_for(self.database, self.project, self.limits)
        return result

    def _find(self, session: Session, conversation: str) -> int | None:
        found: int | None = session.one("find_conversation", project=self.project, conversation=conversation)
        return found

    def _rows_of(self, conversation: str | None, query: str, /, **parameters: Any) -> list[Any]:
        """The rows of a query about one conversation, if that exists. None stands for the whole project."""
        if conversation is None:
            return self._rows_of_project(query, **parameters)

        def work(session: Session) -> list[Any]:
            found = self._find(session, conversation)
            return [] if found is None else session.all(query, project=self.project, id=found, **parameters)

        return self._ask(self.database.run, work)

    def _rows_of_project(self, query: str, /, **parameters: Any) -> list[Any]:
        """Run a query across the project. If its rows' conversations hold expired data, sweep those and rerun it."""
        ask = partial(self._ask, self.database.all, project=self.project)
        swept: set[str] = set()
        while True:
            rows = ask(query, id=None, **parameters)
            names = list({row["conversation"] for row in rows} - swept)
            if not (due := ask("due_conversations", names=names) if names else []):
                return rows
            for name in due:
                self._one("find_conversation", conversation=name)
            swept.update(due)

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
        body = self._check_size(fast_compact(pack_turn(turn)), "turn")
        return {"at": turn.at, "user": turn.user, "chars": sum(map(len, turn.texts())), "body": body}

    def _add_vectors(self, session: Session, conversation: str, revision: int, vectors: Vectors) -> None:
        if (found := self._find(session, conversation)) is None:
            return
        space = {"project": self.project, "space": vectors.space}
        if not (row := session.one("find_space", **space)):
            session.one("create_space", **space, dimensions=check_vectors(vectors))
            row = session.one("find_space", **space)
        space_id, dimensions = row
        check_vectors(vectors, dimensions)
        embeddings = list(map(compact, vectors.chunks))
        session.one("add_vectors", id=found, revision=revision, space_id=space_id, embeddings=embeddings)

    def _prepare_vectors(self, space: str) -> None:
        def prepare(session: Session) -> None:
            if session.one("has_table", table="vectors"):
                return
            remedy = "Install pgvector on the server, then run sql/vector-schema.sql as a role that may."
            if not self.limits.auto_migrate:
                raise EmbeddingError(
                    f"Embedding space {space} needs the vector tables. {remedy}", space=space
                )
            session.one("lock_schema")
            try:
                session.run_file("vector-schema.sql")
            except (NotSupportedError, ProgrammingError, UndefinedFile) as error:
                raise EmbeddingError(
                    f"Embedding space {space} needs pgvector: {error.diag.message_primary}. {remedy}",
                    space=space,
                ) from error

        if self.database not in _prepared:
            self.database.run(prepare, atomic=True)
            _prepared.add(self.database)
