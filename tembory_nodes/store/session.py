"""Named queries on one connection."""

from typing import Any

from psycopg import Connection
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.rows import scalar_row
from pydantic_core import from_json

from tembory_nodes.contract.files import shipped
from tembory_nodes.store.queries import queries


class _JsonLoader(Loader):
    """Four times as fast as the standard parser. Users' values are packed, so none is nested too deep for it."""

    def load(self, data: Buffer) -> Any:
        return from_json(bytes(data), cache_strings="keys")


class Session:
    """Every query returns one column. Nothing is prepared by name, which would break behind a pooler."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._cursor = connection.cursor(row_factory=scalar_row)
        self._cursor.adapters.register_loader("json", _JsonLoader)

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        self._cursor.execute(queries()[query], parameters or None, prepare=False)
        result = self._cursor.pgresult
        return self._cursor.fetchall() if result and result.nfields else []

    def one(self, query: str, /, **parameters: Any) -> Any:
        """The first value, or None if there is no row."""
        return next(iter(self.all(query, **parameters)), None)

    def run_file(self, name: str) -> None:
        self._cursor.execute(shipped("sql").joinpath(name).read_bytes(), prepare=False)
