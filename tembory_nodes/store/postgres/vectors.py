"""Vectors, in spaces that never mix."""

import math
from typing import Any
from weakref import WeakSet

from psycopg.errors import NotSupportedError, ProgrammingError, UndefinedFile

from tembory_nodes.contract.errors import EmbeddingError
from tembory_nodes.contract.values import Name, compact
from tembory_nodes.store.packing import unpack_turn
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.postgres.database import Database
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import Count, StoredTurn, Vectors

_CANDIDATES = 120
_prepared: WeakSet[Database] = WeakSet()


def check_vectors(vectors: Vectors, dimensions: int | None = None) -> int:
    """Return their dimensions, or raise if cosine distance could not compare them."""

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


class VectorSpaces(Subject):
    def count_unembedded(self, space: Name) -> dict[str, int]:
        """How many turns have no vectors in this space, per conversation."""
        space_id, _ = self._space(space)
        return dict(self._rows_of(None, "count_unembedded", space_id=space_id))

    def unembedded(self, conversation: Name, space: Name, after: Count, limit: Count) -> list[StoredTurn]:
        """A page of those turns."""
        space_id, _ = self._space(space)
        rows = self._rows_of(conversation, "page_unembedded", space_id=space_id, after=after, limit=limit)
        return list(map(unpack_turn, rows))

    def add_vectors(self, conversation: Name, revision: Count, vectors: Vectors) -> None:
        """Give a stored turn its vectors in a space."""
        self._prepare_vectors(vectors.space)
        self.database.run(
            lambda session: self._add_vectors(session, conversation, revision, vectors), atomic=True
        )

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

    def _similar(self, conversation: str, query: Vectors) -> dict[int, float]:
        """The nearest turns. The best scores 1, and the last candidate 0."""
        space_id, dimensions = self._space(query.space)
        check_vectors(query, dimensions)
        embedding = compact(query.chunks[0])
        rows = self._rows_of(
            conversation, "nearest_turns", space_id=space_id, embedding=embedding, limit=_CANDIDATES
        )
        if not rows:
            return {}
        best, worst = rows[0][1], rows[-1][1] if len(rows) > 1 else 0
        return {
            revision: round((score - worst) / (best - worst), 4) for revision, score in rows if score > worst
        }

    def _space(self, space: str) -> Any:
        """Its id and its dimensions. Both are None until it has a vector."""
        self._prepare_vectors(space)
        return self._one("find_space", space=space) or (None, None)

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
