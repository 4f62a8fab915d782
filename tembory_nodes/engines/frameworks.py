"""What the adapters for agent frameworks share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Any

from packaging.requirements import Requirement

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.memory_tools import memory_tools
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.guard.decorator import current_guard, guarding, guards_itself
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome

WAIT_SECONDS = 300


def enclosing_guard(chat: Conversation) -> Guard | None:
    """The guard of this conversation's turn, if we are inside of it. Waiting for that turn would never end."""
    guard = current_guard.get()
    return guard if guard and guard._conversation == chat.id else None


def guard_for(chat: Conversation, turn: OpenTurn | None) -> Guard:
    return turn.any_guard if turn else enclosing_guard(chat) or chat.guard


def notice_text(outcome: Outcome) -> str:
    return compact(sendable(outcome.notice))


@dataclass(frozen=True)
class ToolUse:
    """A model's call of a framework's tool, on its way through the guard."""

    guard: Guard
    name: str
    arguments: Any
    call_id: str | None
    function: Any
    """The user's own function behind the tool, if there is one."""
    not_started: tuple[type[Exception], ...]

    def run(self, invoke: Callable[..., Any]) -> Outcome:
        """`invoke` is given the claim, if there is one."""
        with guarding(self.guard):
            if self._needs_claim:
                return self.guard.run(self.name, self.arguments, invoke, **self._options)
            return Outcome("ran", _result=invoke(None))

    async def arun(self, invoke: Callable[..., Any]) -> Outcome:
        """A function that blocks gets a thread of ours, so its result is recorded even if the run is cancelled."""
        with guarding(self.guard):
            if self._needs_claim:
                return await self.guard.arun(self.name, self.arguments, invoke, **self._options)
            blocks = not inspect.iscoroutinefunction(invoke)
            result = await (in_thread(lambda: invoke(None), detach=True) if blocks else invoke(None))
            return Outcome("ran", _result=result)

    @property
    def _needs_claim(self) -> bool:
        """A @guarded function claims its calls by itself, and the memory tools are no actions."""
        is_memory_tool = getattr(self.function, "__module__", None) == memory_tools.__module__
        is_declared = self.name in self.guard._settings.policies
        return not guards_itself(self.function) and (is_declared or not is_memory_tool)

    @property
    def _options(self) -> dict[str, Any]:
        return {"call_id": self.call_id, "undeclared": True, "not_started": self.not_started}


def require_library(package: str) -> None:
    """Raise unless the package is installed, in the range that our extras declare for it."""
    try:
        installed = version(package)
    except PackageNotFoundError:
        raise TemboryError(
            f"This adapter needs the {package} package. Run: pip install {package}",
            code="missing_library",
            package=package,
        ) from None
    for wanted in map(Requirement, requires("tembory-nodes") or ()):
        if wanted.name == package and not wanted.specifier.contains(installed, prereleases=True):
            supported = ",".join(sorted(map(str, wanted.specifier), reverse=True))
            raise TemboryError(
                f"This adapter works with {package}{supported}, and {installed} is installed. "
                f"Upgrade tembory-nodes, or run: pip install '{package}{supported}'",
                code="unsupported_library",
                package=package,
                installed=installed,
                supported=supported,
            )
