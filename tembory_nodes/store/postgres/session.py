"""Named queries on one connection, each under its deadlines.

The server enforces the timeouts of statements and locks. A server that is frozen enforces nothing, so the
session also hangs up on one that stays silent.
"""

import re
import socket
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from selectors import EVENT_READ, DefaultSelector
from typing import Any, Self
from weakref import WeakKeyDictionary

import psycopg
from psycopg import Connection, Cursor
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import TransactionStatus
from psycopg.rows import scalar_row
from psycopg.waiting import Wait
from pydantic_core import from_json

from tembory_nodes.background.deadline import Deadline
from tembory_nodes.contract.files import shipped
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.failures import NoAnswer, came_late

# These queries are prepared. Most only call a routine, so that saves the parsing and can't pin a bad plan.
_EVERY_TURN = (
    "open_turn", "open_turn_and_load", "load_window", "rows_for_ranking", "fetch_passages", "save_summary",
    "claim_action", "settle_action", "write_turn", "latest_turns", "list_drafts", "save_draft",
)  # fmt: skip
# A frozen server that wakes up runs what it was sent long ago. These queries carry a deadline for it to check, since
# they would otherwise take a lease, or store something, after their caller has given up.
_ONLY_IN_TIME = ("open_turn", "open_turn_and_load", "claim_action", "write_turn")
_VECTOR_SCHEMA = b"@vector@"
# A call waits for a lock in short spells, and gives its connection back between them.
_LOCK_SPELL_MS, _LOCK_SPELL_OF_LONG_WORK_MS = 100, 1000
# The session waits this much longer than the server's timeout, whose error is clearer and keeps the connection.
_SERVERS_HEAD_START_SECONDS = 1


