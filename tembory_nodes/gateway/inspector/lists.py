"""The pages about a whole project: its overview, its conversations and its actions."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from tembory_nodes.client.stats import figures_of
from tembory_nodes.contract.actions import Action, declared_policy
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.inspector.matches import Marker, MatchPage, limit_for
from tembory_nodes.gateway.inspector.pages import Visit, asked_id
from tembory_nodes.gateway.inspector.paging import neighbours, paged
from tembory_nodes.gateway.inspector.sending import sending_of
from tembory_nodes.store.postgres.desk import ActionView, Order, View
from tembory_nodes.store.types import Count, Cursor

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
    request: Request,
    visit: Visit,
    days: Annotated[int, Query(ge=7, le=90)] = 30,
    search: str = "",
    offset: Count = 0,
    cursor: Cursor | None = None,
) -> Response:
    if search.strip() or offset or cursor is not None:  # Old links to the list of conversations lead here.
        order: Order = "active" if cursor is None else "started"
        return conversations(request, visit, search, order=order, cursor=cursor or 0, offset=offset)
    desk, store = visit.desk, visit.store
    return visit.page(
        "overview.html",
        waiting=desk.previews("waiting", "waiting", _IN_OVERVIEW),
        open=desk.actions("open", None, _IN_OVERVIEW),
        decided=desk.actions("decided", None, _IN_OVERVIEW),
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
    request: Request,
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
    """A search lists the conversations that it names, the open decisions that hold it, and where it was said."""
    search, order = search.strip(), order or ("waiting" if view in ("needs", "waiting") else "active")
    is_first = not (cursor or offset)
    size = _PER_SEARCH if search and is_first else _PER_PAGE
    found = visit.desk.previews(view, order, size + 1, search, rank, cursor, offset) if page == 1 else []
    previews = paged(found, size)
    following = (
        {"rank": found[size - 1].rank, "cursor": found[size - 1].info.cursor} if previews.has_more else None
    )
    listing = {"search": search, "view": view, "order": order}
    response = visit.page(
        "search.html" if search else "conversations.html",
        is_first=is_first,
        previews=previews,
        neighbours=neighbours(request, "/conversations", listing, following),
        watch=watch,
        **listing,
        **_found(visit, search if is_first else "", page),
    )
    if watch:
        response.headers["refresh"] = str(_REFRESH_SECONDS)
    return response


def _found(visit: Visit, search: str, page: int) -> dict[str, Any]:
    marker, has_all_kinds = Marker(search, visit.settings.language), search and page == 1
    matches = marker.matches(
        visit.store.search_project(search, None, limit_for(page)) if search else [], page
    )
    notes = visit.desk.notes(None, search, _PER_PAGE + 1) if has_all_kinds else []
    open = visit.desk.actions("open", None, _IN_OVERVIEW + 1, search) if has_all_kinds else []
    names = [match.origin.conversation or "" for match in matches.items] + [
        note.conversation for note in notes
    ]
    return {
        "marker": marker,
        "page": page,
        "matches": matches,
        "notes": paged(notes, _PER_PAGE),
        "open": paged(open, _IN_OVERVIEW),
        "users": visit.desk.users_of(names) if names else {},
    }


@router.get("/actions")
def actions(
    request: Request,
    visit: Visit,
    id: Annotated[str | None, Depends(asked_id)],
    view: ActionView = "open",
    find: str = "",
    cursor: Name | None = None,
) -> Response:
    """The actions of the project, or of one conversation."""
    conversation, find = id and visit.caller.find(id).id, find.strip()
    found = paged(visit.desk.actions(view, conversation, _PER_PAGE + 1, find, cursor), _PER_PAGE)
    following = {"cursor": found.items[-1].id} if found.has_more else None
    listing = {"view": view, "id": conversation, "find": find}
    return visit.page(
        "actions.html",
        actions=found,
        neighbours=neighbours(request, "/actions", listing, following),
        **listing,
    )
