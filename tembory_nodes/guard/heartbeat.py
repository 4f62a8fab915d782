"""Keeps a lease alive for as long as its holder is."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tembory_nodes.contract.errors import StoreError, TemboryError

logger = logging.getLogger(__name__)


@contextmanager
def renewing(renew: Callable[[], None], lease_seconds: float) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(lease_seconds / 3):
            try:
                renew()
            except StoreError as error:
                logger.warning("A lease was not renewed: %s", error)
            except TemboryError:
                return  # The lease is lost. The holder learns that from its next step.

    threading.Thread(target=beat, name="tembory-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        done.set()
