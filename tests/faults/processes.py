"""The processes of a run, as the supervisor holds them."""

import logging
import multiprocessing
import os
import signal

from tembory_nodes.contract.settings import Settings
from tembory_nodes.gateway.app import create_app, server_for
from tembory_nodes.providers.presets import Preset
from tests.faults.eraser import erase
from tests.faults.plan import POLICIES, SETTINGS
from tests.faults.worker import work

# A process starts in milliseconds, from one that has imported everything and has no threads.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tembory_nodes.client", "tests.faults.processes"])


class _Process:
    def __init__(self, target, *arguments):
        self.process = _context.Process(target=target, args=arguments, daemon=True)
        self.process.start()

    def pause(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def resume(self):
        if self.process.is_alive():
            os.kill(self.process.pid, signal.SIGCONT)

    def end(self):
        self.process.kill()
        self.process.join()


class Worker(_Process):
    def __init__(self, setup):
        self.pipe, theirs = _context.Pipe()
        super().__init__(work, setup, theirs)
        theirs.close()
        self.message = self.mishap = None

    def end(self):
        super().end()
        self.pipe.close()


class Eraser(_Process):
    def __init__(self, setup, database_url):
        self.pipe, theirs = _context.Pipe()
        super().__init__(erase, setup, database_url, theirs)
        theirs.close()


class Gateway(_Process):
    """All gateways take connections from one socket, as they would from a load balancer."""

    def __init__(self, setup, listener):
        self.message = None
        super().__init__(_serve, setup, listener)


def _serve(setup, listener):
    logging.disable(logging.ERROR)
    os.environ.update(TEMBORY_PROXY_WAIT_SECONDS="2", TEMBORY_PROXY_TURN_WAIT_SECONDS="1.5")
    unlimited = {"max_requests_per_minute": 10**9}
    settings = Settings.load(url=setup.database_url, policies=POLICIES, **SETTINGS, **unlimited)
    model = Preset.parse({"provider": "openai-compatible", "base_url": setup.model_url, "max_retries": 0})
    server_for(create_app(settings, model)).run([listener])
