"""What a process keeps in memory between reads. It is bounded in size, and what goes unused is dropped."""

import os
import threading
from collections.abc import Hashable
from functools import cache
from operator import itemgetter
from typing import Any

from cachetools import TTLCache

from tembory_nodes.background.heartbeat import Timer

IDLE_SECONDS = 600


class Cache:
    """Safe to share between threads. Whoever gets a value must check that it is still true."""

    def __init__(self, max_bytes: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self.max_bytes = max_bytes
        self._lock = threading.Lock()
        self._entries: TTLCache[Hashable, tuple[Any, int]] = TTLCache(
            max_bytes, idle_seconds, getsizeof=itemgetter(1)
        )
        # Without this timer, an idle process would hold on to text that has since been erased.
        Timer(self._drop_idle, idle_seconds / 10)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key, (None,))[0]

    def put(self, key: Hashable, value: Any, size_bytes: int) -> None:
        """This also restarts the value's idle time. A value that would take over half of the room is not kept."""
        with self._lock:
            if size_bytes <= self.max_bytes // 2:
                self._entries[key] = (value, size_bytes)
            else:
                self._entries.pop(key, None)

    def _drop_idle(self) -> None:
        with self._lock:
            self._entries.expire()


@cache
def shared_cache(max_bytes: int) -> Cache:
    return Cache(max_bytes)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_cache.cache_clear)  # The parent's threads may hold its locks.
