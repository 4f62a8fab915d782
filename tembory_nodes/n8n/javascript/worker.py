"""The process in which V8 runs. It is started as a script, and imports nothing of this package.

A request is a line of limits and a line of JSON. The reply is `+`, or `-` if the process should be
replaced, and a line of JSON. Expressions share one context, in which all that they can reach is frozen.
The code of a Code tool gets a new context each time.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from threading import Event, Thread
from typing import Any

OUT_OF_TIME, OUT_OF_MEMORY = 71, 72
_WATCH_SECONDS = 0.01
_BUSY_MACHINE = 15
"""A request may take this many times its limit of processor time by the wall clock."""
_KEPT_BYTES = 250_000_000
_FILES = (
    *("state", "encodings", "hashes", "jmespath", "values"),
    *("strings", "numbers", "arrays", "objects", "dates", "methods"),
    *("variables", "lockdown", "expression", "buffer", "code", "entry"),
)


class _Watchdog(Thread):
    """Ends the process at its limit of time or memory, whatever V8 is doing and even if the host has died."""

    def __init__(self) -> None:
        import psutil

        super().__init__(daemon=True)
        self.process = psutil.Process()
        self.is_armed = Event()
        self.limits = (0.0, 0.0, 0)

    def arm(self, seconds: float, megabytes: int) -> None:
        deadline = time.monotonic() + seconds * _BUSY_MACHINE
        self.limits = (time.process_time() + seconds, deadline, megabytes * 1_000_000)
        self.is_armed.set()

    def memory(self) -> int:
        return self.process.memory_info().rss

    def run(self) -> None:
        while self.is_armed.wait():
            processor, clock = time.process_time(), time.monotonic()
            most_processor, deadline, most_memory = self.limits
            if self.memory() > most_memory:
                os._exit(OUT_OF_MEMORY)
            if processor > most_processor or clock > deadline:
                os._exit(OUT_OF_TIME)
            time.sleep(_WATCH_SECONDS)


def _runtime() -> str:
    """The runtime's source. Its files share one scope, which the user's code can't see."""
    here = Path(__file__).parent
    luxon = (here / "vendor" / "luxon.min.js").read_text("utf-8")
    files = "\n".join((here / "runtime" / f"{name}.js").read_text("utf-8") for name in _FILES)
    names = ", ".join(re.findall(r"^(?:function\*?|const|class) (\w+)", files, re.MULTILINE))
    files += f"\nfunction everyDeclaration() {{ return [{names}]; }}"
    return f'(() => {{ "use strict";\nfunction newLuxon() {{ {luxon}\nreturn luxon; }}\n{files}\nreturn handle; }})()'


def _evaluate(handle: Any, request: str) -> str:
    reply = handle(request)
    # V8 runs what promises have queued between two calls. That must count against this request.
    handle("")
    return str(reply)


def _run_code(runtime: str, request: str) -> str:
    from py_mini_racer import JSEvalException, MiniRacer

    with MiniRacer() as context:
        handle: Any = context.eval(runtime)
        try:
            reply = handle(request)
            while not reply:
                reply = handle("")
        except JSEvalException:
            return '{"error":"The code replaced a part of JavaScript that is needed to run it"}'
        return str(reply)


async def _serve() -> None:
    """Answer requests. This is async because mini-racer then needs no thread of its own, and so is faster."""
    from py_mini_racer import MiniRacer

    runtime = _runtime()
    shared = MiniRacer()
    handle: Any = shared.eval(runtime)
    watchdog = _Watchdog()
    watchdog.start()
    while header := sys.stdin.buffer.readline():
        is_code, seconds, megabytes = json.loads(header)
        request = sys.stdin.buffer.readline().decode()
        watchdog.arm(seconds, megabytes)
        reply = _run_code(runtime, request) if is_code else _evaluate(handle, request)
        watchdog.is_armed.clear()
        sign = b"+" if watchdog.memory() < _KEPT_BYTES else b"-"
        sys.stdout.buffer.write(b"%b%b\n" % (sign, reply.encode()))
        sys.stdout.buffer.flush()
    os._exit(0)


def _main() -> None:
    import asyncio

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    asyncio.run(_serve())


if __name__ == "__main__":
    _main()
