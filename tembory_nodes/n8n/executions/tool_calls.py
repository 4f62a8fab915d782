"""A paired request and tool run, as the call that the model made."""

from typing import Any

from tembory_nodes.n8n.executions.invocations import Invocation
from tembory_nodes.n8n.executions.recording import Run
from tembory_nodes.n8n.executions.rounds import Pair
from tembory_nodes.n8n.executions.workflow import Workflow
from tembory_nodes.n8n.frames.calls import outcome_of_run, tool_name, toolkit_name, without_toolkit_name
from tembory_nodes.n8n.frames.shapes import Object, objects_at, text_at

# Up to these versions, a tool is offered under its `name` parameter.
_NAMED_BY_PARAMETER = {"toolCode": 1.1, "toolWorkflow": 2.1, "toolVectorStore": 1}


def call_fields(pair: Pair, invocation: Invocation, workflow: Workflow) -> Object:
    """A ToolCall's fields, but for its round."""
    request, run, framed = pair.request, pair.run, bool(invocation.frame)
    name = _name(pair, invocation, workflow)
    fields = {"name": name, "id": request.id if request else None}
    if request and pair.exact:
        fields["arguments"] = request.arguments
    elif run:
        fields["arguments"] = without_toolkit_name(name, run.input) if framed else _unwrapped(run, workflow)
    if run:
        return {**fields, **outcome_of_run(run.fields, framed=framed)}
    # The agent refused the call itself, for an unknown tool or bad arguments, and told the model why.
    return {**fields, "error": request.observation} if request and request.observation else fields


def _name(pair: Pair, invocation: Invocation, workflow: Workflow) -> str:
    if pair.run is None or (pair.request and not invocation.frame):
        return pair.request.name if pair.request else ""
    if name := toolkit_name(pair.run.node, pair.run.input):
        return name
    node = workflow.nodes.get(pair.run.node)
    if node and node.version <= _NAMED_BY_PARAMETER.get(node.type, 0) and text_at(node.parameters, "name"):
        return str(node.parameters["name"])
    actions = (
        entry for entry in objects_at(invocation.frame, "actions") if entry.get("nodeName") == pair.run.node
    )
    offered = next((text_at(entry, "action", "metadata", "toolName") for entry in actions), None)
    return offered or tool_name(pair.run.node)


def _unwrapped(run: Run, workflow: Workflow) -> Any:
    """Before Agent 3, the tools of n8n's LangChain package log their input under `query`."""
    node = workflow.nodes.get(run.node)
    if run.input.keys() != {"query"}:
        return run.input
    query = run.input["query"]
    if isinstance(query, dict) and (node is None or node.type.startswith("tool")):
        return query
    return {"input": query} if node and node.type.startswith("tool") else run.input
