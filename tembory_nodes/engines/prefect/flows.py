"""A Prefect flow for a workflow file."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from prefect import Flow
from prefect.futures import PrefectFuture

from tembory_nodes.contract.execution import Execution, User
from tembory_nodes.engines.prefect.credentials import Credentials, for_nodes
from tembory_nodes.engines.prefect.identity import current_execution, retry_follows
from tembory_nodes.engines.prefect.tasks import uncached_task
from tembory_nodes.engines.workflows.graph import Workflow, load_workflow
from tembory_nodes.engines.workflows.runner import WorkflowRun
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.plugins.node import Item, Outlets


def workflow_flow(
    workflow: str | os.PathLike[str] | Mapping[str, Any],
    *,
    credentials: Credentials = None,
    user: User | Mapping[str, Any] | None = None,
    **flow_options: Any,
) -> Flow[..., dict[str, Outlets]]:
    """A flow that takes `items` and `variables`, runs each node as a task, and returns all their outlets.

    The workflow is checked now. The other keywords go to Prefect's `@flow`.
    """
    checked = load_workflow(workflow, runs_here=False)

    def run_workflow(
        items: list[dict[str, Any]] | dict[str, Any] | None = None, variables: dict[str, Any] | None = None
    ) -> dict[str, Outlets]:
        execution = current_execution(Execution.parse({"user": user, "variables": variables or {}}))
        run = WorkflowRun(
            checked, for_nodes(credentials), execution, _AsTasks(checked), retry_follows=retry_follows()
        )
        return run.over([items] if isinstance(items, dict) else items)

    defaults: dict[str, Any] = {"name": _flow_name(checked.name), "persist_result": False}
    return Flow(run_workflow, **{**defaults, **flow_options})


class _AsTasks:
    """Runs each node on the flow's task runner."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._futures: dict[str, PrefectFuture[Any]] = {}

    def __call__(self, run: NodeRun, items: list[Item], upstream: dict[str, list[Item]]) -> Outlets:
        name = run.configured.name
        # These have finished already. Naming them draws the workflow's edges in Prefect's graph.
        feeders = [
            future
            for source, future in self._futures.items()
            if any(name in targets for targets in self._workflow.vertices[source].targets.values())
        ]
        # Prefect searches a task's arguments for futures, but doesn't look into a partial.
        work = partial(_run_node, run, items, upstream)
        self._futures[name] = uncached_task(_call, run.configured).submit(work, wait_for=feeders)
        outlets, counts = self._futures[name].result()
        run.tally.counts.update(counts)  # On another machine, the task counted in a copy.
        return dict(outlets)


def _call(work: Callable[[], Any]) -> Any:
    return work()


def _run_node(run: NodeRun, items: list[Item], upstream: dict[str, list[Item]]) -> tuple[Outlets, Any]:
    return run.over(items, upstream), run.tally.counts


def _flow_name(name: str) -> str:
    return "".join("-" if character in "/%&><" else character for character in name)  # Prefect refuses these.
