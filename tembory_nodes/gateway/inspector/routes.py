"""The inspector's pages and forms."""

from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Form, Query, Request, Response

from tembory_nodes.contract.context import Format
from tembory_nodes.contract.errors import NotFound
from tembory_nodes.contract.values import Name, check_depth, json_or
from tembory_nodes.gateway.answers import json_response
from tembory_nodes.gateway.callers import AnyCaller, Operator
from tembory_nodes.gateway.gate import INSPECTOR
from tembory_nodes.gateway.inspector import sessions, views
from tembory_nodes.gateway.inspector.rendering import link
from tembory_nodes.gateway.inspector.sessions import OWN_FORM, go_back, page
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.types import Budget, Count, FactKind

# A URL names one of these, and so can't put words of its own on the page.
_NOTICES = {
    "approved": "Approved. It runs when the agent next asks for it with these arguments.",
    "denied": "Denied. The agent is told so when it asks again.",
    "succeeded": "Settled as done. The same call now counts as a repeat.",
    "failed": "Settled as not done. The agent may try again.",
    "saved": "Saved. The next read has the new value.",
    "forgotten": "Forgotten, with its history.",
}

router = APIRouter(prefix=INSPECTOR, include_in_schema=False)
router.include_router(sessions.router)


@router.get("")
@router.get("/")
def overview(
    request: Request, caller: AnyCaller, search: str = "", offset: Count = 0, done: str = ""
) -> Response:
    shown = views.overview(caller.tembory, search.strip(), offset)
    return page(request, "overview.html", notice=_NOTICES.get(done), **shown)


@router.get("/conversation")
def conversation(
    request: Request,
    caller: AnyCaller,
    id: Name,
    through: Count | None = None,
    format: Format = "openai",
    budget: Annotated[Budget | Literal[""], Query()] = "",
    query: str = "",
    done: str = "",
) -> Response:
    info = caller.find(id)
    return page(
        request,
        "conversation.html",
        notice=_NOTICES.get(done),
        formats=get_args(Format),
        **views.conversation(caller.tembory, info, through),
        **views.model_view(caller.tembory, info, format, budget or None, query),
    )


@router.get("/turn")
def whole_turn(caller: AnyCaller, id: Name, revision: Annotated[Count, Query(ge=1)]) -> Response:
    for stored in caller.tembory.store.turns(id, revision - 1, 1):
        if stored.revision == revision:
            headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
            return json_response(stored.turn, headers=headers)
    raise NotFound("This project has no such turn. It may have expired, or been erased.")


@router.post("/fact", dependencies=[OWN_FORM])
def change_fact(
    caller: AnyCaller,
    id: Name,
    kind: FactKind,
    key: Name,
    change: Annotated[Literal["saved", "forgotten"], Form()],
    user: Name | None = None,
    value: Annotated[str, Form()] = "",
) -> Response:
    facts = caller.facts(caller.find(id).id, user, kind)
    scope: FactScope = "user" if user else "conversation"
    if change == "saved":
        facts.set(key, value.replace("\r\n", "\n").strip(), scope=scope)
    else:
        facts.forget(key, scope=scope)
    return go_back(link("/conversation", id=id, done=change))


@router.post("/action", dependencies=[OWN_FORM])
def decide(
    caller: Operator,
    action: Name,
    status: Annotated[Literal["approved", "denied", "succeeded", "failed"], Form()],
    result: Annotated[str, Form()] = "",
    id: Name | None = None,
) -> Response:
    value = _typed_value(result) if status == "succeeded" else None
    check_depth(value, caller.tembory.settings.max_json_depth)
    caller.tembory.store.decide(action, status, caller.key.signature, value)
    return go_back(link("/conversation", id=id, done=status) if id else link(done=status))


def _typed_value(text: str) -> Any:
    """An object or a list if that is what was typed, and otherwise the text: a reference may be all digits."""
    text = text.strip()
    return json_or(text, text) if text.startswith(("{", "[")) else text or None
