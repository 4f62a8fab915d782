"""A reason why a node of an exported agent can't run here."""

from typing import NamedTuple


class Lack(NamedTuple):
    node: str
    """The name of the agent or sub-node."""
    problem: str
    """What is wrong, in whole sentences. It includes the remedy, unless that is to bind a function."""
    needs_function: bool = False
    """Whether binding a Python function to the node is the only remedy."""
    can_bind: bool = False
    """Whether a bound function would do, as it would for any tool that has none yet."""
    extra: str | None = None
    """The extra whose installation would do."""

    @property
    def message(self) -> str:
        return f"{self.problem} Bind a Python function to it." if self.needs_function else self.problem
