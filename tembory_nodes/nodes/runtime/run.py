"""Runs a node: parameters, items and an execution in, items per outlet out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypedDict, Unpack

from tembory_nodes.background.bridge import in_thread, pause, raise_if_cancelled
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NodeError, TemboryError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.contract.secrets import hide_known_secrets, secrets_in
from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.expressions import Scope, Upstream, pieces
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.items import as_items, as_outputs, leaving
from tembory_nodes.nodes.runtime.tally import Tally
from tembory_nodes.plugins.node import Item, Outlets, Output, Step


class Host(TypedDict, total=False):
    """What an engine tells a node. All of it is optional."""

    credentials: Mapping[str, Any] | None
    execution: Execution | None
    name: str | None
    """The node's name in its workflow."""
    run: int | str
    """Tells the node's runs within one execution apart, as in a loop."""
    upstream: Mapping[str, Sequence[Item]] | None
    """Earlier nodes' items by name, for `$('Node')`."""


def run_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    *,
    credentials: Mapping[str, Any] | None = None,
    execution: Execution | None = None,
    name: str | None = None,
    run: int | str = 0,
    upstream: Mapping[str, Sequence[Item]] | None = None,
) -> Outlets:
    """Run a node, given by name or as an object, on each item in order. Every outlet is in the result.

    Wrong parameters raise InvalidInput before any item runs. What a failed item does is up to `onError`;
    `stop` raises a NodeError with the code of its cause.
    """
    return _prepared(node, parameters, credentials, execution, name, run).over(
        as_items(items), upstream or {}
    )


async def arun_node(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    items: Sequence[Mapping[str, Any]] | None = None,
    **host: Unpack[Host],
) -> Outlets:
    """`run_node` without blocking the event loop. If it is cancelled, it keeps no turn open and no claim."""
    upstream = host.pop("upstream", None) or {}

    def work() -> tuple[NodeRun, Outlets]:
        run = _prepared(node, parameters, **host)  # type: ignore[misc]
        return run, run.over(as_items(items), upstream)

    return (await in_thread(work, undo=lambda unwanted: unwanted[0].give_back()))[1]


def _prepared(
    node: NodeLike,
    parameters: Mapping[str, Any] | None,
    credentials: Mapping[str, Any] | None = None,
    execution: Execution | None = None,
    name: str | None = None,
    run: int | str = 0,
) -> "NodeRun":
    configured = ConfiguredNode(node, parameters, name)
    if not isinstance(credentials, Mapping | None):
        raise InvalidInput("`credentials` must map each credential's name to its value.")
    execution = Execution() if execution is None else Execution.parse(execution)
    return NodeRun(configured, credentials or {}, execution, run)


@dataclass(frozen=True)
class NodeRun:
    """One run of one node. Engines that check a node ahead of time start here."""

    configured: ConfiguredNode
    credentials: Mapping[str, Any]
    execution: Execution
    run: int | str = 0
    tally: Tally = field(default_factory=Tally)
    shared: dict[Any, Any] = field(default_factory=dict)
    retry_follows: bool = False
    """If an item fails, the engine runs this node again."""
    undo: list[Callable[[], object]] = field(default_factory=list)

    def over(self, items: Sequence[Item], upstream: Mapping[str, Sequence[Item]]) -> Outlets:
        scope = Scope(items, 0, Upstream(upstream), self.execution.variables, self.execution.id)
        outlets: Outlets = {outlet: [] for outlet in self.configured.outlets}
        try:
            for index, item in enumerate(scope.items):
                raise_if_cancelled()
                for output in self._with_retries(replace(scope, index=index)):
                    routed = self._route_failure(output, output.error, index) if output.error else output
                    outlets[routed.outlet].append(leaving(routed, item, index))
        except BaseException:
            self.give_back()
            raise
        return outlets

    def give_back(self) -> None:
        """Free the turns and claims of items that no later step will get."""
        while self.undo:
            self.undo.pop()()

    def _with_retries(self, scope: Scope) -> list[Output]:
        retry = self.configured.retry
        for _ in range(retry.tries - 1):
            outputs = self._attempt(scope, is_last=False)
            if not any(_may_pass(output.error) for output in outputs if output.error):
                return outputs
            pause(retry.wait / 1000)
        return self._attempt(scope, is_last=True)

    def _attempt(self, scope: Scope, *, is_last: bool) -> list[Output]:
        configured, item = self.configured, scope.items[scope.index]
        try:
            step = Step(
                configured.parameters_for(scope),
                dict(item["json"]),
                binary=item.get("binary") or {},
                index=scope.index,
                execution=self.execution,
                name=configured.name,
                run=self.run,
                shared=self.shared,
                credentials=self.credentials,
                _undo=self.undo,
                _ordinal=partial(self.tally.ordinal, scope.index),
                _is_retried=lambda error: self.retry_follows or (not is_last and _may_pass(error)),
                pieces=lambda parameter: pieces(at_path(configured.parameters, parameter), scope),
            )
            return as_outputs(configured.node.run(step), configured.outlets)
        except TemboryError as error:
            return [Output(dict(item["json"]), error=error)]
        except Exception as error:
            return [Output(dict(item["json"]), error=self._translated(error))]

    def _translated(self, error: Exception) -> NodeError:
        """A plugin's own exception. It may quote a credential, as HTTP clients do with URLs."""
        credentials = [
            each if isinstance(each, Mapping) else {"key": each} for each in self.credentials.values()
        ]
        said = f"{type(error).__name__}: {error}"
        translated = NodeError(hide_known_secrets(said, secrets_in(credentials, by_name=True), "***"))
        translated.__cause__ = error if str(translated) == said else None
        return translated

    def _route_failure(self, output: Output, error: TemboryError, index: int) -> Output:
        configured = self.configured
        if configured.on_error == "stop":
            facts = {**error.facts, "node": configured.name, "item": index}
            message = f"Node '{configured.name}' failed on item {index}: {error}"
            raise NodeError(message, code=error.code, **facts) from error
        outlet = "error" if configured.on_error == "errorOutlet" else configured.outlets[0]
        described = {**error.to_json(), "node": configured.name}
        return Output({**output.json, "error": described}, outlet, binary=output.binary)


def _may_pass(error: BaseException) -> bool:
    return not isinstance(error, InvalidInput | AccessDenied)
