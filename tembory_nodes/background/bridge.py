"""Runs blocking work in the background and for async callers. Cancelling never leaves a step half done.

The threads grow in number with the work. A shared pool of fixed size would let slow tools, summaries and waiting
turns hold up every other conversation.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 - Its exit hook must be registered before ours.
import contextvars
import os
import sys
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
Undo = Callable[[Result], object]
Sending = Callable[[Callable[[Result], None]], Result]
"""Work that sends values through the function that it is given, and returns a last one."""

_IDLE_SECONDS = 30

# In a thread that works for an async task, this future completes when the task is cancelled.
cancellation: contextvars.ContextVar[Future[None] | None] = contextvars.ContextVar(
    "cancellation", default=None
)
_idle: list[SimpleQueue[Callable[[], None]]] = []
_needed_before_exit: set[Future[Any]] = set()


def start(
    work: Callable[[], Result], *, outlive_exit: bool = True, cancelled: Future[None] | None = None
) -> Future[Result]:
    """Run `work` with the caller's context variables. With `outlive_exit`, the process waits for it."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()  # A thread can't be stopped, so nobody may cancel its future.
    context = contextvars.copy_context()
    context.run(cancellation.set, cancelled)

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)
        _needed_before_exit.discard(future)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="tembory", daemon=True).start()
    if outlive_exit:
        _needed_before_exit.add(future)
    inbox.put(run)
    return future


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
            _idle.append(inbox)
        except Empty:
            try:
                _idle.remove(inbox)
                return
            except ValueError:
                continue  # `start` has just picked this thread, and its work is on the way.


def _finish_before_exit() -> None:
    while _needed_before_exit:
        wait(_needed_before_exit.copy())


def _forget_parents_threads() -> None:
    _idle.clear()
    _needed_before_exit.clear()


# At exit Python shuts executors down before `atexit` runs, and async tools and MCP need executors.
if register_early_hook := getattr(threading, "_register_atexit", None):
    register_early_hook(_finish_before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)


# How long a cancelled caller waits for its work to end. That is enough for any step on a healthy database.
GRACE_SECONDS = 2


async def in_thread(
    work: Callable[[], Result], undo: Undo[Result] | None = None, *, detach: bool = False
) -> Result:
    """Run `work` in a thread, always to its end. If the caller is cancelled, `undo` gets the unused result.

    A cancelled caller interrupts the work's waits, and gives it a moment to end. With `detach`, the caller
    leaves at once and the work is not told, which suits users' tools and slow reads.
    """
    cancelled: Future[None] = Future()
    running = start(work, cancelled=None if detach else cancelled)
    try:
        await _when_done(running)
    except BaseException as error:
        ending = _cancel(running, cancelled, undo)
        if isinstance(error, asyncio.CancelledError) and not detach:
            await asyncio.wait([_when_done(ending)], timeout=GRACE_SECONDS)
        raise
    return running.result()


def relay(work: Sending[Result], undo: Undo[Result]) -> Generator[Result, None, None]:
    """Yield what the work sends. If the reader leaves early, the work is cancelled as in `in_thread`."""
    sent: SimpleQueue[Any] = SimpleQueue()
    cancelled: Future[None] = Future()
    running = start(partial(work, sent.put), cancelled=cancelled)
    try:
        running.add_done_callback(sent.put)
        while (value := sent.get()) is not running:
            yield value
    except BaseException:
        if not sys.is_finalizing():  # At shutdown the work has ended, and no thread can run.
            wait([_cancel(running, cancelled, undo)], GRACE_SECONDS)
        raise
    yield running.result()


async def arelay(work: Sending[Result], undo: Undo[Result]) -> AsyncGenerator[Result, None]:
    sent: asyncio.Queue[Any] = asyncio.Queue()
    send = _from_any_thread(sent.put_nowait)
    cancelled: Future[None] = Future()
    running = start(partial(work, send), cancelled=cancelled)
    try:
        running.add_done_callback(send)
        while (value := await sent.get()) is not running:
            yield value
    except BaseException:
        if not sys.is_finalizing():
            await asyncio.wait([_when_done(_cancel(running, cancelled, undo))], timeout=GRACE_SECONDS)
        raise
    yield running.result()


def _cancel(running: Future[Result], cancelled: Future[None], undo: Undo[Result] | None) -> Future[Any]:
    """Cancel the work. The returned future completes once the work has ended and been undone."""
    cancelled.set_result(None)
    return start(lambda: undo(running.result())) if undo else running


def _from_any_thread(callback: Callable[[Any], None]) -> Callable[[Any], None]:
    loop = asyncio.get_running_loop()

    def call(value: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(callback, value)

    return call


def _when_done(running: Future[Any]) -> asyncio.Future[None]:
    """Unlike `asyncio.wrap_future`, this passes on no exception, so asyncio never warns of an unread one."""
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def settle(_: object) -> None:
        if not done.cancelled():
            done.set_result(None)

    running.add_done_callback(_from_any_thread(settle))
    return done


def pause(seconds: float | None, until: Future[Any] | None = None) -> None:
    """Sleep, or wait for a future. Raises CancelledError if the task that this thread works for is cancelled."""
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
    """Await from blocking code. This uses a new thread and loop, since the caller's thread may be running a loop."""

    async def outcome() -> Result:
        return await pending

    return start(lambda: asyncio.run(outcome())).result()
