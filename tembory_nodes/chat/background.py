"""Work on a thread of its own, so that the caller can stop waiting for it."""

import concurrent.futures.thread  # noqa: F401 - Its exit hook must be registered before ours.
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def in_background(work: Callable[[], Result], *, outlive_exit: bool = True) -> Future[Result]:
    """With `outlive_exit`, the process finishes the work before it ends."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    _Worker(target=contextvars.copy_context().run, args=(run,), daemon=not outlive_exit).start()
    return future


class _Worker(threading.Thread):
    pass


def _wait_for_workers() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, _Worker) and not thread.daemon:
            thread.join()


# At exit Python shuts executors down before it waits for threads, and async tools and MCP need executors.
if register_early_hook := getattr(threading, "_register_atexit", None):
    register_early_hook(_wait_for_workers)
