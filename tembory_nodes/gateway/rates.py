"""How often one key may call."""

import math
import time
from collections.abc import Callable

from tembory_nodes.contract.errors import StoreUnavailable


class RateLimit:
    """A bucket per key, which holds one minute's requests and refills evenly. For use from one thread."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, key_id: str) -> None:
        now, per_second = self._clock(), self._per_minute / 60
        left, then = self._buckets.get(key_id, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * per_second)
        if left < 1:
            seconds = math.ceil((1 - left) / per_second)
            raise StoreUnavailable(
                f"This key has passed {self._per_minute:,} requests a minute (max_requests_per_minute). "
                f"Try again in {seconds} s, or raise the limit on the gateway.",
                code="rate_limited",
                retry_after_seconds=seconds,
            )
        self._buckets[key_id] = (left - 1, now)
