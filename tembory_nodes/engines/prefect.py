"""Nodes as Prefect tasks, and workflow files as flows.

Credentials are bound to a task or flow, never passed as parameters, which Prefect stores in clear.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any, cast
from uuid import UUID

from pydantic import Field, SecretStr

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput, NotFound, missing_extra
from tembory_nodes.contract.execution import Execution, User
from tembory_nodes.contract.settings import Settings
from tembory_nodes.engines.workflows.graph import WorkflowGraph, load_workflow
from tembory_nodes.engines.workflows.runner import WorkflowRun
from tembory_nodes.nodes.base import CREDENTIAL
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.finished import Finished
from tembory_nodes.nodes.runtime.lanes import check_concurrency
from tembory_nodes.nodes.runtime.run import NodeRun, Tally, as_items
from tembory_nodes.plugins.node import Item, Outlets

if find_spec("prefect") is None:
    raise missing_extra("prefect", "Running nodes in Prefect")

from prefect import Flow, Task, get_client
from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import PrefectFuture

__all__ = ["TemboryCredentials", "node_task", "workflow_flow"]

_CACHE_OPTIONS = {"cache_policy", "cache_key_fn", "cache_expiration", "result_storage_key"}


class TemboryCredentials(Block):
    """Where Tembory keeps memory and the guard's ledger."""

    _block_type_name = "Tembory Credentials"

    url: SecretStr = Field(
        description="A PostgreSQL URL, a gateway's URL, or the word `embedded`.", min_length=1
    )
    api_key: SecretStr | None = Field(default=None, description="The project key for a gateway.")
    project: str | None = Field(default=None, description="The project in a database.")

    def get_client(self, **options: Any) -> Tembory:
        """A client for tasks of your own. Make it inside the task."""
        return Tembory(self.url.get_secret_value(), api_key=self.api_key, project=self.project, **options)


Credentials = TemboryCredentials | str | Mapping[str, Any] | None
"""A block, the name of a saved one, or the credentials by name, any of which may be a block."""


def _for_nodes(credentials: Credentials) -> dict[str, Any]:
    if isinstance(credentials, str):
        credentials = _saved(credentials)
    named = {CREDENTIAL: credentials} if isinstance(credentials, TemboryCredentials) else credentials or {}
    revealed = {name: _revealed(value) for name, value in named.items() if value is not None}
    return {CREDENTIAL: _configured_database, **revealed}


def _saved(name: str) -> TemboryCredentials:
    if "://" in name or name == "embedded":
        return TemboryCredentials(url=SecretStr(name))
    try:
        return cast(TemboryCredentials, TemboryCredentials.load(name, _sync=True))  # type: ignore[call-arg]
    except ValueError:
        raise NotFound(
            f"Prefect has no Tembory Credentials block named '{name}'. Save one under that name.",
            code="missing_credential",
        ) from None


def _revealed(credential: Any) -> Any:
    if isinstance(credential, Secret):
        return credential.get()
    if isinstance(credential, Block):
        fields = credential.model_dump(context={"include_secrets": True})
        return {name: fields[name] for name in type(credential).model_fields}
    return credential


def _configured_database() -> None:
    """Raise unless the worker's settings name a database. It runs on the worker, when a node first needs the
    store.
    """
    if Settings.load().url is None:
        raise InvalidInput(
            "In Prefect the database must be named: workers that each fell back to one of their own would "
            "repeat actions. Pass TemboryCredentials or set TEMBORY_URL, to a URL or to the word `embedded`.",
            code="database_not_named",
        )


def node_task(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    credentials: Credentials = None,
    concurrency: int = 1,
    **task_options: Any,
) -> Task[..., Outlets]:
    """A task that takes items, or the result of another such task, and returns items per outlet.

    Its `upstream` takes the same by node name, for `$('Node')`.
    The parameters are checked now. `onError` defaults to `stop`, so that Prefect sees a failure and its
    retries apply. The other keywords go to Prefect's `@task`.
    """
    configured = ConfiguredNode(node, {"onError": "stop", **(parameters or {})}, name)
    check_concurrency(concurrency)

    def run_node(
        items: Any = None, execution: Execution | None = None, upstream: Mapping[str, Any] | None = None
    ) -> Outlets:
        run = NodeRun(
            configured,
            _for_nodes(credentials),
            _current_execution(execution),
            tally=_current_tally(),
            retry_follows=configured.on_error == "stop" and _retry_follows(),
            concurrency=concurrency,
        )
        earlier = {name: _items_in(each) for name, each in (upstream or {}).items()}
        return _run_batch(run, _items_in(items), earlier)

    return _uncached_task(run_node, configured, **task_options)


def _run_batch(run: NodeRun, items: list[Item], upstream: Mapping[str, list[Item]]) -> Outlets:
    """Run the node inside a task. An item that finished in an earlier try of the task or flow keeps its
    result.
    """
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if task is None:
        return run.over(items, upstream)
    attempt = f"{flow.flow_run.id}/{flow.flow_run.run_count}" if flow and flow.flow_run else ""
    finished = Finished(run.execution.id, attempt, str(task.task_run.id), run.credentials.get(CREDENTIAL))
    # A retry condition may refuse the retry, so an item can't count on one.
    is_retried = _task_retry_follows() and task.task.retry_condition_fn is None
    outlets = replace(
        run, finished=finished, retries_transient=is_retried and run.configured.expects_errors
    ).over(items, upstream)
    is_subflow = flow and flow.flow_run and flow.flow_run.parent_task_run_id
    if not (_flow_retry_follows() or is_subflow):
        finished.forget()
    return outlets


