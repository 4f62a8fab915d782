"""How a memory node names its conversations, and whose they are."""

from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

FROM_INPUT = "={{ $json.sessionId }}"


def key_template(memory: WorkflowNode) -> str:
    """The session key as its author wrote it: a fixed text or an expression."""
    parameters = memory.parameters
    given = text_at(parameters, "sessionKey") or text_at(parameters, "sessionId")
    from_input = parameters.get("sessionIdType") == "fromInput" or given is None
    return FROM_INPUT if from_input else given or ""


def owner_of(workflow: Workflow, memory: WorkflowNode) -> str | None:
    """The workflow that has this memory to itself. None for a database, which workflows share."""
    return (workflow.id or workflow.name or None) if memory.type == "memoryBufferWindow" else None


def kept_apart(key: str, owner: str) -> str:
    """The conversation's id where the plain key already names another workflow's."""
    return f"{key}@{owner}"
