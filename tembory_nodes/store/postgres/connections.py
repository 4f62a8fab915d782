"""The pool of one database. It hands out a connection before the deadline, or raises the reason that it can't."""

import logging
import math
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from tembory_nodes.background.bridge import start
from tembory_nodes.background.deadline import NEVER, Deadline, long_work
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.embedded import EmbeddedServer
from tembory_nodes.store.postgres.address import Address
from tembory_nodes.store.postgres.failures import NoAnswer, NoConnection
from tembory_nodes.store.postgres.session import Session, TunedConnection

Pool = ConnectionPool[Any]

_POOL_NAME = "tembory"
_BUSY_POOL_SECONDS = 60
# A peer that vanishes without closing its socket is noticed within about half a minute, even while idle.
_DEFAULTS = {
    "application_name": "tembory",
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """Drop our pools' warnings, which come at every try during an outage. The failing call reports the cause once."""
    subject = record.args[0] if isinstance(record.args, tuple) and record.args else None
    return record.levelno != logging.WARNING or not (
        subject == _POOL_NAME or isinstance(subject, TunedConnection)
    )


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)


class Connections:
    """A pool that is opened on first use. A pool that the caller passed in is never closed."""

    def __init__(self, settings: Settings, pool: Pool | None) -> None:
        url = settings.plain_url()
        self.embedded = EmbeddedServer(settings.home) if url == "embedded" and pool is None else None
        self.address = Address(_conninfo_of(pool) if pool else self.embedded.url if self.embedded else url)
        self.is_borrowed = pool is not None
        self._settings = settings
        self._pool = pool
        self._lock = threading.Lock()
        self._probing: Future[None] | None = None
        self._answered_at = self._renewed_at = -math.inf
        defaults = _DEFAULTS | ({"target_session_attrs": "read-write"} if self.address.hosts > 1 else {})
        self._options: dict[str, Any] = {
            name: value for name, value in defaults.items() if name not in self.address.parts
        }
        self._options.update(autocommit=True, prepare_threshold=None, client_encoding="utf8")
        # libpq's shortest timeout is 2 seconds.
        self._options["connect_timeout"] = max(2, round(settings.connect_timeout_seconds))

    @property
    def is_open(self) -> bool:
        return self._pool is not None

    def start_embedded(self) -> None:
        """Start the embedded server. This has no deadline, since the first start installs PostgreSQL."""
        if self.embedded and not self.is_open:
            long_work(self.embedded.start)()

    def take(self, deadline: Deadline) -> tuple[Pool, psycopg.Connection[Any]]:
        """Take a connection. The wait is longer for a busy pool than for one whose connections never come back."""
        pool = self._pool or self._open(deadline)
        began, seconds, limit = time.monotonic(), 0.25, self._settings.statement_timeout_seconds
        first, most = deadline, max(limit, _BUSY_POOL_SECONDS)
        while left := first.left:
            with suppress(PoolTimeout):
                return pool, pool.getconn(timeout=min(seconds, left))
            if not self.is_borrowed and pool.get_stats()["pool_size"] < pool.max_size:
                self._probe(deadline)
            else:  # Each new try joins the back of the queue, so a full pool is asked less often.
                seconds = 5
            stalled = Deadline(max(began, self._answered_at) + limit, limit, "statement_timeout_seconds")
            first = min(deadline, stalled, Deadline(began + most, most, "pool_size"))
        raise NoConnection(first)

    def give_back(self, pool: Pool, connection: psycopg.Connection[Any]) -> None:
        if not connection.closed:
            self._answered_at = time.monotonic()
        pool.putconn(connection)

    def renew(self) -> None:
        """Replace all connections. If one is dead, silent or read-only, the idle ones are too."""
        if (pool := self._pool) and time.monotonic() > self._renewed_at + 0.25:
            self._renewed_at = time.monotonic()
            pool.drain()

    def is_alive(self) -> bool:
        """Whether the server answers a new connection. A refusal is an answer too."""
        try:
            with self._connect() as connection, Session(connection, self._settings, NEVER) as session:
                session.greet()
        except psycopg.Error as error:
            return not isinstance(error, NoAnswer)
        return True

    def close(self) -> None:
        if self._pool and not self.is_borrowed:
            pool, self._pool = self._pool, None
            pool.close(timeout=0.5)  # Its threads may be waiting for a frozen server.

    def _open(self, deadline: Deadline) -> Pool:
        self._probe(deadline)
        with self._lock:
            if self._pool is None:
                self._pool = ConnectionPool(
                    self.address.url,
                    name=_POOL_NAME,
                    kwargs=self._options,
                    connection_class=TunedConnection,
                    min_size=1,
                    max_size=self._settings.pool_size,
                    reconnect_timeout=0.1,  # `Database.run` retries sooner than the pool's back-off would.
                    num_workers=2,
                    open=True,
                )
            return self._pool

    def _probe(self, deadline: Deadline) -> None:
        """Raise the reason that there is no connection. The pool only says that it timed out.

        Callers share one probe. It has a thread of its own, since looking up a host's name has no timeout.
        """

        def probe() -> None:
            if self.embedded:
                self.embedded.start()
            self._connect().close()

        with self._lock:
            if self._probing is None or self._probing.done():
                self._probing = start(probe, outlive_exit=False)
            probing = self._probing
        connecting = self._options["connect_timeout"] * self.address.hosts
        seconds = connecting + self._settings.statement_timeout_seconds
        deadline = min(deadline, Deadline.after(seconds, "connect_timeout_seconds"))
        if not wait([probing], deadline.left).done:
            raise NoAnswer(deadline)
        probing.result()

    def _connect(self) -> psycopg.Connection[Any]:
        url, options = self.address.url, self._options
        if self.is_borrowed and (pool := self._pool):
            url = pool.conninfo() if callable(pool.conninfo) else pool.conninfo
            theirs = pool.kwargs() if callable(pool.kwargs) else pool.kwargs
            options = {**(theirs or {}), "autocommit": True, "connect_timeout": options["connect_timeout"]}
        try:
            return psycopg.connect(url, **options)
        except psycopg.errors.ConnectionTimeout:
            raise NoAnswer(Deadline(0, options["connect_timeout"], "connect_timeout_seconds")) from None


def _conninfo_of(pool: Pool) -> str:
    return pool.conninfo if isinstance(pool.conninfo, str) and pool.conninfo else "host=your-pool"
