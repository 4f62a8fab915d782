"""Carries notices from the outbox to their receivers, in the background, for the projects that this process uses.

Each receiver has a round of its own, so a slow one holds up no other. A notice is taken for a time, and nothing is
held while it is sent. If the process dies, that time runs out and any other process takes the notice again.
"""

import logging
import os
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial

from tembory_nodes.background.bridge import start
from tembory_nodes.background.heartbeat import Renewal
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.notices import Notice
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.packing import unpack_notice
from tembory_nodes.store.postgres.database import Database
from tembory_nodes.store.receivers import NotTaken, Receiver, receivers_of, too_slow

POLL_SECONDS = 2.0
FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 600
_SECONDS_AT_EXIT = 3
_MOST_ABANDONED = 8  # A thread can't be stopped, so a receiver that never returns must not get ever more.

logger = logging.getLogger(__name__)


@dataclass
class _Round:
    """One receiver's notices, one after the other, until none is due."""

    projects: list[str] = field(default_factory=list)
    is_wanted: bool = False
    running: Future[None] | None = None
    abandoned: list[Future[None]] = field(default_factory=list)


class Courier:
    """With `everywhere`, it serves every project of the database under those settings."""

    def __init__(self, database: Database, everywhere: Settings | None = None) -> None:
        self.database = database
        self.has_news = False
        self._everywhere = everywhere
        self._served: dict[str, Settings] = {}
        self._rounds: dict[Receiver, _Round] = defaultdict(_Round)
        self._lock = threading.Lock()
        self._is_stopped = False
        self._timer = Renewal(self._poll, 3 * POLL_SECONDS)

    def serve(self, project: str, settings: Settings) -> None:
        """A client that names no webhook doesn't undo one that did."""
        known = self._served.get(project)
        if known is not settings and (known is None or settings.webhook_of(project)):
            self._served[project] = settings

    def look(self) -> None:
        """Start a round for each receiver, or have the one that is running look once more."""
        projects = defaultdict(list)
        for project, settings in self._served.copy().items():
            for receiver in receivers_of(project, settings):
                projects[receiver].append(project)
        with self._lock:
            for receiver in projects:
                round = self._rounds[receiver]
                round.projects, round.is_wanted = projects[receiver], True
                # In a context of its own: the caller's deadlines and turn are not the round's.
                go = partial(self._go, receiver, round)
                round.running = round.running or Context().run(start, go, outlive_exit=False)

    def wait(self, seconds: float | None = None) -> None:
        """Until all that is due has been tried."""
        with self._lock:
            running = [round.running for round in self._rounds.values() if round.running]
        wait(running, seconds)

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.stop()

    def _poll(self) -> None:
        """For what other processes have written, and what is due again."""
        settings = self._everywhere
        if (
            settings
            and any(receivers_of(name, settings) for name in ("", *settings.projects))
            and self._is_up()
        ):
            with suppress(TemboryError):  # The next poll asks again.
                self._served = dict.fromkeys(self.database.all("project_names"), settings)
        self.look()

    def _is_up(self) -> bool:
        """Connecting would start an embedded server that someone has stopped."""
        return not self.database.embedded or bool(self.database.embedded.running())

    def _go(self, receiver: Receiver, round: _Round) -> None:
        while True:
            with self._lock:
                if not round.is_wanted:
                    round.running = None
                    return
                round.is_wanted = False
            try:
                if not self._is_up():
                    continue
                self.database.one("notice_lost_claims", projects=round.projects)
                while not self._is_stopped and self._deliver_next(receiver, round):
                    pass
            except Exception as error:  # Whatever it was, the next round must be able to start.
                logger.warning("Notices wait in the outbox: %s", error)

    def _deliver_next(self, receiver: Receiver, round: _Round) -> bool:
        round.abandoned = [sending for sending in round.abandoned if not sending.done()]
        if len(round.abandoned) >= _MOST_ABANDONED:
            return False
        asked = {"projects": round.projects, "receiver": receiver.name, "seconds": 2.0 * receiver.seconds}
        if not (taken := self.database.one("take_notice", **asked)):
            return False
        notice = Notice.parse(unpack_notice(taken["notice"]))
        sending = start(partial(receiver.take, notice), outlive_exit=False)
        if is_late := not wait([sending], receiver.seconds).done:
            round.abandoned.append(sending)
        place = {"project": notice.project, "id": notice.id, "receiver": receiver.name}
        if (failure := too_slow(receiver) if is_late else sending.exception()) is None:
            self.database.one("finish_notice", **place)
            return True
        # A plugin's own words may hold its keys.
        what = failure if isinstance(failure, NotTaken) else f"raised {type(failure).__name__}"
        error = f"The {receiver.name} {what}."
        logger.warning("The notice %s will be sent again. %s", notice.id, error)
        self.database.one("postpone_notice", **place, error=error, seconds=_pause_after(taken["tries"]))
        return True


def _pause_after(tries: int) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(tries - 1, 30), _LONGEST_PAUSE_SECONDS) * random.uniform(
        0.8, 1
    )


def courier_for(database: Database, project: str, settings: Settings) -> Courier:
    """The process's own for that database, which serves the project from now on. Every turn calls this."""
    place = str(database.address)
    if (courier := _couriers.get(place)) is None:
        made = Courier(database)
        if (courier := _couriers.setdefault(place, made)) is not made:
            made.stop()
    courier.database = database
    courier.serve(project, settings)
    return courier


def _finish_before_exit() -> None:
    """A short script gets a moment to send what it has caused. The rest stays in the outbox."""
    ends_at = time.monotonic() + _SECONDS_AT_EXIT
    for courier in list(_couriers.values()):
        if courier.has_news:
            courier.wait(max(0, ends_at - time.monotonic()))


_couriers: dict[str, Courier] = {}
if register_early_hook := getattr(threading, "_register_atexit", None):  # Later, no thread may start.
    register_early_hook(_finish_before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_couriers.clear)
