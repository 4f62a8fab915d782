"""Calls that outlast their step. The store holds their state, so any process can collect the answer."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from tembory_nodes.background.bridge import Result, start
from tembory_nodes.client import Tembory
from tembory_nodes.client.sealing import seal, unseal
from tembory_nodes.contract.errors import ModelError, NotFound, TemboryError

logger = logging.getLogger(__name__)

_KIND = "chat_call"
_KEPT_SECONDS = 86_400
_POLL_SECONDS = 0.1
_NAME_CHARS = 32  # A handle starts with the name of its record. The rest is stored nowhere.


@dataclass(frozen=True)
class Handles:
    connect: Callable[[], AbstractContextManager[Tembory]]
    owner: str
    """Only the user who started a call can collect it."""
    conversation: str | None = None

    def keep(self, call: Future[Result], to_json: Callable[[Result], dict[str, Any]]) -> str | None:
        """A handle for the running call, or None if the store can't take one."""
        handle = token_hex(_NAME_CHARS)
        try:
            with self.connect() as tembory:
                self._put(tembory, handle, None)
        except TemboryError as error:
            logger.warning("A slow chat call stays in its step, as its handle can't be stored: %s", error)
            return None
        start(lambda: self._follow(handle, call, to_json))
        return handle

    def collect(self, handle: str, wait_seconds: float) -> dict[str, Any] | None:
        """The call's result, or None if it is still running after the wait."""
        ends = time.monotonic() + wait_seconds
        with self.connect() as tembory:
            while (result := self._look(tembory, handle)) is None and (left := ends - time.monotonic()) > 0:
                time.sleep(min(left, _POLL_SECONDS))
        return result

    def _look(self, tembory: Tembory, handle: str) -> dict[str, Any] | None:
        record = tembory.store.get_record(_KIND, handle[:_NAME_CHARS])
        if record is None or record.value["owner"] != self.owner:
            raise NotFound(
                "This handle is unknown, over a day old, or another user's. "
                "Poll in the project that issued it, or remove it from the item to call the model again.",
                code="unknown_handle",
            )
        result = unseal(record.value["result"], handle)
        if result is None and record.age_seconds > record.value["lease_seconds"]:
            raise ModelError(
                "The process that made this call has died. Send the item again.", code="worker_died"
            )
        return result

    def _follow(self, handle: str, call: Future[Result], to_json: Callable[[Result], dict[str, Any]]) -> None:
        with self.connect() as tembory:
            while not wait([call], tembory.settings.lease_seconds / 3).done:
                with suppress(TemboryError):  # The next sign of life may get through.
                    self._put(tembory, handle, None)
            try:
                self._put(tembory, handle, to_json(call.result()))
            except Exception as error:
                logger.error("The result of a slow chat call was not stored: %s", type(error).__name__)

    def _put(self, tembory: Tembory, handle: str, result: dict[str, Any] | None) -> None:
        sealed = result and seal(result, handle)
        value = {"owner": self.owner, "lease_seconds": tembory.settings.lease_seconds, "result": sealed}
        tembory.store.put_record(
            _KIND, handle[:_NAME_CHARS], value, _KEPT_SECONDS, conversation=self.conversation
        )
