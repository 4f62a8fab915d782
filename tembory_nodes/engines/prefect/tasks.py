"""A Prefect task for any node."""

from collections.abc import Callable, Mapping
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.execution import Execution
from tembory_nodes.engines.prefect.credentials import Credentials, for_nodes
from tembory_nodes.engines.prefect.identity import current_execution, current_tally, retry_follows
from tembory_nodes.nodes.runtime.configured import ConfiguredNode, NodeLike
from tembory_nodes.nodes.runtime.items import as_items
from tembory_nodes.nodes.runtime.run import NodeRun
from tembory_nodes.plugins.node import Outlets

_CACHE_OPTIONS = {"cache_policy", "cache_key_fn", "cache_expiration", "result_storage_key"}


def node_task(
    node: NodeLike,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    credentials: Credentials = None,
    **task_options: Any,
) -> Task[..., Outlets]:
    """A task that takes items, or the result of another such task, and returns items per outlet.

    The parameters are checked now. `onError` defaults to `stop`, so that Prefect sees a failure and its
    retries apply. The other keywords go to Prefect's `@task`.
    """
    configured = ConfiguredNode(node, {"onError": "stop", **(parameters or {})}, name)

    def run_node(items: Any = None, execution: Execution | None = None) -> Outlets:
        run = NodeRun(
            configured,
            for_nodes(credentials),
            current_execution(execution),
            tally=current_tally(),
            retry_follows=configured.on_error == "stop" and retry_follows(),
        )
        return run.over(as_items(items["default"] if _is_outlets(items) else items), {})

    return uncached_task(run_node, configured, **task_options)


def uncached_task(function: Callable[..., Any], configured: ConfiguredNode, **options: Any) -> Task[..., Any]:
    if refused := _CACHE_OPTIONS & options.keys():
        raise InvalidInput(
            f"A node's task takes no {min(refused)}: a cached result would skip memory and the guard."
        )
    description = configured.node.describe()["description"]
    defaults: dict[str, Any] = {"description": description, "persist_result": False}
    return Task(function, name=configured.name, cache_policy=NO_CACHE, **{**defaults, **options})


def _is_outlets(value: Any) -> bool:
    return (
        isinstance(value, Mapping) and "default" in value and all(isinstance(v, list) for v in value.values())
    )
