"""One PostgreSQL database: its pool, work that is tried again when the connection is lost, and its errors."""

import atexit
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from tembory_nodes.contract.errors import (
    Conflict,
    InvalidInput,
    LimitExceeded,
    NotFound,
    StoreError,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.embedded import EmbeddedServer
from tembory_nodes.store.postgres.migrations import migrate
from tembory_nodes.store.postgres.session import Session, TunedConnection

Result = TypeVar("Result")
Pool = ConnectionPool[Any]

_POOL_WAIT_SECONDS = 60
# Tools start and end in crowds. Those queue for a part of the pool, so that reads need not wait behind them.
_OF_THE_GUARD = ("claim_action", "settle_action")
_SLOT_WAIT_SECONDS = 2  # The calls that have the slots may be stuck.
# A peer that vanishes without closing its socket is noticed within about half a minute.
_DEFAULTS = {
    "application_name": "tembory",
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}

# What the routines in sql/ refuse, by their code.
_REFUSALS: dict[str, tuple[type[TemboryError], str]] = {
    "key_reused": (
        Conflict,
        "This key was written before with other content, as revision {revision}. Use a new key for a new turn.",
    ),
    "stale_revision": (
        Conflict,
        "The conversation is at revision {revision}, not {expected}. Read it again, then write.",
    ),
    "lease_lost": (
        Conflict,
        "This turn no longer holds its conversation: it has ended, or its lease ran out and another turn "
        "began. Open the turn again under the same key.",
    ),
    "other_locale": (Conflict, "The project's language or time zone is being changed. Try again."),
    "unindexed": (Conflict, "The search index is being rebuilt. Try again."),
    "facts_full": (
        LimitExceeded,
        "Facts would take {needed_chars:,} characters, and may take {allowed_chars:,}, half of the project's "
        "budget. Forget or shorten a fact, or raise the budget with `tembory db configure`.",
    ),
    "no_action": (NotFound, "There is no action {action} in this project. See `tembory actions list`."),
    "action_state": (
        Conflict,
        "Action {action} is {status}. Only one that needs approval can be approved or denied, and only "
        "an unknown one can be settled.",
    ),
}


class Address:
    """Where a database is, in words that hold no password."""

    def __init__(self, url: str) -> None:
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, ValueError):
            parts = {}
        # An unescaped @ or / in a password spills it into the host, the port or the database's name.
        spilled = "@" in parts.get("host", "")[1:] + parts.get("port", "") + parts.get("dbname", "")
        if not parts or spilled:
            raise InvalidInput(
                "The database URL can't be read. Write it as postgresql://user:password@host:5432/database, "
                "with special characters in the password percent-encoded, or as 'embedded'.",
                code="invalid_url",
            )
        self.parts = parts

    def __str__(self) -> str:
        user = f"{self.parts['user']}@" if "user" in self.parts else ""
        host, port = self.parts.get("host", "localhost"), self.parts.get("port", "5432")
        return f"{user}{host}:{port}/{self.parts.get('dbname', '')}"