def _items_in(given: Any) -> list[Item]:
    is_outlets = isinstance(given, Mapping) and all(isinstance(each, list) for each in given.values())
    return as_items(given.get("default", given) if is_outlets else given)


def _uncached_task(
    function: Callable[..., Any], configured: ConfiguredNode, **options: Any
) -> Task[..., Any]:
    if refused := _CACHE_OPTIONS & options.keys():
        raise InvalidInput(
            f"A node's task takes no {min(refused)}: a cached result would skip memory and the guard."
        )
    description = configured.node.describe()["description"]
    defaults: dict[str, Any] = {"description": description, "persist_result": False}
    return Task(function, name=configured.name, cache_policy=NO_CACHE, **{**defaults, **options})


def workflow_flow(
    workflow: str | os.PathLike[str] | Mapping[str, Any],
    *,
    credentials: Credentials = None,
    user: User | Mapping[str, Any] | None = None,
    concurrency: int = 1,
    **flow_options: Any,
) -> Flow[..., dict[str, Outlets]]:
    """A flow that takes `items` and `variables`, runs each node as a task, and returns all their outlets.

    The workflow is checked now. The other keywords go to Prefect's `@flow`.
    """
    checked = load_workflow(workflow, runs_here=False)
    check_concurrency(concurrency)

    def run_workflow(
        items: list[dict[str, Any]] | dict[str, Any] | None = None, variables: dict[str, Any] | None = None
    ) -> dict[str, Outlets]:
        execution = _current_execution(Execution.parse({"user": user, "variables": variables or {}}))
        as_task = partial(_run_as_task, checked, {})
        run = WorkflowRun(
            checked,
            _for_nodes(credentials),
            execution,
            as_task,
            retry_follows=_retry_follows(),
            concurrency=concurrency,
        )
        return run.over([items] if isinstance(items, dict) else items)

    name = re.sub("[/%&><]", "-", checked.name)  # Prefect refuses these.
    defaults: dict[str, Any] = {"name": name, "persist_result": False}
    return Flow(run_workflow, **{**defaults, **flow_options})


def _run_as_task(
    workflow: WorkflowGraph,
    futures: dict[str, PrefectFuture[Any]],
    run: NodeRun,
    items: list[Item],
    upstream: dict[str, list[Item]],
) -> Outlets:
    """Runs one node on the flow's task runner, and adds it to the flow run's `futures`."""
    name = run.configured.name

    # Prefect searches a task's arguments for futures, so the items travel in the function.
    def work() -> tuple[Outlets, dict[str, Any]]:
        return _run_batch(run, items, upstream), run.tally.counts

    # The feeders have finished already. Waiting for them only draws the workflow's edges in Prefect's graph.
    feeders = [future for source, future in futures.items() if source in workflow.vertices[name].feeders]
    futures[name] = _uncached_task(work, run.configured).submit(wait_for=feeders)
    outlets, counts = futures[name].result()
    run.tally.counts.update(counts)  # A task on another machine has updated only a copy of the counts.
    return dict(outlets)


def _current_execution(given: Execution | None = None) -> Execution:
    """The flow run is the execution: unlike a task run, it keeps its id through every kind of retry."""
    execution = Execution() if given is None else Execution.parse(given)
    flow, task, identity = FlowRunContext.get(), TaskRunContext.get(), execution.id
    if "id" not in execution.model_fields_set:
        if flow and flow.flow_run:
            identity = _flow_id(flow.flow_run.id, flow.flow_run.parent_task_run_id)
        elif task:
            identity = str(task.task_run.id)
    return Execution(id=identity, user=execution.user, variables=execution.variables)


@lru_cache(maxsize=1024)
def _flow_id(flow_run: UUID, parent_task_run: UUID | None) -> str:
    """An id that survives retries. A retried parent gives its subflow a new run id, so this uses the call's
    position.
    """
    if parent_task_run is None:
        return str(flow_run)
    with get_client(sync_client=True) as client:
        call = client.read_task_run(parent_task_run)
        if call.flow_run_id is None:
            return str(flow_run)
        parent = client.read_flow_run(call.flow_run_id)
    # Prefect does not reset its count of calls when an enclosing task retries, so the count is of no use
    # there.
    place = "in-task" if call.task_inputs.get("__parents__") else call.dynamic_key
    return f"{_flow_id(parent.id, parent.parent_task_run_id)}/{call.task_key}/{place}"


def _current_tally() -> Tally:
    """The tally that numbers equal messages across the tasks that a flow's own process starts.

    It lives in a counter that Prefect resets when it retries the flow. A remote worker lacks that counter,
    and the retry of an enclosing task does not reset it. In both cases an equal message counts as a retry.
    """
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if flow is None or task is None or flow.detached or task.task_run.task_inputs.get("__parents__"):
        return Tally()
    return Tally(flow.task_run_dynamic_keys, str(task.task_run.id))


def _retry_follows() -> bool:
    """Whether Prefect will run the current task or flow again if it fails."""
    return _task_retry_follows() or _flow_retry_follows()


def _task_retry_follows() -> bool:
    task = TaskRunContext.get()
    return bool(task and task.task_run.run_count <= (task.task.retries or 0))


def _flow_retry_follows() -> bool:
    flow = FlowRunContext.get()
    return bool(flow and flow.flow and flow.flow_run and flow.flow_run.run_count <= (flow.flow.retries or 0))
