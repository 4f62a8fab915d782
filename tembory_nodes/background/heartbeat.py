"""Renews leases for as long as their holders run. One thread times the renewals of the whole process."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Self

from tembory_nodes.background.bridge import start
from tembory_nodes.contract.errors import StoreError, TemboryError

logger = logging.getLogger(__name__)


class Timer:
    """Calls `work` every so many seconds, until it is stopped."""

    def __init__(self, work: Callable[[], object], seconds: float) -> None:
        self._work = work
        self._interval = seconds
        _heartbeat.schedule(self, seconds, is_new=True)

    def stop(self) -> None:
        _heartbeat.remove(self)

    def beat(self) -> None:
        began = time.monotonic()
        try:
            self._work()
        except Exception as error:  # Its text may quote a user's data, so only its type is logged.
            logger.error("Background work failed with %s, and will be tried again.", type(error).__name__)
        # The interval counts from the start of the work, since a slow renewal has used up some of its lease.
        _heartbeat.schedule(self, max(0, began + self._interval - time.monotonic()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Renewal(Timer):
    """Renews a lease three times in its length, until it is stopped or the lease is lost."""

    def __init__(self, renew: Callable[[], object], lease_seconds: float) -> None:
        self._renew = renew
        super().__init__(self._try_to_renew, lease_seconds / 3)

    def _try_to_renew(self) -> None:
        try:
            self._renew()
        except StoreError as error:
            logger.warning("A lease was not renewed: %s", error)
        except TemboryError:
            self.stop()  # The lease is lost. The holder learns that from its next step.


class _Heartbeat:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._due_at: dict[Timer, float] = {}
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    def schedule(self, timer: Timer, seconds: float, is_new: bool = False) -> None:
        with self._changed:
            if not is_new and timer not in self._due_at:
                return
            self._due_at[timer] = due_at = time.monotonic() + seconds
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_time, name="tembory-heartbeat", daemon=True)
                self._thread.start()
            elif due_at < self._wakes_at:
                self._changed.notify()

    def remove(self, timer: Timer) -> None:
        with self._changed:
            self._due_at.pop(timer, None)

    def _keep_time(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for timer in [timer for timer, due_at in self._due_at.items() if due_at <= now]:
                    self._due_at[timer] = math.inf  # The beat schedules the next one when it ends.
                    # Each beat has its own thread, so that a store that hangs delays no other timer.
                    start(timer.beat, outlive_exit=False)
                self._wakes_at = min([now + 3600, *self._due_at.values()])
                self._changed.wait(self._wakes_at - now)


_heartbeat = _Heartbeat()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_heartbeat.reset)  # A child must not renew its parent's leases.
