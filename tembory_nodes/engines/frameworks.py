"""What the adapters for agent frameworks share."""

from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Any

from packaging.requirements import Requirement

from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.memory_tools import memory_tools
from tembory_nodes.contract.actions import declared_policy
from tembory_nodes.contract.errors import Conflict, TemboryError
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.guard.decorator import current_guard
from tembory_nodes.guard.guard import Guard
from tembory_nodes.guard.outcome import Outcome

WAIT_SECONDS = 300


class NotAnswered(Conflict):
    """Ends a run before its model is called. The code is `paused`, `merged` or `waiting`, and the message is kept."""


def stop_unless_answering(turn: OpenTurn) -> None:
    """Raise NotAnswered for a paused or merged turn, in a framework whose runs can't end without an answer."""
    if turn.paused or turn.merged:
        why = (
            "A person has this conversation" if turn.paused else "The run of a later message answers this one"
        )
        raise NotAnswered(
            f"{why}. The message is kept: send no reply.", code="paused" if turn.paused else "merged"
        )


def import_history(chat: Conversation, key: str, turns: Iterable[Turn]) -> None:
    """Store the turns that a conversation had before it used the adapter, unless it has stored turns already."""
    if next(chat.turns(), None) is None:
        for number, turn in enumerate(turns):
            chat.write(turn, f"{key}:history:{number}")


def enclosing_guard(chat: Conversation) -> Guard | None:
    """The guard of this conversation's open turn, if the caller runs inside that turn, as a tool does.

    Such a caller must not open a turn of its own, because it would wait for the lease for ever.
    """
    guard = current_guard.get()
    return guard if guard and guard._conversation == chat.id else None


def guard_for(chat: Conversation, turn: OpenTurn | None) -> Guard:
    return turn.any_guard if turn else enclosing_guard(chat) or chat.guard


def notice_text(outcome: Outcome) -> str:
    return compact(sendable(outcome.notice))


def is_exempt(guard: Guard, name: str, function: Any) -> bool:
    """Whether the tool bypasses the guard. Tembory's own memory tools do, unless a policy names them."""
    is_memory_tool = getattr(function, "__module__", None) == memory_tools.__module__
    return is_memory_tool and not declared_policy(guard._settings.policies, name)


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
