"""Model calls on their way to the store, where each counts once under its id."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.usage import Usage
from tembory_nodes.store import Store
from tembory_nodes.store.types import Underway

logger = logging.getLogger(__name__)


@dataclass
class TokenCounter:
    """A turn's write or draft takes its calls along. Only what is left then costs a call of the store."""

    store: Store
    conversation: str
    user: str | None
    is_summary: bool = False
    has_ended: bool = False
    """Nothing will take a call along any more, so it is stored at once."""
    _calls: dict[str | None, Usage] = field(default_factory=dict)
    _stored: set[str | None] = field(default_factory=set)
    _began: float = field(default_factory=time.monotonic)

    @property
    def calls(self) -> list[Usage]:
        return list(self._calls.values())

    def add(self, *calls: Usage) -> None:
        self._calls |= {call.id: call for call in map(Usage.with_id, calls)}
        if self.has_ended and calls:
            self.flush()

    def note_stored(self, calls: Iterable[Usage]) -> None:
        self._stored |= {call.id for call in calls}

    def end(self, around: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.has_ended = True
        self.flush(around)

    def flush(self, around: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        """It never raises: a count is not worth an answer, and must not hide the error that ended its turn."""
        if not (calls := [call for call in self.calls if call.id not in self._stored]):
            return
        underway = Underway(age_seconds=time.monotonic() - self._began)
        try:
            with around():
                self.store.count_tokens(self.conversation, calls, self.user, underway, self.is_summary)
        except TemboryError as error:
            if error.code != "erased":
                logger.warning("The tokens of %d model calls were not counted: %s", len(calls), error)
        else:
            self.note_stored(calls)
