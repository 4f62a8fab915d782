"""Audits one workflow."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tembory_nodes.audit.findings import RULES, Finding, listed
from tembory_nodes.audit.keys import key_findings
from tembory_nodes.audit.proxy import marked_key, proxy_finding
from tembory_nodes.audit.report import AuditedAgent, AuditedWorkflow
from tembory_nodes.audit.retries import is_retried, retry_findings
from tembory_nodes.contract.secrets import hide_keys
from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.engines.n8n.support import lacks_of
from tembory_nodes.n8n.memories import key_template
from tembory_nodes.n8n.offers import name_of
from tembory_nodes.n8n.shapes import list_at, text_at
from tembory_nodes.n8n.toolsets import OfferedTool, tools_of, with_sub_agents
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode

_NOT_WORTH_REMEMBERING = ("toolThink", "toolCalculator", "dateTimeTool")
_NOTE = "n8n-nodes-base.stickyNote"
_RANKS = {code: rank for rank, code in enumerate(RULES)}


def audit_workflow(path: str, workflow: Workflow) -> AuditedWorkflow:
    agents, findings = [], list(_damage(workflow))
    for agent in workflow.agents:
        tools, lacks = tools_of(workflow, agent), lacks_of(workflow, agent)
        agents.append(AuditedAgent(agent.name, list(dict.fromkeys(lack.node for lack in lacks)), tools))
        for each in with_sub_agents(workflow, agent):
            findings += _of_agent(workflow, each, agent)
        for tool in tools:
            findings += _of_tool(workflow, tool)
        findings += map(_of_lack, lacks)
    # Agents may share a memory, a model or a tool.
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: _RANKS[finding.code])
    return AuditedWorkflow(path, workflow.id, workflow.name, agents, ordered)


def _of_lack(lack: Lack) -> Finding:
    code = "needs_function" if lack.can_bind else "cannot_run"
    return Finding(code, lack.node, hide_keys(lack.problem, in_any_query=True))


def _damage(workflow: Workflow) -> Iterator[Finding]:
    entries = (each for each in list_at(workflow.fields, "nodes") if text_at(each, "type") != _NOTE)
    for name, count in Counter(text_at(entry, "name") or "" for entry in entries).items():
        if not name:
            yield Finding("damaged", "", "It has a node without a name.")
        elif count > 1:
            yield Finding("damaged", name, f"{count:,} nodes have this name, and only the last was read.")
    if missing := workflow.connected - workflow.nodes.keys():
        problem = f"Connections name {listed(sorted(missing))}, which the export does not hold."
        yield Finding("damaged", min(missing), problem)
    if workflow.is_stripped:
        yield Finding(
            "damaged", workflow.agents[0].name, "No node has any parameters, so little can be told."
        )
    if workflow.agents and len(workflow.nodes) > 1 and not workflow.connected:
        yield Finding("damaged", workflow.agents[0].name, "The export has no connections.")


def _of_agent(workflow: Workflow, agent: WorkflowNode, top: WorkflowNode) -> Iterator[Finding]:
    """A sub-agent's expressions read the input of `top`, the agent in the main flow."""
    memories, marked = workflow.in_use(agent.name, "ai_memory"), marked_key(agent)
    tools = workflow.in_use(agent.name, "ai_tool")
    for memory in memories:
        yield from key_findings(workflow, top, memory.name, key_template(memory))
    yield from _same_names(tools)
    if marked is not None:
        yield from key_findings(workflow, top, agent.name, marked)
        return
    yield from retry_findings(workflow, agent)
    if any(tool.type not in _NOT_WORTH_REMEMBERING for tool in tools):
        kept = "only the last round of a turn's calls" if agent.version >= 3 else "no calls and no results"
        version = "3" if agent.version >= 3 else "1 or 2"
        for memory in (each for each in memories if each.type.startswith("memory")):
            yield Finding("forgets_tools", memory.name, f"With Agent {version}, it keeps {kept}.")
    for model in _models(workflow, agent):
        yield proxy_finding(agent, model)


def _models(workflow: Workflow, agent: WorkflowNode) -> Iterator[WorkflowNode]:
    for model in workflow.in_use(agent.name, "ai_languageModel"):
        yield from (
            workflow.in_use(model.name, "ai_languageModel") if model.type == "modelSelector" else [model]
        )


def _same_names(tools: list[WorkflowNode]) -> Iterator[Finding]:
    nodes = defaultdict(list)
    for tool in (tool for tool in tools if tool.type != "mcpClientTool"):
        nodes[name_of(tool)].append(tool.name)
    for name, (first, *others) in nodes.items():
        if others:
            yield Finding("same_name", first, f"The model knows it as '{name}', like {listed(others)}.")


def _of_tool(workflow: Workflow, tool: OfferedTool) -> Iterator[Finding]:
    node, kind = workflow.nodes[tool.node], tool.kind
    # A sub-agent acts through its tools, which have findings of their own.
    if kind.kind == "read" or node.type == "agentTool":
        return
    if tool.is_toolset:
        yield Finding("unnamed_tools", tool.node, "Only the server knows their names.")
    elif kind.in_doubt:
        yield Finding("may_act", tool.node, f"It may act ({kind.because}).")
    elif marked_key(workflow.nodes[tool.caller]) is None:
        yield Finding("acts", tool.node, f"It acts ({kind.because}).")
    if is_retried(node) and not kind.in_doubt:
        yield Finding("tool_retry", tool.node, "It acts, and has Retry On Fail.")
    if tool.free_text and not kind.in_doubt:
        yield Finding("free_text", tool.node, f"The model words {listed(tool.free_text)}.")
