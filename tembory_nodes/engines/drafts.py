"""Turns that an agent framework has begun. They are kept in the store, so that a crash loses none of them."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.turns import Turn
from tembory_nodes.plugins.registry import registry

_KIND = "drafts"
_KEPT_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class Drafts:
    """One draft per run. Runs may overlap, so every change is a compare-and-swap."""

    tembory: Tembory
    chat: Conversation

    def all(self) -> dict[str, Turn]:
        """By run, oldest first."""
        record = self.tembory.store.get_record(_KIND, self.chat.id)
        return {run: Turn.parse(turn) for run, turn in record.value.items()} if record else {}

    def save(self, run: str, turn: Turn) -> None:
        redacted = registry().redact(turn).to_json()
        self._change(lambda drafts: drafts | {run: redacted})

    def discard(self, run: str) -> None:
        self._change(lambda drafts: {other: turn for other, turn in drafts.items() if other != run})

    def fail(self, run: str, turn: Turn, error: str) -> None:
        """Store the turn as failed. Any number of processes may do that, and it is stored once."""
        content = hashlib.sha256(json.dumps(turn.to_json()).encode()).hexdigest()[:16]
        failed = turn.model_copy(update={"status": "failed", "metadata": {"error": error}})
        with suppress(Conflict):
            self.chat.write(failed, f"failed:{run}:{content}")
        self.discard(run)

    def fail_all(self) -> None:
        """A new turn begins, so the earlier ones are over."""
        for run, turn in self.all().items():
            self.fail(run, turn, "The run ended without an answer.")

    def _change(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        store, key = self.tembory.store, self.chat.id
        while True:
            record = store.get_record(_KIND, key)
            before, version = (record.value, record.version) if record else ({}, 0)
            if (after := change(before)) == before:
                return
            if after and store.put_record(_KIND, key, after, self._lifetime(), key, version):
                return
            if not after and store.delete_record(_KIND, key, version):
                return

    def _lifetime(self) -> float:
        return min(_KEPT_SECONDS, self.tembory.store.settings().retention_seconds or _KEPT_SECONDS)
