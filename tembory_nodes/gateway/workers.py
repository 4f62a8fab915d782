"""Runs the gateway in several processes on one socket, under uvicorn's supervisor."""

import multiprocessing
import signal
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.settings import ConfigFile, Settings, pinned_config
from tembory_nodes.gateway.app import config_for, create_app, ease_garbage_collection
from tembory_nodes.gateway.rate import RateLimit
from tembory_nodes.providers.presets import Preset
from tembory_nodes.telemetry import export

# The supervisor replaces a worker that is silent for this long. On a busy machine, its imports alone take seconds.
_SILENT_SECONDS = 30

_until_exit = ExitStack()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # If the supervisor kept the socket open, new clients would wait in its backlog for no worker.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def run_workers(
    count: int,
    listener: socket.socket,
    settings: Settings,
    presets: Mapping[str, Preset],
    config_file: ConfigFile,
) -> None:
    """Returns once a signal has stopped all workers. One that dies before then is replaced."""
    rate = RateLimit(settings.max_requests_per_minute, shared=True)
    config = config_for(
        partial(_start_worker, settings, presets, config_file, rate),
        factory=True,
        workers=count,
        timeout_worker_healthcheck=_SILENT_SECONDS,
    )
    supervisor = _Supervisor(config, [listener])
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise TemboryError("A worker could not start, so the gateway has stopped. Its log says why.")


def _start_worker(
    settings: Settings, presets: Mapping[str, Preset], config_file: ConfigFile, rate: RateLimit
) -> ASGIApp:
    _until_exit.enter_context(pinned_config(config_file))
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    export.start_in_worker()
    app = create_app(settings, presets, rate)
    ease_garbage_collection()

    async def flushing_at_the_end(scope: Scope, receive: Receive, send: Send) -> None:
        """A worker ends by its signal, which runs no exit hooks."""

        async def sending(message: Message) -> None:
            if message["type"] == "lifespan.shutdown.complete":
                export.flush()
            await send(message)

        await app(scope, receive, sending if scope["type"] == "lifespan" else send)

    return flushing_at_the_end


def _stop_with_supervisor() -> None:
    """A supervisor that is killed can't stop its workers, and they would keep the port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)
