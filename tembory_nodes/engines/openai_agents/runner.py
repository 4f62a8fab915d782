"""Finds the SDK's Runner on the stack, because the SDK tells a session neither how a run began nor when it ends."""

import asyncio
import gc
import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_POLL_SECONDS = 0.05


async def runner_coroutine() -> Any:
    """The SDK's outermost coroutine above the caller, or None.

    The SDK has no hook for a run that fails, but this coroutine ends whenever the run does.
    """
    task = asyncio.current_task()

    async def find() -> Any:  # Only while a task is suspended can one see what it awaits.
        chain = _awaited(task and task.get_coro())
        return next((link for link in chain if _is_of_the_sdk(getattr(link, "cr_frame", None))), None)

    return await asyncio.create_task(find())


def _is_of_the_sdk(frame: FrameType | None) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("agents.")


def _awaited(link: Any) -> Iterator[Any]:
    while link is not None:
        yield link
        if inspect.iscoroutine(link) or inspect.isasyncgen(link):
            link = link.cr_await if inspect.iscoroutine(link) else link.ag_await
        else:  # This is one step of an async generator, and only the garbage collector can tell of which.
            link = next(filter(inspect.isasyncgen, gc.get_referents(link)), None)


def when_over(runner: Any, then: Callable[[], object]) -> None:
    """Call `then` once the runner's coroutine has ended. It may be called twice."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None  # The runner was found in it.

    def poll(_: object = None) -> None:
        if runner.cr_frame is not None:
            loop.call_later(_POLL_SECONDS, poll)
        else:
            task.remove_done_callback(poll)
            then()

    task.add_done_callback(poll)  # The event loop may stop with this task, before the next poll.
    poll()


def runner_arguments() -> dict[str, Any]:
    """The arguments with which the Runner above the caller was started, such as the agent and the config."""
    frame = inspect.currentframe()
    while frame and not ("starting_agent" in frame.f_code.co_varnames and _is_of_the_sdk(frame)):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
