"""What is said about a tool: its kind, and why."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ToolKind:
    kind: Literal["read", "action"]
    because: str
    """The reason. It never quotes an address, a query or code, which may hold a secret."""
    in_doubt: bool = False
    """Whether the tool counts as an action only because nothing shows that it reads."""


def reads(because: str) -> ToolKind:
    return ToolKind("read", because)


def acts(because: str) -> ToolKind:
    return ToolKind("action", because)


def may_act(because: str) -> ToolKind:
    return ToolKind("action", because, in_doubt=True)
