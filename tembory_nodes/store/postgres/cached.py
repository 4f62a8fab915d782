"""What a process keeps of a conversation from one read to the next.

Nothing here is trusted on its own. Each read tells `window_json` in sql/ what the process has, and that one query
says whether it is still true and sends the rest. So another process's write, erasure or rewind shows at once.
"""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import uuid4

from tembory_nodes.background.cache import Cache
from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.values import fast_compact
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.index_copy import IndexCopy, Written
from tembory_nodes.store.types import StoredTurn, Summary

# What Python's objects take, as measured with tracemalloc. Text is counted twice, since it may be stored wide.
_BYTES_PER_CHAR, _TURN_BYTES, _ACTION_BYTES, _OWN_BYTES = 2, 2500, 6000, 3000
_USUAL_PASSAGE_BYTES = 900


class CachedConversation:
    def __init__(self, most_copy_bytes: int) -> None:
        self.in_use = threading.Lock()
        self.last_write: Written | None = None
        """Any thread may set this at any time."""
        self.budget_chars = 0
        """That of the last read."""
        self._most_copy_bytes = most_copy_bytes
        self._forget()

    def _forget(self) -> None:
        self.index = IndexCopy()
        self._has_outgrown_copy = False
        self._expected: Written | None = None
        self._lineage = uuid4().hex
        self._stamp: str | None = None
        self._revision = 0
        self._loaded = range(0)
        self._turns: dict[int, tuple[StoredTurn, int]] = {}
        self._summary, self._summary_mark = Summary(), None
        self._done: dict[str, Action] = {}

    @property
    def size_bytes(self) -> int:
        of_window = self._turns_bytes + self._summary.size_bytes + len(self._done) * _ACTION_BYTES
        return _OWN_BYTES + of_window + self.index.size_bytes

    @property
    def _turns_bytes(self) -> int:
        return sum([size for _, size in self._turns.values()])

    def described(self) -> str:
        """The parameter `_cached` of `window_json`."""
        written, self.last_write = self.last_write, None
        if written and 0 < self.index.through == written.revision - 1 and not self._expected:
            self._expected = written
        most_passages = -1 if self._has_outgrown_copy else self._most_copy_bytes // _USUAL_PASSAGE_BYTES
        return fast_compact(
            {
                "stamp": self._stamp,
                "revision": self._revision,
                "turns": f"[{self._loaded.start},{max(self._loaded.start, self._loaded.stop)})",
                "summary": self._summary_mark,
                "done": list(self._done),
                "copied": self.index.through,
                "expected_at": self._expected and self._expected.at,
                "most_passages": min(most_passages, 2**31 - 1),
            }
        )

    def anticipate(self) -> IndexCopy:
        """The copy of the index as it will probably be. The database checks that, with all else that is described."""
        if self._expected:
            # If an interrupt ends this halfway, the next read starts afresh.
            stamp, self._stamp = self._stamp, None
            self.index.anticipate(self._expected)
            self._stamp = stamp
        return self.index

    def update(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Take in the answer of `window_json`. Returns the fields of a `Window` that the two make together."""
        if not answer["is_cache_true"]:
            self._forget()
        self._stamp = None  # If an interrupt ends this halfway, the next read starts afresh.
        self._update_turns(answer["turns"], *answer["loaded"])
        self._update_summary(answer["summary"])
        done = answer["actions"]["done"]
        self._done = {mark: packing.unpack_action(row) if row else self._done[mark] for mark, row in done}
        if answer["copied"] is not None:
            self.index.extend(answer["copied"], answer["copied_through"])
            self._expected = None
        self.budget_chars = answer["budget_chars"]
        self._stamp, self._revision = answer["stamp"], answer["revision"]
        return {
            "turns": [stored for stored, _ in self._turns.values()],
            "turns_bytes": self._turns_bytes,
            "summary": self._summary,
            "lineage": self._lineage,
            "summary_mark": self._summary_mark,
            "done": list(self._done.values()),
        }

    def drop_outsized_copy(self) -> None:
        if self.index.size_bytes > self._most_copy_bytes:
            self.index, self._has_outgrown_copy, self._expected = IndexCopy(), True, None

    def _update_turns(self, rows: list[Any], first: int, last: int) -> None:
        self._loaded = range(first, last + 1)
        for row, chars in rows:
            self._turns[row[0]] = (packing.unpack_turn(row), _TURN_BYTES + chars * _BYTES_PER_CHAR)
        self._turns = {
            number: self._turns[number] for number in sorted(self._turns) if number in self._loaded
        }

    def _update_summary(self, row: dict[str, Any] | None) -> None:
        mark = row.pop("mark") if row else None
        if row is None or mark != self._summary_mark:
            self._summary, self._summary_mark = packing.unpack_summary(row), mark
        elif row["failure"] != self._summary.failure:  # A failure lapses with time, without a new mark.
            self._summary = replace(self._summary, failure=row["failure"])


@contextmanager
def cached_conversation(cache: Cache, key: Hashable) -> Iterator[CachedConversation]:
    """While another thread has the conversation's entry, this one gets an empty one that is not kept."""
    cached: CachedConversation = cache.get(key) or CachedConversation(cache.max_bytes // 4)
    if not cached.in_use.acquire(blocking=False):
        yield CachedConversation(0)
        return
    try:
        yield cached
    finally:
        cached.drop_outsized_copy()
        cache.put(key, cached, cached.size_bytes)
        cached.in_use.release()
