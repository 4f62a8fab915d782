"""Named queries on one connection."""

from typing import Any

from psycopg import Connection
from psycopg.rows import scalar_row

from tembory_nodes.contract.files import shipped
from tembory_nodes.store.queries import queries


class Session:
    """Every query returns one column. Nothing is prepared by name, which would break behind a pooler."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._cursor = connection.cursor(row_factory=scalar_row)

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        self._cursor.execute(queries()[query], parameters or None, prepare=False)
        result = self._cursor.pgresult
        return self._cursor.fetchall() if result and result.nfields else []

    def one(self, query: str, /, **parameters: Any) -> Any:
        """The first value, or None if there is no row."""
        return next(iter(self.all(query, **parameters)), None)

    def run_file(self, name: str) -> None:
        self._cursor.execute(shipped("sql").joinpath(name).read_bytes(), prepare=False)
