"""How a memory node names its conversations, and whose they are."""

from tembory_nodes.contract.values import compact
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode
from tembory_nodes.plugins.node import digest

FROM_INPUT = "={{ $json.sessionId }}"
TEMBORY = "temboryAgentMemoryV2"
# From these versions on, n8n adds the memory node's name to a session id that it takes from the input.
_NAMED_SINCE = {
    "memoryBufferWindow": 1.4,
    "memoryMongoDbChat": 1.1,
    "memoryMotorhead": 1.4,
    "memoryPostgresChat": 1.4,
    "memoryRedisChat": 1.6,
    "memoryXata": 1.5,
    "memoryZep": 1.4,
}
MEMORY_TYPES = frozenset({*_NAMED_SINCE, TEMBORY})


def key_template(memory: WorkflowNode) -> str:
    """The session key as its author wrote it: a fixed text or an expression."""
    chosen = memory.parameters.get("sessionIdType")
    if chosen == "fromInput":
        return FROM_INPUT
    for name in ("sessionKey", "sessionId", "conversationId", "threadId"):
        if (given := memory.parameters.get(name)) not in (None, "") and isinstance(given, str | int):
            return str(given)
    if memory.version == 1 and memory.type in ("memoryBufferWindow", "memoryRedisChat"):
        return "chat_history"
    return "" if chosen == "customKey" else FROM_INPUT


def identity_of(workflow: Workflow) -> str:
    """The workflow's id or name. Nodes copied from the editor have neither, so their agent identifies them."""
    if named := workflow.id or workflow.name:
        return named
    agent = next(iter(workflow.agents), WorkflowNode({}))
    return text_at(agent.fields, "id") or digest(*sorted(workflow.nodes), compact(agent.parameters))[:12]


def owner_of(workflow: Workflow, memory: WorkflowNode) -> str | None:
    """Names the store that n8n keeps this memory in. Two stores share no conversation, whatever their keys.

    Each workflow has a Simple Memory of its own, while a database serves them all.
    """
    if memory.type not in _NAMED_SINCE:
        return None
    if memory.type == "memoryBufferWindow":
        store: str | None = identity_of(workflow)
    else:
        table = text_at(memory.parameters, "tableName") or text_at(memory.parameters, "collectionName")
        store = memory.type if table in (None, "n8n_chat_histories") else table
    is_named = (
        memory.version >= _NAMED_SINCE[memory.type] and memory.parameters.get("sessionIdType") != "customKey"
    )
    return "/".join(filter(None, (store, memory.name if is_named else None))) or None


def kept_apart(key: str, owner: str) -> str:
    """The conversation id for this owner, to be used when another owner already has the plain key."""
    return f"{key}@{owner}"
