"""Threads that grow in number with the work, so that nothing ever waits for one.

A shared pool of fixed size would let slow tools, summaries and waiting turns hold up every other conversation.
"""

import concurrent.futures.thread  # noqa: F401 - Its exit hook must be registered before ours.
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_IDLE_SECONDS = 30

# In a thread that works for a task, this is done once the task has been cancelled.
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
                continue  # It has just been picked, and its work is on the way.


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