def _is_transient(error: psycopg.Error) -> bool:
    """A lost connection, a server that is restarting or full, or a deadlock."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(("08", "57P", "53300", "40001", "40P01"))


def _translate(error: psycopg.Error, address: Address) -> TemboryError:
    if error.sqlstate == "TB000":
        code, facts = str(error.diag.message_primary), json.loads(error.diag.message_detail or "{}")
        kind, message = _REFUSALS[code]
        return kind(message.format(**facts), code=code, **facts)
    # The first line alone: the detail and the context can quote a user's text.
    line = error.diag.message_primary or str(error).partition("\n")[0]
    said = hide_secrets(line, [address.parts.get("password")]).rstrip(".")
    if _is_transient(error):
        return StoreUnavailable(
            f"Cannot reach the database at {address}: {said}. Check that it is running, and check TEMBORY_URL."
        )
    if isinstance(error, psycopg.DataError | psycopg.IntegrityError | psycopg.errors.ProgramLimitExceeded):
        return InvalidInput(f"The database can't hold this value: {said}.")
    return StoreError(
        f"The database at {address} refused: {said}. `tembory db status` says what is wrong.",
        sqlstate=error.sqlstate,
    )


def tries(seconds: float) -> Iterator[None]:
    """A try and an immediate second one, then more after growing pauses, for so long after the first failed."""
    yield
    deadline, pause = time.monotonic() + seconds, 0.0
    while not pause or time.monotonic() <= deadline:
        time.sleep(pause)
        yield
        pause = min(0.5, pause * 2 + 0.02)


class Database:
    """It connects and migrates on first use. A pool that the caller passed in is never closed."""

    def __init__(self, settings: Settings, pool: Pool | None = None) -> None:
        url = settings.plain_url()
        self.embedded = EmbeddedServer(settings.home) if url == "embedded" and pool is None else None
        self.url = self.embedded.url if self.embedded else url
        self.address = Address(self.url if pool is None else _conninfo_of(pool))
        self.settings = settings
        self._pool = pool
        self._borrowed = pool is not None
        self._migrated = False
        self._make_locks()
        self._options: dict[str, Any] = {
            name: value for name, value in _DEFAULTS.items() if name not in self.address.parts
        }
        self._options.update(autocommit=True, prepare_threshold=None, client_encoding="utf8")
        self._options.setdefault("connect_timeout", max(1, round(settings.connect_timeout_seconds)))

    def _make_locks(self) -> None:
        self._lock = threading.Lock()
        self._guard_slots = threading.Semaphore(max(1, self.settings.pool_size // 3))

    def __reduce__(self) -> tuple[Any, ...]:
        """Connections stay with their process. A pickled client uses those of the one that loads it."""
        if self._borrowed:
            raise InvalidInput("A client on your own pool can't be pickled. Give it a URL instead.")
        return shared_database, (self.settings,)

    def one(self, query: str, /, **parameters: Any) -> Any:
        has_slot = query in _OF_THE_GUARD and self._guard_slots.acquire(timeout=_SLOT_WAIT_SECONDS)
        try:
            return self.run(lambda session: session.one(query, **parameters))
        finally:
            if has_slot:
                self._guard_slots.release()

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        return self.run(lambda session: session.all(query, **parameters))

    def run(
        self, work: Callable[[Session], Result], *, atomic: bool = False, migrated: bool = True
    ) -> Result:
        """`work` must be safe to repeat, since a lost connection may hide that it has committed."""
        if migrated and not self._migrated:
            self.migrate(allowed=self.settings.auto_migrate)
        for _ in tries(self.settings.reconnect_seconds):
            try:
                return self._attempt(work, atomic)
            except psycopg.Error as error:
                failure = error
                # An address that never answered is more likely wrong than restarting.
                if not _is_transient(error) or self._pool is None:
                    break
        raise _translate(failure, self.address) from (failure if self._pool else None)

    def migrate(self, *, allowed: bool = True) -> int:
        applied = self.run(lambda session: migrate(session, allowed=allowed), atomic=True, migrated=False)
        self._migrated = True
        return applied

    def close(self) -> None:
        if self._pool and not self._borrowed:
            pool, self._pool = self._pool, None
            pool.close()

    def _attempt(self, work: Callable[[Session], Result], atomic: bool) -> Result:
        pool = self._pool or self._open()
        connection = self._checkout(pool)
        autocommit = connection.autocommit
        try:
            if not autocommit:
                connection.autocommit = True
            with connection.transaction() if atomic else nullcontext():
                return work(Session(connection))
        except UnicodeEncodeError:
            raise InvalidInput("A name or id holds a lone surrogate. Remove it.") from None
        finally:
            broken = connection.closed
            if not autocommit and not broken:
                connection.autocommit = False
            pool.putconn(connection)
            if broken:
                pool.check()  # After a restart, its idle connections are dead too.

    def _open(self) -> Pool:
        with self._lock:
            if self._pool is None:
                self._probe()
                self._pool = ConnectionPool(
                    self.url,
                    kwargs=self._options,
                    connection_class=TunedConnection,
                    configure=TunedConnection.tune,
                    min_size=1,
                    max_size=self.settings.pool_size,
                    reconnect_timeout=0.1,  # `run` retries, and sooner than the pool's own back-off would.
                    num_workers=2,
                    open=True,
                )
            return self._pool

    def _checkout(self, pool: Pool) -> psycopg.Connection[Any]:
        deadline, seconds = time.monotonic() + _POOL_WAIT_SECONDS, 0.25
        while time.monotonic() < deadline:
            try:
                connection: psycopg.Connection[Any] = pool.getconn(timeout=seconds)
                return connection
            except PoolTimeout:
                if not self._borrowed and pool.get_stats()["pool_size"] < pool.max_size:
                    self._probe()
                else:  # It is only busy. Each new try starts at the back, and a crowd of them starves the rest.
                    seconds = 5
        raise StoreUnavailable(
            f"No connection to {self.address} came free in {_POOL_WAIT_SECONDS} s. Check that the database is "
            "running and not blocked, or raise pool_size."
        )

    def _probe(self) -> None:
        """Raise the reason that there is no connection. The pool only says that it timed out."""
        if self.embedded:
            self.embedded.start()
        psycopg.connect(self.url, **self._options).close()


def _conninfo_of(pool: Pool) -> str:
    return pool.conninfo if isinstance(pool.conninfo, str) and pool.conninfo else "host=your-pool"


_shared: dict[tuple[object, ...], Database] = {}


def shared_database(settings: Settings) -> Database:
    """One pool per process and database, however many clients and nodes use it."""
    key = (
        settings.plain_url(),
        settings.home,
        settings.auto_migrate,
        settings.pool_size,
        settings.connect_timeout_seconds,
        settings.reconnect_seconds,
    )
    return _shared.get(key) or _shared.setdefault(key, Database(settings))


@atexit.register
def _close_all() -> None:
    for database in list(_shared.values()):
        database.close()


def _forget_parents_pools() -> None:
    # A child shares its parent's sockets. It must neither use them nor close them, so it keeps them alive.
    for database in _shared.values():
        _abandoned.append(database._pool)
        database._pool = None
        database._make_locks()


_abandoned: list[Pool | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_pools)
