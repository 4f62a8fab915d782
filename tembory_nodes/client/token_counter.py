"""Collects the token usage of model calls until it is stored. Each call counts once, under its id."""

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
    """Most calls are stored with a turn's write or draft. `flush` stores the rest, in an extra round trip."""

    store: Store
    conversation: str
    user: str | None
    is_summary: bool = False
    has_ended: bool = False
    """Whether the turn is over. No write will follow then, so a new call is stored at once."""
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
        """Store the remaining calls. A failure is only logged, so that it costs no answer and hides no other error."""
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
