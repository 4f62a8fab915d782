"""Deletes expired data in the background, in each database that this process uses."""

import logging
import os
import time
from collections.abc import Iterator

from tembory_nodes.background.heartbeat import Timer
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.store.postgres.database import Database

PAUSE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 3600

logger = logging.getLogger(__name__)


def steps(database: Database) -> Iterator[int]:
    """Clean up in short transactions. Each yields the id of the conversation that it swept, or 0 for other work."""
    while (swept := database.one("clean_up")) is not None:
        yield swept


def keep_clean(database: Database) -> None:
    """Note that the database is in use. Every turn calls this, so it does no more than set a flag."""
    if cleaner := _cleaners.get(_place(database)):
        cleaner.database, cleaner.is_wanted = database, True
    else:
        _cleaners[_place(database)] = _Cleaner(database)


class _Cleaner:
    """Cleans one database on a timer. While that is unused, the pauses double, so that a hosted one can sleep."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.is_wanted = True
        self._idle_since = self._cleaned_at = time.monotonic()
        self._timer = Timer(self._look, PAUSE_SECONDS)

    def _look(self) -> None:
        now = time.monotonic()
        if self.is_wanted:
            self._idle_since = now
        elif now - self._cleaned_at < min(self._cleaned_at - self._idle_since, _LONGEST_PAUSE_SECONDS):
            return
        self.is_wanted, self._cleaned_at = False, now
        if not self._clean():  # The next use of the database starts a new cleaner.
            _cleaners.pop(_place(self.database), None)
            self._timer.stop()

    def _clean(self) -> bool:
        database = self.database
        if database.embedded and not database.embedded.running():
            return False  # Connecting would start it.
        try:
            began = time.monotonic()
            for _ in steps(database):
                time.sleep(time.monotonic() - began)  # A backlog takes half of one connection at most.
                began = time.monotonic()
        except TemboryError as error:
            logger.info("What has expired was not cleaned up: %s", error)
            return False
        return True


def _place(database: Database) -> str:
    """Cleaners are keyed by address, because clients that share the caller's pool each have their own `Database`."""
    return str(database.address)


_cleaners: dict[str, _Cleaner] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cleaners.clear)
