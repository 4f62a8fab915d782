"""The ways in which n8n runs an agent again after it has acted."""

from collections.abc import Iterator

from tembory_nodes.audit.findings import Finding, listed
from tembory_nodes.n8n.kinds import ToolKind, infer_kind
from tembory_nodes.n8n.toolsets import with_sub_agents
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

_ERROR_OUTPUT = 1
_WAITS_FOR_A_PERSON = "sendAndWait"


def retry_findings(workflow: Workflow, agent: WorkflowNode) -> Iterator[Finding]:
    """The ways in which a retry would repeat the actions of this agent or sub-agent."""
    if not (is_retried(agent) or _goes_on_after_error(agent)):
        return
    actions = _actions(workflow, agent)
    if not actions:
        return
    after_error = _after_error(workflow, agent)
    if is_retried(agent):
        yield _finding(agent, "Retry On Fail starts the agent over", actions)
    elif agent in after_error:
        yield _finding(agent, "After an error, the workflow leads back to the agent", actions)
    elif agent.fields.get("onError") == "continueErrorOutput":
        for other in (node for node in after_error if node.type == "agent" and not node.disabled):
            if shared := {name: kind for name, kind in _actions(workflow, other).items() if name in actions}:
                yield _finding(agent, f"After an error, '{other.name}' starts over", shared)


def is_retried(node: WorkflowNode) -> bool:
    return node.fields.get("retryOnFail") is True


def _goes_on_after_error(node: WorkflowNode) -> bool:
    going_on = ("continueErrorOutput", "continueRegularOutput")
    return node.fields.get("onError") in going_on or node.fields.get("continueOnFail") is True


def _actions(workflow: Workflow, agent: WorkflowNode) -> dict[str, ToolKind]:
    """The kinds of the agent's acting tools, by node name. A sub-agent is replaced by its own tools."""
    tools = (
        tool for each in with_sub_agents(workflow, agent) for tool in workflow.in_use(each.name, "ai_tool")
    )
    kinds = {tool.name: infer_kind(workflow, tool.name) for tool in tools if tool.type != "agentTool"}
    return {name: kind for name, kind in kinds.items() if kind.kind == "action"}


def _finding(agent: WorkflowNode, cause: str, actions: dict[str, ToolKind]) -> Finding:
    certain = [name for name, kind in actions.items() if not kind.in_doubt]
    names = listed(certain or actions)
    code = "retry_repeats" if certain else "retry_may_repeat"
    return Finding(code, agent.name, f"{cause}, so it can again call {names}.")


def _after_error(workflow: Workflow, agent: WorkflowNode) -> list[WorkflowNode]:
    """The nodes that a failed item can reach, up to a loop or a wait for a person, which bring new items."""
    first = workflow.after(agent.name)
    if agent.fields.get("onError") == "continueErrorOutput":
        first = [node for node in first if _ERROR_OUTPUT in workflow.outputs_between(agent.name, node.name)]
    reached: dict[WorkflowNode, None] = {}
    while first:
        node = first.pop()
        brings_new = node.type == "splitInBatches" or node.parameters.get("operation") == _WAITS_FOR_A_PERSON
        if node not in reached and not brings_new:
            reached[node] = None
            first += workflow.after(node.name)
    return list(reached)
