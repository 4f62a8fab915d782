"""The process that erases, which is neither a worker nor a gateway."""

import logging
from contextlib import suppress

from tembory_nodes import Tembory
from tembory_nodes.contract.errors import StoreUnavailable
from tests.support import eventually

ERASING, ERASED = "erasing", "erased"


def erase(setup, database_url, pipe):
    """Says when it begins each erasure, and when that is acknowledged."""
    logging.disable(logging.WARNING)
    tembory = Tembory(database_url, setup.plan.project)
    with suppress(EOFError):
        while True:
            _erase(tembory, pipe.recv(), setup.journal, pipe)


def _erase(tembory, erasure, journal, pipe):
    chat, user = tembory.conversation(erasure.conversation), erasure.user
    # The checker must also see what is about to go.
    archives = _through_outages(lambda: list(tembory.export(user=user)) if user else [chat.export()])
    journal.add(ERASING, erasure=erasure.id, archives=archives, life=erasure.life)
    pipe.send(ERASING)
    _through_outages(lambda: tembory.erase_user(user) if user else chat.erase())
    journal.add(ERASED, erasure=erasure.id)
    pipe.send(ERASED)


def _through_outages(work):
    def attempt():
        with suppress(StoreUnavailable):
            return [work()]

    return eventually(attempt, 90)[0]
