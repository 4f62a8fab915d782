"""How a turn waits for its conversation."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    suppress,
)
from weakref import WeakValueDictionary

from tembory_nodes.background.bridge import pause
from tembory_nodes.background.deadline import within
from tembory_nodes.contract.errors import StoreError

LAST_ANSWER_SECONDS = 3


class _Arrivals:
    """Keeps async tasks in their order of arrival. They join the queue from threads, which may overtake each other."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._outages = 0

    @asynccontextmanager
    async def in_order(self, wait_seconds: float) -> AsyncIterator[None]:
        """Wait for the earlier tasks, but not beyond `wait_seconds`, nor once the store has failed one of them."""
        outages = self._outages
        async with AsyncExitStack() as place:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds):
                    await place.enter_async_context(self._lock)
            if outages != self._outages:
                await place.aclose()
            try:
                yield
            except StoreError:
                self._outages += 1
                raise


_arrivals: WeakValueDictionary[Hashable, _Arrivals] = WeakValueDictionary()


def in_order(project: str, conversation: str, wait_seconds: float) -> AbstractAsyncContextManager[None]:
    place = (asyncio.get_running_loop(), project, conversation)
    return _arrivals.setdefault(place, _Arrivals()).in_order(wait_seconds)


def answered_by(ends_at: float) -> AbstractContextManager[None]:
    """Limit calls to the store to the turn's own wait, plus a few seconds so that the last one can be answered."""
    return within(max(0, ends_at - time.monotonic()) + LAST_ANSWER_SECONDS, "wait_seconds")


def keep_asking(ask: Callable[[], bool], ends_at: float) -> bool:
    """Poll until `ask` returns True or the time is up. A waiter that stops asking loses its place in the queue."""
    interval = 0.005
    while (left := ends_at - time.monotonic()) > 0:
        pause(min(left, interval := min(0.1, interval * 1.5)))
        if ask():
            return True
    return False
