"""Moves items through a workflow's graph."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tembory_nodes.contract.errors import NodeError
from tembory_nodes.contract.execution import Execution
from tembory_nodes.engines.workflows.graph import Vertex, WorkflowGraph, load_workflow
from tembory_nodes.nodes.base import CREDENTIAL, abandon, let_lapse, tickets_in
from tembory_nodes.nodes.chat.node import AiChat
from tembory_nodes.nodes.memory.node import AgentMemory
from tembory_nodes.nodes.runtime.lanes import check_concurrency
from tembory_nodes.nodes.runtime.run import NodeRun, Tally, as_items
from tembory_nodes.plugins.node import Item, Outlets

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0
_CONNECT = " To handle this in the workflow, connect the node's error outlet."

Executor = Callable[[NodeRun, list[Item], dict[str, list[Item]]], Outlets]

logger = logging.getLogger(__name__)


def run_workflow(
    workflow: str | os.PathLike[str] | Mapping[str, Any],
    items: Sequence[Mapping[str, Any]] | None = None,
    *,
    credentials: Mapping[str, Any] | None = None,
    execution: Execution | None = None,
    concurrency: int = 1,
) -> dict[str, Outlets]:
    """Each node's items per outlet. Raises NodeError if an item leaves by an unconnected `error` outlet.

    Where a node's `onError` is set to `errorOutlet`, such an item ends there instead, and the others go on.
    """
    checked = load_workflow(workflow)
    return WorkflowRun(checked, credentials or {}, execution or Execution(), concurrency=concurrency).over(
        items
    )


class _NodeState:
    """One node's part in a run."""

    def __init__(self, vertex: Vertex, credentials: Mapping[str, Any]) -> None:
        self.vertex = vertex
        self.credentials = vertex.credentials(credentials)
        self.outlets: Outlets = {outlet: [] for outlet in vertex.configured.outlets}
        self.inbox: list[Item] = []
        self.held: list[Item] = []
        """Items whose conversation is busy, perhaps with a turn of this very run."""
        self.produced: list[Item] = []
        self.received = 0


