"""Runs work on one PostgreSQL database under a deadline, and retries it after a lock or a lost connection."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import psycopg
from psycopg.errors import LockNotAvailable

from tembory_nodes.background.deadline import Deadline, for_call, is_long_work, long_work, tries
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.connections import Connections
from tembory_nodes.store.postgres.connections import Pool as Pool
from tembory_nodes.store.postgres.failures import (
    Locked,
    NoAnswer,
    Overdue,
    is_read_only,
    is_transient,
    translate,
)
from tembory_nodes.store.postgres.migrations import count_missing, migrate
from tembory_nodes.store.postgres.session import Session

Result = TypeVar("Result")

# Many tools can start or end at once. Their queries share a part of the pool, so that reads don't wait behind them.
_GUARD_QUERIES = ("claim_action", "settle_action")
_SLOT_WAIT_SECONDS = 2  # After this a call runs without a slot, since the holders may be stuck.


class _MetLock(Exception):
    def __init__(self, parameters: dict[str, Any]) -> None:
        self.project, self.conversation = parameters.get("project"), parameters.get("conversation")


class Database:
    """A database, which is connected to and migrated on first use."""

    def __init__(self, settings: Settings, pool: Pool | None = None) -> None:
        self.settings = settings
        self._migrated = False
        self._start_afresh(pool)
        self.embedded = self._connections.embedded
        self.address = self._connections.address
        self.url = self.address.url

    def _start_afresh(self, pool: Pool | None = None) -> None:
        self._connections = Connections(self.settings, pool)
        self._part_of_pool = max(1, self.settings.pool_size // 3)
        self._guard_slots = threading.Semaphore(self._part_of_pool)
        self._lanes: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
        self._lanes_lock, self._migrating = threading.Lock(), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Connections stay with their process. A pickled client uses those of the one that loads it."""
        if self._connections.is_borrowed:
            raise InvalidInput("A client on your own pool can't be pickled. Give it a URL instead.")
        return shared_database, (self.settings,)

    def one(self, query: str, /, meanwhile: Callable[[], None] | None = None, **parameters: Any) -> Any:
        """Run a named query. A callable parameter is called once there is a connection. See `Session.meanwhile`."""

        def ask(session: Session) -> Any:
            session.meanwhile = meanwhile
            values = {name: one() if callable(one) else one for name, one in parameters.items()}
            return session.one(query, **values)

        return self.run(ask, queues=query in _GUARD_QUERIES)

    def all(self, query: str, /, **parameters: Any) -> list[Any]:
        return self.run(lambda session: session.all(query, **parameters))

    def run(
        self,
        work: Callable[[Session], Result],
        *,
        atomic: bool = False,
        migrated: bool = True,
        queues: bool = False,
    ) -> Result:
        """`work` must be safe to repeat, since a lost connection may hide that it has committed."""
        if migrated and not self._migrated:
            self.migrate(allowed=self.settings.auto_migrate)
        self._connections.start_embedded()
        began, deadline, was_silent = time.monotonic(), for_call(), False
        attempt = partial(self._attempt, work, atomic)
        failure: psycopg.Error | None = None
        for _ in tries(self.settings.reconnect_seconds, deadline):
            try:
                return self._past_locks(attempt, deadline, queues)
            except psycopg.Error as error:
                failure = failure if failure and was_silent and isinstance(error, Overdue) else error
                # An address that never answered is more likely wrong than restarting.
                if not is_transient(error) or not self._connections.is_open or not deadline.left:
                    break
                if isinstance(error, Overdue) and (is_long_work.get() or not isinstance(error, NoAnswer)):
                    break
                if isinstance(error, NoAnswer) and not was_silent:
                    deadline, was_silent = min(deadline, self._after_silence(began)), True
        assert failure is not None
        raise translate(failure, self.address) from (failure if self._connections.is_open else None)

    def migrate(self, *, allowed: bool = True) -> int:
        @long_work
        def apply() -> int:
            with self._migrating:  # Otherwise the threads that wait for the migration would fill the pool.
                return self.run(partial(migrate, allowed=allowed), atomic=True, migrated=False)

        applied = apply() if self.run(count_missing, migrated=False) else 0
        self._migrated = True
        return applied

    def close(self) -> None:
        self._connections.close()

    def _after_silence(self, began: float) -> Deadline:
        """Allow time for one new connection, which may reach another server. The silence counts as reconnecting."""
        reconnecting = self.settings.reconnect_seconds - (time.monotonic() - began)
        connecting = self.settings.connect_timeout_seconds * self.address.hosts
        return Deadline.after(max(connecting, reconnecting), "reconnect_seconds")

    def _past_locks(self, attempt: Callable[[Deadline], Result], deadline: Deadline, queues: bool) -> Result:
        """Make the attempt. If it meets a lock, wait here and not on a connection, so that the pool stays free.

        One call per conversation retries at a time, and a project's retries share a third of the connections.
        """
        has_slot = queues and self._guard_slots.acquire(timeout=min(_SLOT_WAIT_SECONDS, deadline.left / 2))
        try:
            return attempt(deadline)
        except _MetLock as met:
            project, conversation = met.project, met.conversation
        finally:
            if has_slot:
                self._guard_slots.release()
        waiting = min(deadline, Deadline.after(self.settings.lock_timeout_seconds, "lock_timeout_seconds"))
        with self._lane((project, conversation), 1, waiting) if conversation else nullcontext():
            for _ in tries(waiting.left, waiting):
                with self._lane(project, self._part_of_pool, waiting), suppress(_MetLock):
                    return attempt(deadline)
        raise Locked(waiting)

    @contextmanager
    def _lane(self, key: Hashable, width: int, waiting: Deadline) -> Iterator[None]:
        with self._lanes_lock:
            lane = self._lanes.setdefault(key, threading.Semaphore(width))
        if not lane.acquire(timeout=waiting.left):
            raise Locked(waiting)
        try:
            yield
        finally:
            lane.release()

    def _attempt(self, work: Callable[[Session], Result], atomic: bool, deadline: Deadline) -> Result:
        connections = self._connections
        pool, connection = connections.take(deadline)
        autocommit = connection.autocommit
        is_alive = connections.is_alive if is_long_work.get() else None
        session = Session(connection, self.settings, deadline, is_alive)
        try:
            if not autocommit:
                connection.autocommit = True
            with session:
                # Greet before the transaction, whose first statement must set the isolation level.
                session.greet()
                with connection.transaction() if atomic else nullcontext():
                    return work(session)
        except UnicodeEncodeError:
            raise InvalidInput("A name or id holds a lone surrogate. Remove it.") from None
        except LockNotAvailable:
            raise _MetLock(session.parameters) from None
        except psycopg.Error as error:
            if is_read_only(error):
                connection.pgconn.finish()
            if connection.closed:
                connections.renew()
            raise
        finally:
            if not autocommit and not connection.closed:
                connection.autocommit = False
            connections.give_back(pool, connection)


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
        settings.statement_timeout_seconds,
        settings.lock_timeout_seconds,
    )
    return _shared.get(key) or _shared.setdefault(key, Database(settings))


@atexit.register
def _close_all() -> None:
    for database in list(_shared.values()):
        database.close()


def _forget_parents_pools() -> None:
    # A child shares its parent's sockets. It must neither use them nor close them, so it keeps them alive.
    for database in _shared.values():
        _abandoned.append(database._connections)
        database._start_afresh()


_abandoned: list[Connections] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_pools)
