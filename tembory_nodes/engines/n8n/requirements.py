"""What the host must pass to a run. It is checked before any model or tool is called."""

import re
from collections.abc import Iterator

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.engines.n8n.item import AgentInput, AgentSetup
from tembory_nodes.engines.n8n.mcp import mcp_credentials, mcp_headers
from tembory_nodes.engines.n8n.models import model_credentials
from tembory_nodes.engines.n8n.parts import MCP_CLIENT, plugin_for
from tembory_nodes.engines.n8n.support import evaluated_in
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.expressions import expressions_in, nodes_read_by
from tembory_nodes.n8n.workflow import WorkflowNode

_BARE_VARIABLE = re.compile(r"\{\{\s*\$vars\.(\w+)\s*\}\}")  # Matches only a variable that has no fallback.


def check_credentials(given: AgentInput) -> None:
    missing: dict[str, str] = {}
    needed = list(_needed_credentials(given.setup))
    for node, kind in needed:
        if (name := node.credentials.get(kind, kind)) not in given.step.credentials:
            missing.setdefault(name, f"{name!r} ({kind}, for '{node.name}')")
    if missing:
        raise InvalidInput(
            f"The host must pass these in `credentials`: {', '.join(missing.values())}.",
            code="missing_credential",
            missing=list(missing),
        )
    for node, kind in needed:
        if node.type == MCP_CLIENT and given.setup.is_built_in(node):
            mcp_headers(node, given)
        elif node.type in TOOL_TYPES and given.setup.is_built_in(node):
            TOOL_TYPES[node.type].check_credentials(node, given.credentials_of(node, [kind]))


def _needed_credentials(setup: AgentSetup) -> Iterator[tuple[WorkflowNode, str]]:
    """Each node that needs a credential, with the credential's type."""
    for parts in setup.every_agent:
        for node in (*parts.every_model, *parts.tools):
            if node.name in setup.bound:
                continue
            if plugin_for(node):
                kinds = list(node.credentials)
            elif node in parts.every_model:
                kinds = model_credentials(node)
            elif node.type == MCP_CLIENT:
                kinds = mcp_credentials(node)
            else:
                kinds = TOOL_TYPES[node.type].credentials(node) if node.type in TOOL_TYPES else []
            yield from ((node, kind) for kind in kinds)


def check_inputs(given: AgentInput) -> None:
    """Raise if expressions read earlier nodes or variables, and the host has passed none at all.

    If it has passed some, the rest count as unset.
    """
    setup, step = given.setup, given.step
    sources = [
        source
        for parts in setup.every_agent
        for _, parameters in evaluated_in(parts, setup.bound)
        for _, source in expressions_in(parameters)
    ]
    read = {name for source in sources if "isExecuted" not in source for name in nodes_read_by(source)}
    if not step._upstream and (missing := sorted((read & setup.workflow.nodes.keys()) - setup.feeders)):
        raise InvalidInput(
            f"The agent's expressions read the output of {', '.join(map(repr, missing))}. "
            "Pass those nodes' items by name in `upstream`, or with --upstream.",
            code="missing_upstream",
            missing=missing,
        )
    variables = sorted({name for source in sources for name in _BARE_VARIABLE.findall(source)})
    if variables and not step.execution.variables:
        raise InvalidInput(
            f"The agent's expressions read $vars.{', $vars.'.join(variables)}. "
            "Pass them as the execution's variables, or with --var.",
            code="missing_variable",
            missing=variables,
        )
