"""Waiting for a conversation."""

import asyncio
import time
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from tembory_nodes.background.bridge import pause

_arrivals: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


def keep_asking(ask: Callable[[], bool], seconds: float) -> bool:
    """Whether the answer became yes in time. A waiter that stops asking loses its place in the queue."""
    deadline, interval = time.monotonic() + seconds, 0.005
    while (left := deadline - time.monotonic()) > 0:
        pause(min(left, interval := min(0.1, interval * 1.5)))
        if ask():
            return True
    return False


def in_order_of_arrival(conversation: Hashable) -> asyncio.Lock:
    """Tasks join the queue from threads, which would otherwise overtake each other."""
    return _arrivals.setdefault((asyncio.get_running_loop(), conversation), asyncio.Lock())
