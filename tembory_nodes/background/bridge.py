"""Runs blocking work for async callers. Cancelling a caller never leaves a step half done."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

from tembory_nodes.background.threads import Result, cancellation, start

# Enough for any step on a working database. After it, the step goes on without its caller.
_GRACE_SECONDS = 2


async def in_thread(
    work: Callable[[], Result], undo: Callable[[Result], object] | None = None, *, detach: bool = False
) -> Result:
    """The work always runs to its end. If the caller is cancelled, `undo` gets the result that nobody took.

    A cancelled caller first cuts the work's waits short, and gives it a moment to end. With `detach` it
    leaves at once and the work is not told, which suits users' tools and slow reads.
    """
    cancelled: Future[None] = Future()
    running = start(work, cancelled=None if detach else cancelled)
    try:
        await _when_done(running)
    except BaseException as error:
        cancelled.set_result(None)
        ending = start(lambda: undo(running.result())) if undo else running
        if isinstance(error, asyncio.CancelledError) and not detach:
            await asyncio.wait([_when_done(ending)], timeout=_GRACE_SECONDS)
        raise
    return running.result()


def _when_done(running: Future[Any]) -> asyncio.Future[None]:
    """Unlike `asyncio.wrap_future`, this hands on no exception that might then go unread."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()

    def settle() -> None:
        if not done.cancelled():
            done.set_result(None)

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle)

    running.add_done_callback(wake)
    return done


def pause(seconds: float | None, until: Future[Any] | None = None) -> None:
    """Sleep, or wait for a future. In work for a task that is cancelled, this raises CancelledError."""
    cancelled = cancellation.get()
    if awaited := [future for future in (until, cancelled) if future is not None]:
        wait(awaited, seconds, FIRST_COMPLETED)
    else:
        time.sleep(seconds or 0)
    raise_if_cancelled()


def raise_if_cancelled() -> None:
    if (cancelled := cancellation.get()) is not None and cancelled.done():
        raise asyncio.CancelledError


def run_to_end(pending: Awaitable[Result]) -> Result:
    """Await from blocking code. It gets a loop of its own, since this thread may be running one."""

    async def outcome() -> Result:
        return await pending

    return start(lambda: asyncio.run(outcome())).result()