@cache
def _queries() -> dict[str, bytes]:
    """The queries in sql/queries, by name."""
    named = {}
    for path in shipped("sql").joinpath("queries").glob("*.sql"):
        _, *parts = re.split(r"^-- (\w+) --$", path.read_text("utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            named[name] = re.sub(r"^--.*$", "", text, flags=re.MULTILINE).strip().encode()
    for name in _ONLY_IN_TIME:
        named[name] = named["only_in_time"].replace(b"@query@", named[name].rstrip(b";"))
    return named


class _JsonLoader(Loader):
    """Four times as fast as the standard parser. Users' values are packed, so none is nested too deep for it."""

    def load(self, data: Buffer) -> Any:
        return from_json(bytes(data), cache_strings="keys")


class TunedConnection(Connection[Any]):
    """A connection of our own pool, set up for the queries that every turn makes."""

    def __init__(self, *positional: Any, **named: Any) -> None:
        super().__init__(*positional, **named)
        self.adapters.register_loader("json", _JsonLoader)
        # A cursor keeps its adapters for as long as it runs the same query.
        self.cursors = {query: self.cursor(row_factory=scalar_row) for query in _EVERY_TURN}


@dataclass
class _Backend:
    """What is known of a connection's other end."""

    is_ours: bool
    """False behind a pooler or in a caller's pool. Only our own backend may keep settings and prepared statements."""
    clock_offset: float
    """The server's clock minus our monotonic clock."""
    timeouts_ms: tuple[int, int] | None = None
    vector_schema: bytes | None = None


_backends: WeakKeyDictionary[Connection[Any], _Backend] = WeakKeyDictionary()


class Session:
    """Runs queries that return one column. Use it in a `with` block, which raises NoAnswer if it had to hang up.

    Pass `is_alive` for long work. Statements then have no timeout, and the session waits while that returns true.
    """

    def __init__(
        self,
        connection: Connection[Any],
        settings: Settings,
        deadline: Deadline,
        is_alive: Callable[[], bool] | None = None,
    ) -> None:
        self.parameters: dict[str, Any] = {}
        """The parameters of the latest query."""
        self.meanwhile: Callable[[], None] | None = None
        """Work to do once a query has been sent, in the time that would be spent waiting for its answer."""
        self._connection = connection
        self._settings = settings
        self._deadline = deadline
        self._is_alive = is_alive
        self._cursors = connection.cursors if isinstance(connection, TunedConnection) else {}
        self._seconds = settings.statement_timeout_seconds
        self._timeouts_ms: tuple[int, int] | None = None
        self._missed: Deadline | None = None

    def __enter__(self) -> Self:
        # All of psycopg's waits go through this method. Replacing it here also covers a caller's own connection.
        vars(self._connection)["wait"] = self._wait
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        del vars(self._connection)["wait"]
        if self._missed:
            self._connection.pgconn.finish()
        if isinstance(error, psycopg.Error):
            if self._missed:
                raise NoAnswer(self._missed) from None
            if came_late(error) or isinstance(error, psycopg.ProgrammingError):
                _backends.pop(self._connection, None)  # A clock may have jumped, or pgvector moved.

    def greet(self) -> _Backend:
        """Learn about the backend. This costs one round trip, on a connection's first use."""
        if (backend := _backends.get(self._connection)) is None:
            cursor = self._connection.cursor(row_factory=scalar_row)
            [(pid, now)] = cursor.execute(_queries()["greeting"], prepare=False)
            # A pooler hands statements to any backend, and gives itself away by reporting a made-up process id.
            is_ours = bool(self._cursors) and pid == self._connection.info.backend_pid
            backend = _backends[self._connection] = _Backend(is_ours, now - time.monotonic())
            if is_ours:
                self._connection.prepare_threshold = 0
        return backend

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        backend, text = self.greet(), _queries()[query]
        if _VECTOR_SCHEMA in text:
            backend.vector_schema = backend.vector_schema or self.one("vector_schema").encode()
            text = text.replace(_VECTOR_SCHEMA, backend.vector_schema.replace(b"%", b"%%"))
        self.parameters = parameters
        size = sum([len(value) for value in parameters.values() if type(value) is str])
        self._seconds = self._settings.statement_seconds_for(size)
        if query in _ONLY_IN_TIME:
            # Leave a twentieth of the time for the commit and the answer's way back.
            spare = (self._answer_due() - time.monotonic()) / 20
            parameters["due"] = backend.clock_offset + self._answer_due() - spare
        cursor = self._cursors.get(query) or self._connection.cursor(row_factory=scalar_row)
        self._execute(cursor, text, parameters, prepare=query in self._cursors)
        result = cursor.pgresult
        return cursor.fetchall() if result and result.nfields else []

    def one(self, query: str, /, **parameters: Any) -> Any:
        """The first value, or None if there is no row."""
        return next(iter(self.all(query, **parameters)), None)

    def run_file(self, name: str) -> None:
        """Run a file from sql/. The caller must have begun a transaction."""
        text = shipped("sql").joinpath(name).read_bytes()
        self._execute(self._connection.cursor(), text, {}, prepare=False)

    def _execute(self, cursor: Cursor[Any], text: bytes, parameters: dict[str, Any], prepare: bool) -> None:
        """Execute under our isolation level and timeouts. A lone statement needs no round trip to set them."""
        backend = self.greet()
        wanted = (0, _LOCK_SPELL_OF_LONG_WORK_MS) if self._is_alive else (_ms(self._seconds), _LOCK_SPELL_MS)
        if wanted == (self._timeouts_ms or backend.timeouts_ms):
            pass
        elif self._connection.pgconn.transaction_status == TransactionStatus.INTRANS:
            with self._connection.pipeline():
                self._set(wanted, is_local=True)
            self._timeouts_ms = wanted
        elif backend.is_ours:
            self._set(wanted, is_local=False)
            backend.timeouts_ms = wanted
        else:
            # The pipeline is one transaction and one round trip, and leaves no setting on a shared connection.
            with self._connection.pipeline():
                self._set(wanted, is_local=True)
                cursor.execute(text, parameters or None, prepare=False)
            return
        cursor.execute(text, parameters or None, prepare=prepare)

    def _set(self, timeouts_ms: tuple[int, int], *, is_local: bool) -> None:
        if is_local:
            self._connection.execute(_queries()["read_committed"], prepare=False)
        given = {"statement": str(timeouts_ms[0]), "lock": str(timeouts_ms[1]), "is_local": is_local}
        self._connection.execute(_queries()["set_timeouts"], given, prepare=False)

    def _answer_due(self) -> float:
        return min(self._deadline.ends_at, time.monotonic() + self._seconds + _SERVERS_HEAD_START_SECONDS)

    def _wait(self, steps: Generator[Any, Any, Any], *positional: Any, **named: Any) -> Any:
        return type(self._connection).wait(self._connection, self._watched(steps), *positional, **named)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Wrap psycopg's wait to run `meanwhile` and watch the deadline.

        psycopg resumes this at least ten times a second. Some versions then report a silent socket as ready.
        """
        try:
            awaited, due = next(steps), self._answer_due()
            while True:
                if self.meanwhile and awaited == Wait.R:
                    work, self.meanwhile = self.meanwhile, None
                    work()
                ready = yield awaited
                if time.monotonic() > due and not self._missed:
                    self._hang_up_if_silent()
                    due = self._answer_due()
                awaited = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _hang_up_if_silent(self) -> None:
        """Shut a silent socket down. psycopg then unwinds as it does for any lost connection."""
        with (
            socket.socket(fileno=socket.dup(self._connection.fileno())) as ours,
            DefaultSelector() as selector,
        ):
            selector.register(ours, EVENT_READ)
            # The answer may be long, or this process may be the one that was frozen.
            if selector.select(0) or (self._is_alive and self._is_alive()):
                return
            own = Deadline(time.monotonic(), self._seconds, "statement_timeout_seconds")
            self._missed = min(self._deadline, own)
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)


def _ms(seconds: float) -> int:
    return min(max(1, round(seconds * 1000)), 2**31 - 1)
