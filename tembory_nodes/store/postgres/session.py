"""Named queries on one connection."""

import re
from functools import cache
from typing import Any

from psycopg import Connection, Cursor
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.rows import scalar_row
from pydantic_core import from_json

from tembory_nodes.contract.files import shipped

# Each only calls a routine, so preparing it saves the parsing and can't pin a bad plan.
_EVERY_TURN = ("open_turn", "load_window", "save_summary", "claim_action", "settle_action", "write_turn")


@cache
def _queries() -> dict[str, bytes]:
    """Those in sql/queries, by name."""
    named = {}
    for path in shipped("sql").joinpath("queries").glob("*.sql"):
        _, *parts = re.split(r"^-- (\w+) --$", path.read_text("utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            named[name] = re.sub(r"^--.*$", "", text, flags=re.MULTILINE).strip().encode()
    return named


class _JsonLoader(Loader):
    """Four times as fast as the standard parser. Users' values are packed, so none is nested too deep for it."""

    def load(self, data: Buffer) -> Any:
        return from_json(bytes(data), cache_strings="keys")


class TunedConnection(Connection[Any]):
    """A connection of our own pool, set up for the queries that every turn makes."""

    cursors: dict[str, Cursor[Any]]

    def tune(self) -> None:
        self.adapters.register_loader("json", _JsonLoader)
        # A cursor keeps its adapters for as long as it runs the same query.
        self.cursors = {query: self.cursor(row_factory=scalar_row) for query in _EVERY_TURN}
        # A pooler hands statements to any backend, and gives itself away by reporting a made-up process id.
        if Session(self).one("backend_pid") == self.info.backend_pid:
            self.prepare_threshold = 0


class Session:
    """Every query returns one column."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection
        self._kept = connection.cursors if isinstance(connection, TunedConnection) else {}

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        cursor = self._kept.get(query) or self._connection.cursor(row_factory=scalar_row)
        cursor.execute(_queries()[query], parameters or None, prepare=query in self._kept)
        result = cursor.pgresult
        return cursor.fetchall() if result and result.nfields else []

    def one(self, query: str, /, **parameters: Any) -> Any:
        """The first value, or None if there is no row."""
        return next(iter(self.all(query, **parameters)), None)

    def run_file(self, name: str) -> None:
        self._connection.execute(shipped("sql").joinpath(name).read_bytes(), prepare=False)
