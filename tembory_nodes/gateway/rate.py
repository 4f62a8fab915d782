"""The limit on each key's requests, which all workers of a gateway count together."""

import ctypes
import math
import multiprocessing
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

from tembory_nodes.contract.errors import StoreUnavailable

_MINUTE = 60
_BUCKETS = 2**16
_CHOICES = 16
_DEAD_HOLDER_SECONDS = 1


class _Bucket(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 24), ("full_at", ctypes.c_double))


class RateLimit:
    """Each key has a bucket that holds one minute's requests and refills evenly.

    The buckets are a table of fixed size, so that worker processes can keep a `shared` one in common memory.
    """

    def __init__(
        self, per_minute: int, clock: Callable[[], float] = time.monotonic, *, shared: bool = False
    ) -> None:
        self._per_minute = per_minute
        self._clock = clock
        processes, size = multiprocessing.get_context("spawn"), _BUCKETS + _CHOICES
        self._lock = processes.Lock() if shared else threading.Lock()
        self._buckets = processes.RawArray(_Bucket, size) if shared else (_Bucket * size)()

    def spend(self, name: str) -> None:
        # A worker that is killed while it holds the lock must not stop the others, so they take the lock over.
        self._lock.acquire(timeout=_DEAD_HOLDER_SECONDS)
        try:
            seconds = self._spend(self._bucket_of(name.encode()))
        finally:
            with suppress(ValueError):  # Another worker has taken the lock over and released it.
                self._lock.release()
        if seconds:
            raise StoreUnavailable(
                f"This key has passed {self._per_minute:,} requests a minute (max_requests_per_minute). "
                f"Try again in {seconds} s, or raise the limit on the gateway.",
                code="rate_limited",
                retry_after_seconds=seconds,
            )

    def _spend(self, bucket: _Bucket) -> int:
        """Returns 0, or the seconds until the bucket has a request again."""
        now, seconds_each = self._clock(), _MINUTE / self._per_minute
        refill_seconds: float = max(0, bucket.full_at - now) + seconds_each
        if (excess := round(refill_seconds - _MINUTE, 6)) > 0:
            return math.ceil(excess)
        bucket.full_at = now + refill_seconds
        return 0

    def _bucket_of(self, name: bytes) -> _Bucket:
        """A new name takes the fullest bucket near its hash. One that is full has nothing to remember."""
        first = zlib.crc32(name) % _BUCKETS
        choices: list[_Bucket] = self._buckets[first : first + _CHOICES]
        for bucket in choices:
            if bucket.name == name:
                return bucket
        bucket = min(choices, key=lambda one: one.full_at)
        bucket.name, bucket.full_at = name, 0
        return bucket
