"""The guarded calls of one turn."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.telemetry.turns import TurnTrace

# This prefix marks the key of a turn that has no message id, so that a retry is recognized by its text.
INFERRED = "same-text:"


@dataclass
class TurnLog:
    key: str
    lease_token: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """How often each distinct call has been made."""
    trace: TurnTrace | None = field(default=None, repr=False)
    began: float = field(default_factory=time.monotonic)
    _hashes: dict[str, str] = field(default_factory=dict, repr=False)
    """The call hash under which each claim token was counted."""
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def next_occurrence(self, call_hash: str, claim_token: str) -> int:
        with self._lock:
            self._hashes[claim_token] = call_hash
            self.counts[call_hash] = count = self.counts.get(call_hash, 0) + 1
            return count - 1

    def add(self, round: int | None, **fields: Any) -> None:
        """A call that names no round gets one of its own."""
        with self._lock:
            round = round if round is not None else self.calls[-1].round + 1 if self.calls else 0
            self.calls.append(ToolCall(round=round, **fields))

    def complete(self, claim_key: str, **outcome: Any) -> None:
        with self._lock:
            for index, call in enumerate(self.calls):
                if call.metadata.get("claim") == claim_key:
                    self.calls[index] = call.model_copy(update={**outcome, "metadata": {}})
                    return

    def remove(self, claim_key: str, claim_token: str | None) -> None:
        """Forget a call that never started, so that asking for it again counts as the same call."""
        with self._lock:
            self.calls[:] = [call for call in self.calls if call.metadata.get("claim") != claim_key]
            if call_hash := self._hashes.pop(claim_token or "", None):
                self.counts[call_hash] -= 1
