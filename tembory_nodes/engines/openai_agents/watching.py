"""Tells when a run of the Agents SDK is over. The SDK has no hook for one that fails or is cancelled."""

import asyncio
import gc
import inspect
from collections.abc import Callable, Iterator
from typing import Any

_LOOK_SECONDS = 0.05


async def runner_coroutine() -> Any:
    """The SDK's outermost coroutine among those that await our caller. It ends with the run."""
    task = asyncio.current_task()

    async def find() -> Any:  # Only while a task is suspended can one see what it awaits.
        frames = ((each, getattr(each, "cr_frame", None)) for each in _awaited(task and task.get_coro()))
        return next((each for each, frame in frames if frame and _is_of_the_sdk(frame.f_globals)), None)

    return await asyncio.create_task(find())


def _is_of_the_sdk(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("agents.")


def _awaited(link: Any) -> Iterator[Any]:
    while link is not None:
        yield link
        if inspect.iscoroutine(link) or inspect.isasyncgen(link):
            link = link.cr_await if inspect.iscoroutine(link) else link.ag_await
        else:  # A step of an async generator, which has no attribute that names the generator.
            link = next(filter(inspect.isasyncgen, gc.get_referents(link)), None)


def when_over(runner: Any, then: Callable[[], object]) -> None:
    """`then` may be called twice."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None  # The runner was found in it.

    def look(_: object = None) -> None:
        if runner.cr_frame is not None:
            loop.call_later(_LOOK_SECONDS, look)
        else:
            task.remove_done_callback(look)
            then()

    task.add_done_callback(look)  # The loop may stop with this task, before the next look.
    look()
