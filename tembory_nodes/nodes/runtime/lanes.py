"""Runs several items at once. Those that must keep their order share a lane."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from tembory_nodes.background.bridge import GRACE_SECONDS, pause, start
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.nodes.base import client_for

MAX_CONCURRENCY = 64


def check_concurrency(concurrency: int) -> int:
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InvalidInput(f"The concurrency must be a whole number from 1 to {MAX_CONCURRENCY}.")
    return concurrency


def with_links_followed(conversations: list[str | None], credential: Any) -> list[str | None]:
    """Replace each alias by its conversation's own id, so that linked ids share a lane."""
    own: dict[str | None, str] = {}
    # An error here will come again when the items run, and is reported then.
    with suppress(TemboryError), client_for(credential) as tembory:
        for name in filter(None, dict.fromkeys(conversations)):
            with suppress(InvalidInput):
                if found := tembory.store.conversation(name):
                    own[name] = found.id
    return [own.get(name, name) for name in conversations]


def lanes_of(conversations: list[str | None]) -> Iterable[list[int]]:
    lanes: dict[str | int, list[int]] = {}
    for index, name in enumerate(conversations):
        lanes.setdefault(index if name is None else name, []).append(index)
    return lanes.values()


def run_in_lanes(lanes: Iterable[list[int]], work: Callable[[int], object], concurrency: int) -> None:
    """After a failure, no further item starts. Once the running ones end, the earliest item's error is raised."""
    waiting, failures = deque(lanes), dict[int, BaseException]()

    def serve() -> None:
        with suppress(IndexError):  # No lane is left.
            while not failures:
                for index in waiting.popleft():
                    try:
                        if not failures:
                            work(index)
                    except BaseException as error:
                        failures[index] = error

    cancelled: Future[None] = Future()
    workers = [start(serve, cancelled=cancelled) for _ in range(min(concurrency, len(waiting)))]
    try:
        for worker in workers:
            pause(None, until=worker)
    except BaseException:
        cancelled.set_result(None)
        wait(workers, GRACE_SECONDS)
        raise
    if failures:
        raise failures[min(failures)]
