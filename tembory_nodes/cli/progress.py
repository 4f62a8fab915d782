"""Shows how far a node has come with a long batch, on standard error."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

from tembory_nodes.cli.output import note, plain, stderr
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.plugins.node import Item, Outlets

_QUIET_SECONDS = 1
"""A batch that is over sooner shows nothing."""
_MOST_LINES = 20


class _ItemCounter:
    """Counts finished items. A terminal shows one line that changes, and a log gets a new line now and then."""

    def __init__(self, name: str, total: int) -> None:
        self._name, self._total = name, total
        self._done = self._failed = self._shown = 0
        self._began = self._shown_at = time.monotonic()
        self._lock = threading.Lock()
        self.status = stderr.status(plain(name))

    def add(self, failed: bool) -> None:
        with self._lock:
            self._done += 1
            self._failed += failed
            now, is_last = time.monotonic(), self._done == self._total
            if stderr.is_terminal:
                self.status.update(plain(self._line(now)))
            elif (is_last and self._shown) or (
                now - self._shown_at >= _QUIET_SECONDS
                and self._done - self._shown >= self._total / _MOST_LINES
            ):
                self._shown, self._shown_at = self._done, now
                note(self._line(now))

    def _line(self, now: float) -> str:
        left = (now - self._began) / self._done * (self._total - self._done)
        parts = (
            f"{self._name}: {self._done:,}/{self._total:,} items",
            f"{self._failed:,} failed" if self._failed else "",
            f"about {timedelta(seconds=round(left))} left" if left >= 1 else "",
        )
        return ", ".join(filter(None, parts))


def with_progress(run: NodeRun, items: Sequence[Item], upstream: Mapping[str, Sequence[Item]]) -> Outlets:
    if len(items) < 2:
        return run.over(items, upstream)
    count = _ItemCounter(run.configured.name, len(items))
    with count.status if stderr.is_terminal else nullcontext():
        return replace(run, progress=count.add).over(items, upstream)
