"""One input item of an agent: what its expressions see, and what the host has given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, Self

from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.engines.n8n.parts import AGENT_TOOL, AgentParts, parts_of_all, plugin_for
from tembory_nodes.n8n.expressions import Scope, Upstream, resolve
from tembory_nodes.n8n.kinds import infer_kind
from tembory_nodes.n8n.offers import name_of
from tembory_nodes.n8n.scope import defined
from tembory_nodes.n8n.workflow import Workflow, WorkflowNode
from tembory_nodes.nodes.runtime.run import as_items
from tembory_nodes.plugins.node import Item, Step
from tembory_nodes.plugins.subnode import SubNode
from tembory_nodes.plugins.tools import Tool

_CONTAINED = (AGENT_TOOL, "toolCalculator", "toolCode", "toolThink")
# These node types pass their items on unchanged.
_PASS_THROUGH = frozenset({"filter", "if", "limit", "noOp", "removeDuplicates", "sort", "switch"})


@dataclass(frozen=True)
class AgentSetup:
    """The arguments of `n8n_agent`."""

    workflow: Workflow
    agent: WorkflowNode
    bound: Mapping[str, Tool | Callable[..., Any]]
    guard: bool
    allowed_hosts: Collection[str] | None
    timezone: str

    @cached_property
    def every_agent(self) -> list[AgentParts]:
        """The agent, and then its sub-agents."""
        return parts_of_all(self.workflow, self.agent, self.bound)

    @property
    def every_tool(self) -> list[WorkflowNode]:
        return [tool for parts in self.every_agent for tool in parts.tools]

    @property
    def memory(self) -> WorkflowNode | None:
        return self.every_agent[0].memory

    def is_built_in(self, node: WorkflowNode) -> bool:
        """Whether the node runs on our own implementation, because no bound function or plugin replaces it."""
        return node.name not in self.bound and plugin_for(node) is None

    @property
    def reaches_out(self) -> bool:
        """Whether any tool, including those of sub-agents, does more than compute. If none does, no guard is
        needed.
        """
        return any(
            tool.type not in _CONTAINED or not (self.is_built_in(tool) and self.only_reads(tool))
            for tool in self.every_tool
        )

    def only_reads(self, tool: WorkflowNode) -> bool:
        """A sub-agent counts as a read, since its own tools are guarded one by one."""
        is_sub_agent = tool.type == AGENT_TOOL and self.is_built_in(tool)
        return is_sub_agent or infer_kind(self.workflow, tool.name).kind == "read"

    def has_namesake(self, tool: WorkflowNode) -> bool:
        """Whether another tool is offered under the same name, as the tools of two sub-agents can be."""
        return any(each is not tool and name_of(each) == name_of(tool) for each in self.every_tool)

    @property
    def feeders(self) -> set[str]:
        """The nodes whose output is exactly the agent's input, because they lie on the only path to the
        agent.
        """
        names: set[str] = set()
        node = self.agent
        while len(sources := self.workflow.in_use(node.name, "main")) == 1 and sources[0].name not in names:
            names.add((node := sources[0]).name)
            if node.type not in _PASS_THROUGH:
                break
        return names


@dataclass(frozen=True)
class _EarlierNodes(Upstream):
    feeders: Collection[str] = ()
    """The feeders whose output the host has not passed. The agent's input is used in its place."""
    index: int = 0

    def paired(self, node: str, item: Item) -> Item:
        return self.outputs[node][self.index] if node in self.feeders else super().paired(node, item)


@dataclass(frozen=True)
class AgentInput:
    setup: AgentSetup
    step: Step[Any] = field(repr=False)
    scope: Scope = field(repr=False)

    @classmethod
    def of(cls, setup: AgentSetup, step: Step[Any]) -> Self:
        if _EarlierNodes not in step.shared:
            given = {name: as_items(items) for name, items in step._upstream.items()}
            implied: dict[str, Sequence[Item]] = dict.fromkeys(setup.feeders - given.keys(), step._items)
            step.shared[_EarlierNodes] = _EarlierNodes({**implied, **given}, implied.keys())
        workflow = setup.workflow
        scope = Scope(
            step._items,
            step.index,
            replace(step.shared[_EarlierNodes], index=step.index),
            step.execution.variables,
            step.execution.id,
            like_n8n=True,
            timezone=setup.timezone,
            workflow={
                "id": workflow.id,
                "name": workflow.name,
                "active": workflow.fields.get("active") is True,
            },
        )
        return cls(setup, step, scope)

    def for_tools_of(self, agent: WorkflowNode) -> Self:
        return replace(self, scope=replace(self.scope, merges_arguments=agent.version >= 3))

    def called_with(self, arguments: Mapping[str, Any]) -> Self:
        return replace(self, scope=self.scope.called_with(arguments))

    def resolved(self, node: WorkflowNode, **parameters: Any) -> dict[str, Any]:
        """These parameters of the node, evaluated. What is undefined is left out."""
        try:
            found: dict[str, Any] = defined(resolve(parameters, self.scope))
        except InvalidInput as error:
            raise type(error)(f"In '{node.name}': {error}", code=error.code, **error.facts) from None
        return found

    def credentials_of(self, node: WorkflowNode, types: Collection[str] = ()) -> dict[str, Any]:
        """The credentials that the host has passed for the node, by type."""
        named = {kind: kind for kind in types} | node.credentials
        given = self.step.credentials
        return {kind: given[name] for kind, name in named.items() if name in given}

    def sub_node(self, node: WorkflowNode, idempotency_key: str | None = None) -> SubNode:
        parameters = defined(resolve(node.parameters, self.scope))
        credentials, arguments = _Credentials(self.credentials_of(node)), self.scope.from_ai or {}
        return SubNode(
            node.name, node.full_type, node.version, parameters, credentials, arguments, idempotency_key
        )


class _Credentials(dict[str, Any]):
    """Fails only when a missing credential is read, because a bound function may not need its node's
    credentials.
    """

    def __missing__(self, kind: str) -> NoReturn:
        raise ToolFailed(
            f"The host has passed no {kind} credential for this node.", code="missing_credential"
        )
