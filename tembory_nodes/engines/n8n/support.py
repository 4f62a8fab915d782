"""What keeps an exported agent from running here."""

from collections.abc import Collection
from typing import NamedTuple

from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode


class Lack(NamedTuple):
    node: str
    """The agent or sub-node that can't run."""
    message: str
    """The cause and the remedy, in whole sentences."""
    can_bind: bool = False
    """A Python function would do in its place."""


def lacks_of(workflow: Workflow, agent: WorkflowNode, bound: Collection[str] = ()) -> list[Lack]:
    """Credentials are left to the run. Nothing is evaluated, and nothing is raised."""
    return [
        Lack(tool.name, f"'{tool.name}' is a {tool.type}, which does not run here.", can_bind=True)
        for tool in workflow.in_use(agent.name, "ai_tool")
        if tool.type not in TOOL_TYPES and tool.name not in bound
    ]