class WorkflowRun:
    """Visits the nodes in order, again and again, until no item is left.

    An item that must wait lets the others go first, because it may be waiting for one of them.
    """

    def __init__(
        self,
        workflow: WorkflowGraph,
        credentials: Mapping[str, Any],
        execution: Execution,
        executor: Executor = NodeRun.over,
        *,
        retry_follows: bool = False,
        concurrency: int = 1,
    ) -> None:
        self._retry_follows, self._concurrency = retry_follows, check_concurrency(concurrency)
        self.failures: list[NodeError] = []
        """One for each item that has ended at an error outlet which the author chose and left unconnected."""
        self._workflow, self._execution, self._executor = workflow, execution, executor
        self._nodes = {name: _NodeState(vertex, credentials) for name, vertex in workflow.vertices.items()}
        self._counts: dict[str, Any] = {}
        self._open_turns: dict[str, tuple[dict[str, Any], Any]] = {}

    @property
    def outlets(self) -> dict[str, Outlets]:
        """What has left each node so far, which is of use after a failure too."""
        return {name: node.outlets for name, node in self._nodes.items()}

    def over(self, items: Sequence[Mapping[str, Any]] | None) -> dict[str, Outlets]:
        given = [{**item, "origins": {}} for item in as_items(items)]
        for name in self._workflow.starts:
            self._deliver(name, given)
        try:
            self._sweep_until_done()
        except BaseException as error:
            for ticket, credential in self._open_turns.values():
                abandon(
                    ticket, credential, None if self._retry_follows else str(error) or type(error).__name__
                )
            raise
        return self.outlets

    def _sweep_until_done(self) -> None:
        pause, sweep = _FIRST_POLL_SECONDS, 0
        while self._has_work():
            moved = [self._visit(node, sweep) for node in self._nodes.values() if node.inbox]
            if not any(moved):
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_POLL_SECONDS)
            sweep += 1

    def _has_work(self) -> bool:
        nodes = self._nodes.values()
        if not any(node.inbox for node in nodes):
            # No item is left that could finish the open turns, and held items may be waiting for their
            # leases.
            while self._open_turns:
                let_lapse(*self._open_turns.popitem()[1])
            for node in nodes:
                node.inbox, node.held = node.held, []
        return any(node.inbox for node in nodes)

    def _visit(self, node: _NodeState, sweep: int) -> bool:
        """Run the node on its inbox, and say whether any item got past it."""
        configured = node.vertex.configured
        items, node.inbox = node.inbox, []
        upstream = {name: self._nodes[name].produced for name in configured.referenced_nodes}
        is_dead_end = "error" not in node.vertex.targets
        fails_the_run = configured.on_error != "continue" and is_dead_end and not configured.expects_errors
        run = NodeRun(
            configured,
            node.credentials,
            self._execution,
            tally=Tally(self._counts, str(sweep)),
            retry_follows=self._retry_follows and fails_the_run,
            concurrency=self._concurrency,
        )
        outlets = self._executor(run, items, upstream)
        waiting = _waiting_rooms(node, outlets)
        self._follow_turns(node, items, outlets)
        for outlet, outputs in outlets.items():
            for output in outputs:
                source = items[output["pairedItem"]["item"]]
                if outlet in waiting:
                    waiting[outlet].append({**source, **output})
                else:
                    self._pass_on(node, outlet, output, source)
        if (failed := outlets.get("error")) and is_dead_end:
            if not configured.expects_errors:
                raise failure_of(configured.name, node.outlets["error"][0], _CONNECT)
            self._end_failed(node, node.outlets["error"][-len(failed) :])
        return len(node.inbox) < len(items)

    def _follow_turns(self, node: _NodeState, items: list[Item], outlets: Outlets) -> None:
        leaving = tickets_in(item for outputs in outlets.values() for item in outputs)
        # Our own nodes drop a ticket only when they have stored its turn.
        if isinstance(node.vertex.configured.node, AgentMemory | AiChat):
            for token in tickets_in(items).keys() - leaving.keys():
                self._open_turns.pop(token, None)
        for token, ticket in leaving.items():
            credential = (
                self._open_turns[token][1] if token in self._open_turns else node.credentials.get(CREDENTIAL)
            )
            self._open_turns[token] = ticket, credential

    def _end_failed(self, node: _NodeState, items: list[Item]) -> None:
        for item in items:
            self.failures.append(failure := failure_of(node.vertex.configured.name, item))
            logger.warning("%s", failure)
            for token in tickets_in([item]).keys() & self._open_turns.keys():
                abandon(*self._open_turns.pop(token), str(failure))

    def _pass_on(self, node: _NodeState, outlet: str, output: Item, source: Item) -> None:
        output = {**output, "pairedItem": {"item": source["index"]}}
        origins = {**source["origins"], node.vertex.configured.name: len(node.produced)}
        node.outlets[outlet].append(output)
        node.produced.append(output)
        for target in node.vertex.targets.get(outlet, ()):
            self._deliver(target, [{**output, "origins": origins}])

    def _deliver(self, name: str, items: list[Item]) -> None:
        node = self._nodes[name]
        node.inbox += [{**item, "index": index} for index, item in enumerate(items, start=node.received)]
        node.received += len(items)


def _waiting_rooms(node: _NodeState, outlets: Outlets) -> dict[str, list[Item]]:
    """For each unconnected outlet whose items are tried again, the list in which they wait.

    Busy items are held only if other items got through the node this time.
    """
    rooms = {"inProgress": node.inbox}
    if any(items for outlet, items in outlets.items() if outlet != "busy"):
        rooms["busy"] = node.held
    return {outlet: room for outlet, room in rooms.items() if outlet not in node.vertex.targets}


def failure_of(name: str, item: Item, advice: str = "") -> NodeError:
    """The error for an item that has left by the error outlet."""
    error = item["json"].get("error")
    details = error if isinstance(error, dict) else {}
    index = item["pairedItem"]["item"]
    return NodeError(
        f"Node '{name}' failed on item {index}: {details.get('message', 'It left by the error outlet.')}{advice}",
        code=details.get("code"),
        node=name,
        item=index,
    )
