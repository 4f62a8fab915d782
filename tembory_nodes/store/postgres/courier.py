"""Carries notices from the outbox to their receivers, in the background, for the projects that this process uses.

Each receiver has its own round of deliveries, so a slow one holds up no other. A notice is reserved for a limited
time, and no lock is held while it is sent. If the process dies, the reservation runs out and another process sends it.
"""

import logging
import os
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tembory_nodes.background.bridge import start
from tembory_nodes.background.heartbeat import Timer
from tembory_nodes.contract.errors import StoreError, TemboryError
from tembory_nodes.contract.notices import Notice
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.packing import unpack_notice
from tembory_nodes.store.postgres.database import Database
from tembory_nodes.store.receivers import NotTaken, Receiver, receivers_of, too_slow

POLL_SECONDS = 2.0
FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 600
_LONGEST_OUTAGE_PAUSE_SECONDS = 60
_SECONDS_AT_EXIT = 3
# A thread can't be stopped, so a receiver that hangs is given at most this many.
_MOST_ABANDONED = 8

logger = logging.getLogger(__name__)


@dataclass
class _Round:
    """The state of sending one receiver's notices, one after the other, until none is due."""

    projects: list[str] = field(default_factory=list)
    is_wanted: bool = False
    running: Future[None] | None = None
    abandoned: list[Future[None]] = field(default_factory=list)


