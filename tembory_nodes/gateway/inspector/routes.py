"""The inspector's pages and forms, behind its sign-in."""

import hashlib
import hmac
from collections import defaultdict
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import Action, ActionStatus, declared_policy
from tembory_nodes.contract.context import Format
from tembory_nodes.contract.errors import AccessDenied, BudgetExceeded, NotFound, TemboryError
from tembory_nodes.contract.values import Name, check_depth, json_or
from tembory_nodes.gateway.bodies import headers_of, json_response, status_of
from tembory_nodes.gateway.gate import INSPECTOR, SESSION_COOKIE, AnyCaller, Operator
from tembory_nodes.gateway.inspector.rendering import CONTENT_POLICY, link, templates
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.postgres.keys import Keys
from tembory_nodes.store.types import (
    Budget,
    ConversationInfo,
    Count,
    Cursor,
    Fact,
    FactKind,
    StoredTurn,
    Verdict,
)

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PAGE_HEADERS = PRIVATE | {
    "content-security-policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}
_SESSION_SECONDS = 12 * 3600

_CONVERSATIONS_PER_PAGE = 50
_TURNS_PER_PAGE = 20
_ACTIONS_SHOWN = 50
_ACTIONS_SCANNED = 500
_UNSETTLED: list[ActionStatus] = ["needs_approval", "unknown"]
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


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    html = templates.get_template(template).render(caller=caller, token=_form_token(request), **values)
    return HTMLResponse(html, status, _PAGE_HEADERS)


def error_page(request: Request, error: TemboryError) -> Response:
    if error.code == "invalid_key":
        asked = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
        response = page(request, "sign_in.html", 401, back=asked if request.method == "GET" else "")
    else:
        response = page(request, "error.html", status_of(error), message=str(error))
    response.headers.update(headers_of(error))
    return response


def go_back(path: str) -> RedirectResponse:
    """Only ever to a page of the inspector."""
    return RedirectResponse(path if path.startswith((f"{INSPECTOR}/", f"{INSPECTOR}?")) else INSPECTOR, 303)


def _form_token(request: Request) -> str:
    session = request.cookies.get(SESSION_COOKIE, "")
    return session and hmac.new(session.encode(), b"form", hashlib.sha256).hexdigest()


def _foreign_form() -> AccessDenied:
    return AccessDenied(
        "This form did not come from the inspector, or from an earlier sign-in. Nothing was changed. "
        "Open the inspector and try again.",
        code="foreign_form",
    )


async def _same_origin(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise _foreign_form()


async def _own_form(request: Request, token: Annotated[str, Form()] = "") -> None:
    # SameSite is not enough: to a browser, every port of localhost is the same site.
    await _same_origin(request)
    if not token or not hmac.compare_digest(token.encode(), _form_token(request).encode()):
        raise _foreign_form()


OWN_FORM = Depends(_own_form)


@router.get("/sign-in")
async def sign_in_form(request: Request) -> Response:
    return page(request, "sign_in.html", back="")


@router.post("/sign-in", dependencies=[Depends(_same_origin)])
def sign_in(
    request: Request, key: Annotated[str, Form()] = "", back: Annotated[str, Form()] = ""
) -> Response:
    keys: Keys = request.app.state.projects.keys
    if (found := keys.find(key.strip())) is None:
        return page(request, "sign_in.html", 401, back=back, wrong=True)
    response = go_back(back)
    response.set_cookie(
        SESSION_COOKIE,
        keys.open_session(found, _SESSION_SECONDS),
        max_age=_SESSION_SECONDS,
        path=INSPECTOR,
        httponly=True,
        samesite="lax",
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )
    return response


@router.post("/sign-out", dependencies=[OWN_FORM])
def sign_out(request: Request) -> Response:
    request.app.state.projects.keys.close_session(request.cookies[SESSION_COOKIE])
    response = go_back(f"{INSPECTOR}/sign-in")
    response.delete_cookie(SESSION_COOKIE, path=INSPECTOR)
    return response


@router.get("")
@router.get("/")
def overview(
    request: Request,
    caller: AnyCaller,
    search: str = "",
    offset: Count = 0,
    cursor: Cursor | None = None,
    done: str = "",
) -> Response:
    """The most recently active conversations. Writes change that order, so the pages of all go by their start."""
    tembory, search = caller.tembory, search.strip()
    found = tembory.store.conversations(
        search, limit=_CONVERSATIONS_PER_PAGE + 1, offset=offset, cursor=cursor
    )
    shown = found[:_CONVERSATIONS_PER_PAGE]
    return page(
        request,
        "overview.html",
        notice=_NOTICES.get(done),
        search=search,
        conversations=shown,
        is_first=cursor is None and not offset,
        next_cursor=None if found == shown else 0 if cursor is None else shown[-1].cursor,
        **_guard_sections(tembory, None, tembory.store.actions(limit=_ACTIONS_SCANNED)),
    )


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
    tembory, info = caller.tembory, caller.find(id)
    through = min(through or info.revision, info.revision)
    after = max(0, through - _TURNS_PER_PAGE)
    actions = tembory.store.actions(info.id, limit=_ACTIONS_SHOWN)
    return page(
        request,
        "conversation.html",
        notice=_NOTICES.get(done),
        info=info,
        turns=_turns(tembory, info.id, after, through)[::-1],
        newer=through + _TURNS_PER_PAGE if through < info.revision else None,
        older=after or None,
        facts=_with_histories(tembory.store.facts(info.id, info.user, history=True)),
        actions=[action for action in actions if action.status not in _UNSETTLED],
        **_guard_sections(tembory, info.id, actions),
        **_context_section(tembory, info, format, budget or None, query),
    )


def _guard_sections(tembory: Tembory, conversation: str | None, latest: list[Action]) -> dict[str, Any]:
    waiting = tembory.store.actions(conversation, _UNSETTLED, limit=_ACTIONS_SHOWN + 1)
    tools = dict.fromkeys(action.tool for action in latest if action.undeclared)
    return {
        "waiting": waiting[:_ACTIONS_SHOWN],
        "more_waiting": len(waiting) > _ACTIONS_SHOWN,
        "undeclared": [tool for tool in tools if not declared_policy(tembory.settings.policies, tool)],
    }


def _context_section(
    tembory: Tembory, info: ConversationInfo, format: Format, budget_chars: int | None, query: str
) -> dict[str, Any]:
    """Looking changes nothing, so it consolidates nothing either."""
    chat = tembory.conversation(info.id, user=info.user)
    asked = {"formats": get_args(Format), "format": format, "budget_chars": budget_chars, "query": query}
    try:
        context = chat.read(query or None, budget_chars=budget_chars, format=format, consolidation="off")
    except BudgetExceeded as error:
        return asked | {"context": None, "too_large": error}
    return asked | {"context": context}


def _turns(tembory: Tembory, conversation: str, after: int, through: int) -> list[StoredTurn]:
    turns: list[StoredTurn] = []
    while after < through and (page := tembory.store.turns(conversation, after, through - after)):
        turns += [stored for stored in page if stored.revision <= through]
        after = page[-1].revision
    return turns


def _with_histories(facts: list[Fact]) -> list[tuple[Fact, list[Fact]]]:
    """Each current fact with its earlier values, newest first."""
    earlier = defaultdict(list)
    for fact in reversed(facts):
        if not fact.current:
            earlier[fact.user, fact.kind, fact.key].append(fact)
    return [(fact, earlier[fact.user, fact.kind, fact.key]) for fact in facts if fact.current]


@router.get("/turn")
def whole_turn(caller: AnyCaller, id: Name, revision: Annotated[Count, Query(ge=1)]) -> Response:
    for stored in _turns(caller.tembory, id, revision - 1, revision):
        return json_response(stored.turn, headers=PRIVATE)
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
    status: Annotated[Verdict, Form()],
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
