"""The routes that `RemoteStore` calls: one for each method of the store, made from its signature."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any, cast

from fastapi import APIRouter, Request, Response

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.contract.actions import ToolPolicy, policy_in_force
from tembory_nodes.contract.errors import AccessDenied, NotFound
from tembory_nodes.gateway.bodies import read_json
from tembory_nodes.gateway.gate import AnyCaller, Caller, any_caller, operator
from tembory_nodes.gateway.routing import DirectRoute, Handler
from tembory_nodes.store import remote
from tembory_nodes.store.claims import Blocked, ClaimRequest, Granted
from tembory_nodes.store.decision import Attempt, CallHistory, decide
from tembory_nodes.store.held import HELD_HEADER, without_held
from tembory_nodes.store.postgres import PostgresStore

# An agent key may call only these methods, so a new one needs an operator key until it is listed here.
# The others decide on actions, change the project, or rewrite or erase the ledger.
AGENT_OPERATIONS = frozenset({
    "write", "turns", "revision_under", "open_turn", "renew_turn", "release_turn", "save_draft", "drafts",
    "inbox", "latest_turns", "pause", "resume", "rewind",
    "load", "search", "search_project", "lease_summary", "save_summary", "fail_summary", "change_fact", "facts",
    "count_unembedded", "unembedded", "add_vectors",
    "claim", "renew_claim", "report", "actions", "approved_calls", "claim_approved", "mark_recorded",
    "lapse_turn", "get_record", "put_record", "count_tokens", "figures",
    "settings", "conversations", "conversation", "link", "export",
})  # fmt: skip

router = APIRouter(tags=["Store, for the Python client"])


def _decide_for_agent(own: ToolPolicy, call: ClaimRequest, history: CallHistory) -> Blocked | Attempt:
    """Decides by the client's policy, except that an agent key can't skip an approval that is due or was refused."""
    decision = decide(call, history)
    is_withheld = any(
        latest.status in ("needs_approval", "denied", "lapsed") for latest in history.attempts[:1]
    )
    is_due = is_withheld or (own.approval and not own.shadow)
    if not is_due or isinstance(decision, Blocked) or decision.approved:
        return decision
    binding = {"approval": True, "shadow": False, "kind": call.policy.kind.replace("read", "action")}
    return decide(replace(call, policy=call.policy.model_copy(update=binding)), history)


def _claim_as_agent(caller: Caller, conversation: str, call: ClaimRequest) -> Granted | Blocked:
    store = cast(PostgresStore, caller.tembory.store)  # A gateway never stands in front of another.
    own = policy_in_force(caller.tembory.settings.policies, call.tool)
    if own.approval_seconds:
        call = replace(call, policy=call.policy.model_copy(update={"approval_seconds": own.approval_seconds}))
    answer = store.claim_by(partial(_decide_for_agent, own), conversation, call)
    expects_to_wait = call.policy.approval and not call.policy.shadow
    if isinstance(answer, Blocked) and answer.status == "needs_approval" and not expects_to_wait:
        raise AccessDenied(
            f"This call of {call.tool} needs a person's approval, which an agent key can't give or skip. It waits "
            f"as action {answer.action.id}. Declare the tool with approval=True here too, to get that as a status.",
            code="approval_required",
            action=answer.action.id,
        )
    return answer


def _perform(caller: Caller, name: str, arguments: dict[str, Any]) -> Any:
    if name == "claim" and not caller.is_operator:
        return _claim_as_agent(caller, **arguments)
    if name == "write" and arguments["notify"] and not caller.is_operator:
        raise AccessDenied(
            "Only an operator key can have a reply sent to the customer in a colleague's name.",
            code="operator_key_required",
        )
    if name == "decide":
        arguments = arguments | {"by": f"{arguments['by'][:300]}, with {caller.key.signature}"}
    return getattr(caller.tembory.store, name)(**arguments)


class _StoreRoute(DirectRoute):
    """Its endpoint's signature describes it in the schema. The handler here fills in the arguments."""

    def get_route_handler(self) -> Handler:
        operation = remote.OPERATIONS[self.path.rpartition("/")[2]]
        caller_of = any_caller if operation.name in AGENT_OPERATIONS else operator

        async def handle(request: Request) -> Response:
            caller, body = await caller_of(request), await read_json(request)
            answer: Response = await in_thread(
                lambda: self.endpoint(request, caller, operation.arguments.parse(body, "request")),
                detach=True,
            )
            return answer

        return handle


def _add_route(operation: remote.Operation) -> None:
    def endpoint(request: Request, caller: AnyCaller, arguments: Any) -> Response:
        result = _perform(caller, operation.name, vars(arguments))
        result = without_held(result, request.headers.get(HELD_HEADER, ""))
        return Response(remote.encode(result), media_type="application/json")

    endpoint.__annotations__["arguments"] = operation.arguments
    needs = "" if operation.name in AGENT_OPERATIONS else " Needs an operator key."
    router.add_api_route(
        operation.path,
        endpoint,
        methods=["POST"],
        name=f"store_{operation.name}",
        description=inspect.cleandoc(operation.description) + needs,
        route_class_override=_StoreRoute,
    )


for _operation in remote.OPERATIONS.values():
    _add_route(_operation)


@router.post(remote.PREFIX + "/{rest:path}", include_in_schema=False)
def refuse_other_version(rest: str) -> None:
    version = rest.partition("/")[0]
    if version == str(remote.VERSION):
        raise NotFound("The store has no such method.", code="no_method")
    raise remote.version_mismatch(
        "gateway" if version.isdecimal() and int(version[:9]) > remote.VERSION else "client"
    )
