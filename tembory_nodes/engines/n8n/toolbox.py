"""An agent's tool nodes as tools of the chat loop."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import BaseModel

from tembory_nodes.background.bridge import run_to_end
from tembory_nodes.chat.json_schemas import violations
from tembory_nodes.chat.tools.catalogue import as_tool
from tembory_nodes.chat.tools.tool_list import ReadyTool
from tembory_nodes.contract.actions import Claim, ToolPolicy
from tembory_nodes.contract.arguments import by_schema
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import secrets_in
from tembory_nodes.engines.n8n.bound import Binding
from tembory_nodes.engines.n8n.item import AgentInput, AgentSetup
from tembory_nodes.engines.n8n.item_data import data_read_by
from tembory_nodes.engines.n8n.parsers import fitted
from tembory_nodes.engines.n8n.parts import AGENT_TOOL, MCP_CLIENT, plugin_for
from tembory_nodes.engines.n8n.tools.base import NodeCall
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tembory_nodes.n8n.offers import offer_of
from tembory_nodes.n8n.workflow import WorkflowNode
from tembory_nodes.nodes.base import text_from
from tembory_nodes.plugins.node import digest
from tembory_nodes.plugins.subnode import SubNode
from tembory_nodes.plugins.tools import Tool

READ = ToolPolicy(kind="read")
_Invoke = Callable[[Mapping[str, Any], Claim], Any]


@dataclass
class NodeTool:
    name: str
    description: str
    parameters: dict[str, Any]
    policy: ToolPolicy | None
    call: _Invoke = field(repr=False)
    is_checked: bool
    """Whether arguments are validated. Agent 3 runs most nodes with whatever the model has sent."""
    for_item: str | None
    function: Any = None
    """The bound function, if any. The guard looks at it because it may be `@guarded`."""
    settings_model: None = None

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        checked: dict[str, Any] = fitted(dict(arguments), self.parameters)
        if self.is_checked and (problems := violations(checked, self.parameters)):
            raise InvalidInput(f"Invalid arguments for {self.name}: {'; '.join(problems)}.")
        return checked

    def received(self, checked: Mapping[str, Any], sent: Mapping[str, Any]) -> Any:
        return by_schema(dict(checked), self.parameters) | ({"$item": self.for_item} if self.for_item else {})

    def run(
        self, checked: Mapping[str, Any], settings: BaseModel | None, claim: Claim, execution: Execution
    ) -> Any:
        return self.call(checked, claim)


def policy_of(setup: AgentSetup, node: WorkflowNode) -> ToolPolicy | None:
    """The policy that the tool itself declares. The host's policy for the tool's name overrides it."""
    if own := getattr(setup.bound.get(node.name), "policy", None):
        return ToolPolicy.parse(own)
    return READ if setup.only_reads(node) else None


@dataclass(frozen=True)
class Toolbox:
    given: AgentInput
    version: float
    """The version of the agent's node."""
    conversation: Sequence[str]
    """The conversation's ids. They are the same for every call, so they are left out of a call's fingerprint.
    """
    delegate: Callable[[WorkflowNode, Mapping[str, Any], Claim], Any]
    """Runs a sub-agent."""

    def ready(self, node: WorkflowNode) -> ReadyTool:
        setup, offer = self.given.setup, offer_of(node)
        if node.type == MCP_CLIENT and (given := setup.bound.get(node.name)):
            # Only the MCP server could list the node's tools, so the bound function describes itself.
            own = as_tool(given)
            return ReadyTool(
                Tool(own.function, name=offer.name, description=own.description, policy=own.policy)
            )
        binding = Binding(setup.bound[node.name]) if node.name in setup.bound else None
        sees_item = binding is None or binding.node_parameter is not None
        description = (
            self.given.called_with({}).resolved(node, description=offer.description).get("description")
        )
        tool = NodeTool(
            offer.name,
            text_from(description),
            offer.parameters,
            policy_of(setup, node),
            partial(self._run_bound, node, binding) if binding else self._runner_of(node),
            is_checked=self.version < 3 or binding is not None or node.type == "toolCode",
            for_item=self._fingerprint(node, sees_item),
            function=binding and binding.tool.function,
        )
        return ReadyTool(tool, secrets=list(_secrets_of(self._credentials(node))))

    def _fingerprint(self, node: WorkflowNode, sees_item: bool) -> str | None:
        """A digest of what tells two calls apart besides their arguments. The ledger stores it, so it holds
        no data.
        """
        parts = list(data_read_by(node, self.given.scope, self.conversation)) if sees_item else []
        parts += [node.name] if self.given.setup.has_namesake(node) else []
        return digest(*parts)[:16] if parts else None

    def _credentials(self, node: WorkflowNode) -> dict[str, Any]:
        kind = TOOL_TYPES.get(node.type)
        return self.given.credentials_of(node, kind.credentials(node) if kind else ())

    def _runner_of(self, node: WorkflowNode) -> _Invoke:
        if plugin := plugin_for(node):
            return partial(self._run_plugin, node, plugin)
        return partial(self.delegate if node.type == AGENT_TOOL else self._run_built_in, node)

    def _run_built_in(self, node: WorkflowNode, arguments: Mapping[str, Any], claim: Claim) -> Any:
        scope, hosts = self.given.called_with(arguments).scope, self.given.setup.allowed_hosts
        call = NodeCall(node, arguments, scope, self._credentials(node), claim.idempotency_key, hosts)
        return TOOL_TYPES[node.type].run(call)

    def _run_plugin(
        self, node: WorkflowNode, plugin: Callable[..., Any], arguments: Mapping[str, Any], claim: Claim
    ) -> Any:
        result = plugin(self._sub_node(node, arguments, claim))
        return run_to_end(result) if inspect.isawaitable(result) else result

    def _run_bound(
        self, node: WorkflowNode, binding: Binding, arguments: Mapping[str, Any], claim: Claim
    ) -> Any:
        sub_node = partial(self._sub_node, node, arguments, claim)
        return binding.run(arguments, sub_node, claim, self.given.step.execution)

    def _sub_node(self, node: WorkflowNode, arguments: Mapping[str, Any], claim: Claim) -> SubNode:
        try:
            return self.given.called_with(arguments).sub_node(node, claim.idempotency_key)
        except InvalidInput as error:
            raise ToolFailed(str(error)) from None  # Nothing has run yet.


def _secrets_of(credentials: Mapping[str, Any]) -> list[str]:
    """The secrets in the credentials. n8n's header and query credentials keep the secret in the field
    `value`.
    """
    found: list[str] = []
    for credential in credentials.values():
        fields = dict(credential) if isinstance(credential, Mapping) else {"key": credential}
        found += secrets_in(fields | {"valueSecret": fields.get("value")}, by_name=True)
    # Add each without a prefix such as "Bearer".
    return [*found, *(secret.rpartition(" ")[2] for secret in found)]
