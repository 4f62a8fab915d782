"""A pool of worker processes for V8, which can't run in the host because it aborts when it runs out of memory."""

import atexit
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

from tembory_nodes.contract.errors import LimitExceeded, TemboryError
from tembory_nodes.n8n.javascript.worker import OUT_OF_MEMORY, OUT_OF_TIME

MAX_MEGABYTES = 512
_MAX_WORKERS = min(os.cpu_count() or 1, 4)
# Python needs these variables to start. `_ENVIRONMENT` fixes the time zone and locale of Date and Intl.
_INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "en_US.UTF-8"}
_ABORTS = {
    -number
    for number in signal.Signals
    if number.name in ("SIGABRT", "SIGKILL", "SIGTRAP", "SIGILL", "SIGSEGV")
}


class _Worker:
    def __init__(self) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            bufsize=0,  # A forked child would flush a buffer into its parent's pipe.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=inherited | _ENVIRONMENT | {"PYTHONPATH": paths},
            start_new_session=True,  # Ctrl-C is for the host to handle.
        )

    def exchange(self, request: bytes) -> bytes | None:
        """The line that it answers, or None if it ended."""
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout  # noqa: PT018
        unsent = memoryview(request)
        with suppress(BrokenPipeError):
            while unsent:
                unsent = unsent[stdin.write(unsent) :]
        chunks = []
        while chunk := stdout.read(1 << 16):
            chunks.append(chunk)
            if chunk.endswith(b"\n"):
                return b"".join(chunks)
        return None

    def close_pipes(self) -> None:
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe:
                pipe.close()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.close_pipes()


class _Pool:
    def __init__(self) -> None:
        self.places = BoundedSemaphore(_MAX_WORKERS)
        self.all: set[_Worker] = set()
        self.idle: list[_Worker] = []

    def take(self) -> _Worker:
        with suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                self.discard(worker)
            return worker
        self.all.add(worker := _Worker())
        return worker

    def discard(self, worker: _Worker) -> None:
        self.all.discard(worker)
        worker.end()


_pool = _Pool()


def ask(request: dict[str, Any], seconds: float) -> bytes:
    """The reply as JSON. Raises LimitExceeded if the worker had to end."""
    body = json.dumps(request).encode()
    # Large data gets extra time and memory, since reading it is not the code's fault.
    seconds += len(body) // 10_000_000
    megabytes = MAX_MEGABYTES + len(body) // 50_000
    header = json.dumps([request["task"] == "code", seconds, megabytes]).encode()
    pool = _pool
    with pool.places:
        worker, is_reusable = pool.take(), False
        try:
            if (reply := worker.exchange(b"%b\n%b\n" % (header, body))) is None:
                raise _failure(worker.process.wait(), seconds, megabytes)
            is_reusable = reply.startswith(b"+")
            return reply[1:]
        finally:
            if is_reusable:
                pool.idle.append(worker)
            else:
                pool.discard(worker)


def exceeded(what: str, limit: str) -> LimitExceeded:
    return LimitExceeded(f"The JavaScript {what}.", limit=f"javascript_{limit}")


def _failure(status: int, seconds: float, megabytes: int) -> TemboryError:
    if status == OUT_OF_TIME:
        return exceeded(
            f"ran for more than {seconds:g} s. Look for an endless loop or a slow pattern", "time"
        )
    if status == OUT_OF_MEMORY or status in _ABORTS:
        return exceeded(f"needs more than {megabytes} MB of memory. Work on less data at once", "allocation")
    return TemboryError(
        f"The process that runs JavaScript ended with status {status}. "
        "Check that `python -c 'import py_mini_racer; py_mini_racer.MiniRacer()'` works.",
        code="javascript_unavailable",
    )


@atexit.register
def _end_idle_workers() -> None:
    """A busy worker ends by itself when its pipe closes."""
    with suppress(IndexError):
        while True:
            _pool.discard(_pool.idle.pop())


def _leave_workers_to_parent() -> None:
    global _pool
    for worker in _pool.all:
        worker.close_pipes()
        worker.process.returncode = 0
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_workers_to_parent)
