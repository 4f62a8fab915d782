"""Parses a file in a process of its own, which is ended if it takes too much memory or time.

No check in advance can foresee what a parser will make of a file. PDFium is also not safe for threads.
"""

import faulthandler
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from threading import BoundedSemaphore

from tembory_nodes.chat.documents.formats import read_file
from tembory_nodes.chat.documents.reading import Limits, Reading, damaged, too_large
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, TemboryError

_ERRORS = {error.__name__: error for error in (TemboryError, InvalidInput, LimitExceeded)}
_WATCH_SECONDS = 0.01
# More processes would be no faster, and each may use up its whole memory limit.
_PROCESSES = BoundedSemaphore(os.cpu_count() or 1)
# Native code ends in one of these ways when it is denied memory.
_OUT_OF_MEMORY = {-number for number in signal.Signals if number.name in ("SIGABRT", "SIGKILL", "SIGTRAP")}


def read_in_process(data: bytes, reading: Reading) -> tuple[str, tuple[str, ...]]:
    """The file's text, and the sentences about what was not read."""
    limits = reading.limits
    request = json.dumps([reading.name, limits.max_bytes, limits.scale, reading.skip_scanned_pages]).encode()
    # -P keeps a file in the working folder from posing as a module. OPENBLAS_NUM_THREADS keeps NumPy from
    # starting a thread for each core.
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with (
        _PROCESSES,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as process,
        ThreadPoolExecutor(1) as thread,
    ):
        exchange = thread.submit(process.communicate, request + b"\n" + data)
        try:
            while wait([exchange], _WATCH_SECONDS).not_done:
                _check(process.pid, reading, len(data))
        finally:
            process.kill()
    output, complaints = exchange.result()
    if process.returncode:
        raise _failure(process.returncode, complaints, reading)
    header, _, text = output.partition(b"\n")
    reply = json.loads(header)
    if error := reply.get("error"):
        raise _ERRORS[reply["kind"]](**error)
    return text.decode(), tuple(reply["unread"])


def _check(pid: int, reading: Reading, size: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.memory_info().rss > reading.limits.most("bytes of memory"):
            raise _out_of_memory(reading)
        if sum(process.cpu_times()[:2]) > (seconds := reading.limits.seconds(size)):
            raise too_large(reading.name, f"takes more than {seconds} s of processor time to read")


def _out_of_memory(reading: Reading) -> LimitExceeded:
    megabytes = reading.limits.most("bytes of memory") // 1_000_000
    return too_large(reading.name, f"takes more than {megabytes} MB of memory to read")


def _failure(status: int, complaints: bytes, reading: Reading) -> TemboryError:
    if status in _OUT_OF_MEMORY:
        return _out_of_memory(reading)
    if status == -signal.SIGSEGV:
        return damaged(reading.name)
    cause = complaints.decode(errors="replace").strip().rpartition("\n")[2][:300] or f"status {status}"
    message = (
        f"The process that reads {reading.name} failed ({cause}). Check the installation, and try again."
    )
    return TemboryError(message, code="document_unreadable")


def serve() -> None:
    """The other end of `read_in_process`. Each side sends a line of JSON, and then the content."""
    name, max_bytes, scale, skip_scanned_pages = json.loads(sys.stdin.buffer.readline())
    data = sys.stdin.buffer.read()
    reading = Reading(name, Limits(max_bytes, scale), skip_scanned_pages)
    # Exit eventually even if the parent, which enforces the limits, has been killed.
    faulthandler.dump_traceback_later(10 * reading.limits.seconds(len(data)), exit=True)
    text = ""
    reply: dict[str, object]
    try:
        text = read_file(data, reading)
        reply = {"unread": reading.unread()}
    except (TemboryError, MemoryError) as raised:
        error = raised if isinstance(raised, TemboryError) else _out_of_memory(reading)
        reply = {"kind": type(error).__name__, "error": error.to_json()}
    sys.stdout.buffer.writelines([json.dumps(reply).encode(), b"\n", text.encode(errors="replace")])
