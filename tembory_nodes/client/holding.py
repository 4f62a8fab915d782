"""A turn as a block of code: it waits, holds its conversation, and is stored however the block ends."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.guard.decorator import guarding


@contextmanager
def holding(turn: OpenTurn, wait_seconds: float, read: Callable[[], object] = tuple) -> Iterator[OpenTurn]:
    turn.open(wait_seconds)
    try:
        if not turn.duplicate:
            read()
    except BaseException:
        turn.leave()
        raise
    try:
        with guarding(None if turn.duplicate else turn.guard):
            yield turn
    except BaseException as error:
        turn.close(error)
        raise
    turn.close()


@asynccontextmanager
async def aholding(
    turn: OpenTurn, wait_seconds: float, read: Callable[[], object]
) -> AsyncIterator[OpenTurn]:
    await turn.aopen(wait_seconds)
    try:
        if not turn.duplicate:
            await in_thread(read, detach=True)
    except BaseException:
        await in_thread(turn.leave)
        raise
    try:
        with guarding(None if turn.duplicate else turn.guard):
            yield turn
    except BaseException as error:
        await in_thread(partial(turn.close, error))
        raise
    await in_thread(turn.close)
