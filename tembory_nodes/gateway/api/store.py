"""A route per method of the store, made from its signature. `RemoteStore` is the other end."""

import inspect
from typing import Any

from fastapi import APIRouter, Response

from tembory_nodes.gateway.api.approvals import claim_as_agent
from tembory_nodes.gateway.bodies import JsonRoute
from tembory_nodes.gateway.callers import AnyCaller, Caller, Operator
from tembory_nodes.store import wire

# What an agent does in its work. All else, and so any new method, needs an operator key: it decides,
# changes the project, or rewrites or erases the ledger.
AGENT_OPERATIONS = frozenset({
    "write", "turns", "open_turn", "renew_turn", "release_turn",
    "load", "lease_summary", "save_summary", "fail_summary", "change_fact", "facts",
    "count_unembedded", "unembedded", "add_vectors",
    "claim", "record_call", "renew_claim", "report", "actions",
    "get_record", "put_record", "delete_record", "idle_records",
    "settings", "conversations", "conversation", "link", "export",
})  # fmt: skip

router = APIRouter(tags=["Store, for the Python client"], route_class=JsonRoute)


def _perform(caller: Caller, name: str, arguments: dict[str, Any]) -> Any:
    if name == "claim" and not caller.is_operator:
        return claim_as_agent(caller.tembory, **arguments)
    if name == "decide":
        arguments = arguments | {"by": f"{arguments['by'][:300]}, with {caller.key.signature}"}
    return getattr(caller.tembory.store, name)(**arguments)


def _add_route(operation: wire.Operation) -> None:
    def endpoint(caller: Caller, arguments: Any) -> Response:
        result = _perform(caller, operation.name, vars(arguments))
        return Response(wire.encode(result), media_type="application/json")

    for_agents = operation.name in AGENT_OPERATIONS
    endpoint.__annotations__.update(
        caller=AnyCaller if for_agents else Operator, arguments=operation.arguments
    )
    router.post(
        operation.path,
        name=f"store_{operation.name}",
        description=inspect.cleandoc(operation.description)
        + ("" if for_agents else " Needs an operator key."),
    )(endpoint)


for _operation in wire.OPERATIONS.values():
    _add_route(_operation)
