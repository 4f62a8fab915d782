"""What the adapters for agent frameworks share."""

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.client.memory_tools import memory_tools
from tembory_nodes.contract.errors import TemboryError, ToolFailed
from tembory_nodes.guard.decorator import current_guard, guards_itself

Result = TypeVar("Result")


def missing_library(package: str) -> TemboryError:
    return TemboryError(
        f"This adapter needs the {package} package. Run: pip install {package}",
        code="missing_library",
        package=package,
    )


def needs_claim(tembory: Tembory, name: str, function: Any) -> bool:
    """A @guarded function claims its calls by itself, and the memory tools are no actions."""
    is_memory_tool = getattr(function, "__module__", None) == memory_tools.__module__
    return not guards_itself(function) and (name in tembory.settings.policies or not is_memory_tool)


@contextmanager
def guarding(chat: Conversation) -> Iterator[None]:
    """Lets @guarded functions find the conversation."""
    token = current_guard.set(chat.guard)
    try:
        yield
    finally:
        current_guard.reset(token)


class NotRun(ToolFailed):
    """Carries a framework's own exception past the guard, which must count it as a certain failure."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"The tool did not run ({type(error).__name__}).")
        self.error = error


async def in_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    """In the loop's small pool, runs that wait for a conversation would starve the run that holds it."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="tembory-adapter")
    try:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(thread, contextvars.copy_context().run, work, *arguments)
    finally:
        thread.shutdown(wait=False)
