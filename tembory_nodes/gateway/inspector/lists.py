"""The pages about a whole project: its overview, its conversations and its actions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from tembory_nodes.contract.actions import Action, ActionStatus, declared_policy
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.inspector.matches import Marker, MatchPage, limit_for
from tembory_nodes.gateway.inspector.pages import Visit, paged
from tembory_nodes.gateway.inspector.sending import sending_of
from tembory_nodes.store.postgres.desk import Order, View
from tembory_nodes.store.postgres.figures import figures_of
from tembory_nodes.store.types import Count, Cursor

OPEN: list[ActionStatus] = ["needs_approval", "unknown"]
_STATUSES: dict[str, list[ActionStatus]] = {"open": OPEN, "approved": ["approved"]}
_PER_PAGE = 50
_PER_SEARCH = 10
_IN_OVERVIEW = 4
_ACTIONS_SCANNED = 500
_REFRESH_SECONDS = 30

Rank = Annotated[int, Query(gt=-(2**63), lt=2**63)]

router = APIRouter()


@router.get("")
@router.get("/")
def overview(
    visit: Visit,
    days: Annotated[int, Query(ge=7, le=90)] = 30,
    search: str = "",
    offset: Count = 0,
    cursor: Cursor | None = None,
) -> Response:
    if search.strip() or offset or cursor is not None:  # The list of conversations was once here.
        order: Order = "active" if cursor is None else "started"
        return conversations(visit, search, order=order, cursor=cursor or 0, offset=offset)
    desk, store = visit.desk, visit.store
    return visit.page(
        "overview.html",
        waiting=desk.previews("waiting", "waiting", _IN_OVERVIEW),
        open=store.actions(None, OPEN, limit=_IN_OVERVIEW),
        decided=desk.decided(None, _IN_OVERVIEW),
        latest=desk.previews("all", "active", _IN_OVERVIEW),
        figures=figures_of(store, days, visit.clock.now),
        undeclared=undeclared_tools(visit, store.actions(limit=_ACTIONS_SCANNED)),
        sending=sending_of(store),
    )


def undeclared_tools(visit: Visit, actions: list[Action]) -> list[str]:
    tools = dict.fromkeys(action.tool for action in actions if action.undeclared)
    return [tool for tool in tools if not declared_policy(visit.caller.tembory.settings.policies, tool)]


@router.get("/conversations")
def conversations(
    visit: Visit,
    search: str = "",
    view: View = "all",
    order: Order | None = None,
    rank: Rank = 0,
    cursor: Cursor = 0,
    offset: Count = 0,
    page: MatchPage = 1,
    watch: bool = False,
) -> Response:
    """A search lists the conversations whose id or user holds it, and the turns that say it."""
    search, order = search.strip(), order or ("waiting" if view in ("needs", "waiting") else "active")
    is_first = not (cursor or offset)
    size = _PER_SEARCH if search and is_first else _PER_PAGE
    previews = visit.desk.previews(view, order, size + 1, search, rank, cursor, offset) if page == 1 else []
    said = visit.store.search_project(search, None, limit_for(page)) if search and is_first else []
    matches = Marker(search, visit.settings.language).matches(said, page)
    names = [match.origin.conversation or "" for match in matches.items]
    response = visit.page(
        "search.html" if search else "conversations.html",
        search=search,
        view=view,
        order=order,
        is_first=is_first,
        previews=paged(previews, size),
        page=page,
        matches=matches,
        users=visit.desk.users_of(names) if names else {},
        watch=watch,
    )
    if watch:
        response.headers["refresh"] = str(_REFRESH_SECONDS)
    return response


@router.get("/actions")
def actions(
    visit: Visit,
    view: Literal["open", "approved", "decided", "all"] = "open",
    id: Name | None = None,
    cursor: Name | None = None,
) -> Response:
    """Of the project, or of one conversation."""
    conversation = id and visit.caller.find(id).id
    if view == "decided":
        found = visit.desk.decided(conversation, _PER_PAGE + 1, cursor)
    else:
        statuses = _STATUSES.get(view)
        found = visit.store.actions(conversation, statuses, limit=_PER_PAGE + 1, cursor=cursor)
    return visit.page(
        "actions.html", view=view, id=conversation, is_first=not cursor, actions=paged(found, _PER_PAGE)
    )
