"""One PostgreSQL database: its pool, and work that is tried again when the connection is lost."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from tembory_nodes.contract.errors import InvalidInput, StoreUnavailable
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.embedded import EmbeddedServer
from tembory_nodes.store.postgres.failures import Address, is_transient, translate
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


class Database:
    """It connects and migrates on first use. A pool that the caller passed in is never closed."""

    def __init__(self, settings: Settings, pool: Pool | None = None) -> None:
        url = settings.url.get_secret_value().strip() if settings.url else "embedded"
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
        deadline, pause = None, 0.0
        while True:
            try:
                return self._attempt(work, atomic)
            except psycopg.Error as error:
                deadline = deadline or time.monotonic() + self.settings.reconnect_seconds
                # An address that never answered is more likely wrong than restarting.
                if not is_transient(error) or self._pool is None or (pause and time.monotonic() > deadline):
                    raise translate(error, self.address) from (error if self._pool else None)
            time.sleep(pause)
            pause = min(0.5, pause * 2 + 0.02)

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
        settings.url.get_secret_value() if settings.url else "embedded",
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
