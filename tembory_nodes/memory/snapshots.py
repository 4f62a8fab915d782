"""Lets repeated reads in one execution share one answer, until something changes."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from tembory_nodes.contract.context import Context
from tembory_nodes.contract.execution import Execution

_MOST_PER_EXECUTION = 256
# Kept per project, not per conversation: aliases and users' facts carry a change across conversations.
_generations: dict[str, object] = {}


@contextmanager
def changing(project: str) -> Iterator[None]:
    """Wrap a change to the store, so that later reads are fresh. Even a change that raised may have committed."""
    try:
        yield
    finally:
        _generations.pop(project, None)


def read_once(
    execution: Execution, project: str, key: Hashable, read: Callable[[], Context[Any]]
) -> Context[Any]:
    generation = _generations.setdefault(project, object())
    snapshots = execution._snapshots
    key = (execution.id, project, key)
    taken_in, context = snapshots.get(key, (None, None))
    if taken_in is not generation:
        if len(snapshots) >= _MOST_PER_EXECUTION:
            snapshots.clear()
        context = read()
        snapshots[key] = (generation, context)
    shared: Context[Any] = context
    return deepcopy(shared)  # Callers append to their payload.
