"""Tells a retry from a new run, by what Prefect keeps the same."""

from functools import lru_cache
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext, TaskRunContext

from tembory_nodes.contract.execution import Execution
from tembory_nodes.nodes.runtime.tally import Tally


def current_execution(given: Execution | None = None) -> Execution:
    """The flow run is the execution: unlike a task run, it keeps its id through every kind of retry."""
    execution = Execution() if given is None else Execution.parse(given)
    named = execution.id if "id" in execution.model_fields_set else _run_id()
    return Execution(id=named or execution.id, user=execution.user, variables=execution.variables)


def _run_id() -> str | None:
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if flow is None or flow.flow_run is None:
        return str(task.task_run.id) if task else None
    return _flow_id(flow.flow_run.id, flow.flow_run.parent_task_run_id)


@lru_cache(maxsize=1024)
def _flow_id(flow_run: UUID, parent_task_run: UUID | None) -> str:
    """A subflow gets a new id when its parent is retried, so it goes by its place among the parent's calls."""
    if parent_task_run is None:
        return str(flow_run)
    with get_client(sync_client=True) as client:
        call = client.read_task_run(parent_task_run)
        if call.flow_run_id is None:
            return str(flow_run)
        parent = client.read_flow_run(call.flow_run_id)
    # The count of calls goes on through an enclosing task's retry, so there it tells nothing.
    place = "in-task" if call.task_inputs.get("__parents__") else call.dynamic_key
    return f"{_flow_id(parent.id, parent.parent_task_run_id)}/{call.task_key}/{place}"


def current_tally() -> Tally:
    """Equal messages are numbered across the tasks that a flow's own process starts.

    Prefect resets that counter when it retries the flow. A worker has no such count, and an enclosing task
    can't be seen to retry, so there an equal message counts as a retry.
    """
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if flow is None or task is None or flow.detached or task.task_run.task_inputs.get("__parents__"):
        return Tally()
    return Tally(flow.task_run_dynamic_keys, str(task.task_run.id))


def retry_follows() -> bool:
    """Whether Prefect will run the current task or flow again if it fails."""
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    if task and task.task_run.run_count <= (task.task.retries or 0):
        return True
    return bool(flow and flow.flow and flow.flow_run and flow.flow_run.run_count <= (flow.flow.retries or 0))