class _Outage:
    """Spaces the polls out while the database fails, and warns only of the first failure."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pause_seconds = self._polls_again_at = 0.0

    @property
    def allows_poll(self) -> bool:
        return time.monotonic() >= self._polls_again_at

    def note_failure(self, error: TemboryError) -> None:
        with self._lock:
            if not self._pause_seconds:
                logger.warning("Notices wait in the outbox until the database works again: %s", error)
            doubled = 2 * (self._pause_seconds or POLL_SECONDS)
            self._pause_seconds = min(doubled, _LONGEST_OUTAGE_PAUSE_SECONDS)
            self._polls_again_at = time.monotonic() + self._pause_seconds

    def end(self) -> None:
        with self._lock:
            if self._pause_seconds:
                logger.info("The database works again, and notices are being delivered.")
            self._pause_seconds = self._polls_again_at = 0.0


class Courier:
    """Delivers the notices of the projects it is told to serve, or with `everywhere` those of all projects."""

    def __init__(self, database: Database, everywhere: Settings | None = None) -> None:
        self.database = database
        self.has_news = False
        self._everywhere = everywhere
        self._served: dict[str, Settings] = {}
        self._rounds: dict[Receiver, _Round] = defaultdict(_Round)
        self._lock = threading.Lock()
        self._outage = _Outage()
        self._is_stopped = False
        self._timer = Timer(self._poll, POLL_SECONDS)

    def serve(self, project: str, settings: Settings) -> None:
        """Add a project. Settings with no webhook never replace earlier ones, which may have had one."""
        known = self._served.get(project)
        if known is not settings and (known is None or settings.webhook_of(project)):
            self._served[project] = settings

    def start_rounds(self, *, repeat_running: bool = True) -> None:
        """Start a round for each receiver. One that is running looks again at its end, if `repeat_running`."""
        projects = defaultdict(list)
        for project, settings in self._served.copy().items():
            for receiver in receivers_of(project, settings):
                projects[receiver].append(project)
        with self._lock:
            for receiver in projects:
                round = self._rounds[receiver]
                round.projects = projects[receiver]
                round.is_wanted |= repeat_running or not round.running
                # An empty context keeps the caller's deadlines and turn away from the round.
                run = partial(self._run_round, receiver, round)
                round.running = round.running or Context().run(start, run, outlive_exit=False)

    def wait(self, seconds: float | None = None) -> None:
        """Wait until every notice that is due has been tried."""
        with self._lock:
            running = [round.running for round in self._rounds.values() if round.running]
        wait(running, seconds)

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.stop()

    def _poll(self) -> None:
        """Pick up the notices that other processes have written, and those that are due for another try."""
        if not self._outage.allows_poll:
            return
        try:
            if self._everywhere:
                self._serve_all_projects(self._everywhere)
        except TemboryError as error:
            self._outage.note_failure(error)
        else:
            # A round that is still running may be waiting out an outage, and must not follow itself at once.
            self.start_rounds(repeat_running=False)

    def _serve_all_projects(self, settings: Settings) -> None:
        has_receivers = any(receivers_of(name, settings) for name in ("", *settings.projects))
        if has_receivers and self._may_connect():
            self._served = dict.fromkeys(self.database.all("project_names"), settings)

    def _may_connect(self) -> bool:
        """Connecting would start an embedded server that someone has stopped."""
        return not self.database.embedded or bool(self.database.embedded.running())

    def _run_round(self, receiver: Receiver, round: _Round) -> None:
        while True:
            with self._lock:
                if not round.is_wanted:
                    round.running = None
                    return
                round.is_wanted = False
            try:
                if not self._may_connect():
                    continue
                self.database.one("notice_lost_claims", projects=round.projects)
                while not self._is_stopped and self._deliver_next(receiver, round):
                    pass
                self._outage.end()
            except StoreError as error:
                self._outage.note_failure(error)
            except Exception as error:  # Whatever it was, the next round must be able to start.
                logger.warning("Notices wait in the outbox: %s", error)

    def _deliver_next(self, receiver: Receiver, round: _Round) -> bool:
        """Try to send one notice. Returns whether the round should go on."""
        round.abandoned = [sending for sending in round.abandoned if not sending.done()]
        if len(round.abandoned) >= _MOST_ABANDONED:
            return False
        taken = self.database.one(
            "take_notice", projects=round.projects, receiver=receiver.name, seconds=2.0 * receiver.seconds
        )
        if not taken:
            return False
        notice = Notice.parse(unpack_notice(taken["notice"]))
        sending = start(partial(receiver.take, notice), outlive_exit=False)
        if is_late := not wait([sending], receiver.seconds).done:
            round.abandoned.append(sending)
        place: dict[str, Any] = {"project": notice.project, "id": notice.id, "receiver": receiver.name}
        if (failure := too_slow(receiver) if is_late else sending.exception()) is None:
            self.database.one("finish_notice", **place)
            return True
        # The message of a plugin's exception may contain its API keys, so only the type is kept.
        what = failure if isinstance(failure, NotTaken) else f"raised {type(failure).__name__}"
        error = f"The {receiver.name} {what}."
        logger.warning("The notice %s will be sent again. %s", notice.id, error)
        self.database.one("postpone_notice", **place, error=error, seconds=_pause_after(taken["tries"]))
        return True


def _pause_after(tries: int) -> float:
    doubled = FIRST_PAUSE_SECONDS * 2.0 ** min(tries - 1, 30)
    return min(doubled, _LONGEST_PAUSE_SECONDS) * random.uniform(0.8, 1)


def courier_for(database: Database, project: str, settings: Settings) -> Courier:
    """This process's courier for the database, which serves the project from now on. Every turn calls this."""
    place = str(database.address)
    if (courier := _couriers.get(place)) is None:
        made = Courier(database)
        if (courier := _couriers.setdefault(place, made)) is not made:
            made.stop()
    courier.database = database
    courier.serve(project, settings)
    return courier


def _finish_before_exit() -> None:
    """Give a short script a moment to send the notices that it has caused. The rest stay in the outbox."""
    ends_at = time.monotonic() + _SECONDS_AT_EXIT
    for courier in list(_couriers.values()):
        if courier.has_news:
            courier.wait(max(0, ends_at - time.monotonic()))


_couriers: dict[str, Courier] = {}
# The hooks of `atexit` run too late: by then, no thread can be started.
if register_early_hook := getattr(threading, "_register_atexit", None):
    register_early_hook(_finish_before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_couriers.clear)
