"""The page of one conversation."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args
from uuid import uuid4

from fastapi import APIRouter, Depends, Query, Request, Response

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.context import Format
from tembory_nodes.contract.errors import BudgetExceeded, InvalidInput, NotFound
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.bodies import json_response
from tembory_nodes.gateway.inspector.lists import undeclared_tools
from tembory_nodes.gateway.inspector.matches import Marker, MatchPage, limit_for
from tembory_nodes.gateway.inspector.pages import OWN_FORM, PRIVATE, Visit, asked_id
from tembory_nodes.gateway.inspector.paging import paged
from tembory_nodes.gateway.inspector.sending import sending_of
from tembory_nodes.store.types import Budget, ConversationInfo, Count, Fact, StoredTurn

_TURNS_PER_PAGE = 20
_ACTIONS_SHOWN = 10
# A call with one of these guard statuses has no action of its own in the ledger.
_NOT_ITS_OWN = ("repeat", "similar", "not_run")

router = APIRouter()


async def _unsent_reply(request: Request) -> str:
    return str((await request.form()).get("text", ""))


@router.get("/conversation")
@router.post("/conversation", dependencies=[OWN_FORM])  # To refresh the page, and keep what is typed.
def conversation(
    visit: Visit,
    unsent: Annotated[str, Depends(_unsent_reply)],
    id: Annotated[str | None, Depends(asked_id)],
    through: Count | None = None,
    turn: Annotated[Count | Literal[""], Query()] = "",
    find: str = "",
    page: MatchPage = 1,
    format: Format | None = None,
    budget: Annotated[Budget | Literal[""], Query()] = "",
    query: str = "",
) -> Response:
    """It shows the turns up to `through`, or those around `turn`, or the latest."""
    if id is None:
        raise InvalidInput("The link names no conversation.")
    store, info, find = visit.store, visit.caller.find(id), find.strip()
    marker = Marker(find, visit.settings.language)
    latest = store.actions(info.id, limit=_ACTIONS_SHOWN + 1)
    return visit.page(
        "conversation.html",
        info=info,
        standing=visit.desk.standing(info.id),
        stretch=_stretch(visit, info, through, turn or None),
        unanswered=[message for message in store.inbox(info.id) if message.status != "failed"],
        marker=marker,
        page=page,
        matches=marker.matches(store.search(info.id, find, limit_for(page)) if find else [], page),
        notes=visit.desk.notes(info.id, find, _ACTIONS_SHOWN),
        has_matching_actions=bool(find and visit.desk.actions("all", info.id, 1, find)),
        open=visit.desk.actions("open", info.id, _ACTIONS_SHOWN),
        actions=paged(latest, _ACTIONS_SHOWN),
        undeclared=undeclared_tools(visit, latest),
        facts=_with_histories(store.facts(info.id, info.user, history=True)),
        sending=sending_of(store),
        unsent=unsent,
        reply_key=uuid4().hex,
        explores=bool(format or budget or query),
        **_context_section(visit, info, format or "openai", budget or None, query),
    )


@router.get("/turn")
def whole_turn(visit: Visit, id: Name, revision: Annotated[Count, Query(ge=1)]) -> Response:
    for stored in _turns(visit, id, [revision]):
        return json_response(stored.turn, headers=PRIVATE)
    raise NotFound("This project has no such turn. It may have expired, or been erased.")


@dataclass(frozen=True)
class Stretch:
    """The part of a conversation that one page shows."""

    turns: list[StoredTurn]
    older: int | None
    """The revision that the page before ends with."""
    newer: list[int]
    """The revisions of the page after."""
    asked: int | None
    actions: list[tuple[Action, list[int]]]

    def action_of(self, stored: StoredTurn, call: ToolCall) -> Action | None:
        """The ledger's action that best matches the call. A stored turn never changes, so later outcomes are
        only there.
        """
        if call.metadata.get("guard") in _NOT_ITS_OWN:
            return None
        likely = {}
        for action, revisions in self.actions:
            is_claimed = action.idempotency_key == call.metadata.get("claim")
            is_linked, is_alike = stored.revision in revisions, action.arguments == call.arguments
            if action.tool == call.name and (is_claimed or is_linked or is_alike):
                nearness = -abs(action.at - (stored.turn.at or action.at))
                likely[is_claimed, is_linked + is_alike, is_linked, nearness] = action
        return likely[max(likely)] if likely else None


def _stretch(visit: Visit, info: ConversationInfo, through: int | None, turn: int | None) -> Stretch:
    middle = min(turn or through or info.revision, info.revision)
    around = visit.desk.revisions_around(info.id, middle, 2 * _TURNS_PER_PAGE)
    end = sum(revision <= middle for revision in around)
    if turn or not end:
        end = min(len(around), end + _TURNS_PER_PAGE // 2)
    start = max(0, end - _TURNS_PER_PAGE)
    turns = _turns(visit, info.id, around[start:end])
    return Stretch(
        turns,
        older=around[start - 1] if start else None,
        newer=around[end : end + _TURNS_PER_PAGE],
        asked=turn,
        actions=visit.desk.actions_of_turns(info.id, turns),
    )


def _turns(visit: Visit, conversation: str, revisions: list[int]) -> list[StoredTurn]:
    """The turns with these revisions. It may take several reads, since the store ends a page of huge turns early."""
    turns: list[StoredTurn] = []
    while revisions and (
        page := visit.store.turns(conversation, revisions[0] - 1, len(revisions), with_set_aside=True)
    ):
        turns += [stored for stored in page if stored.revision in revisions]
        revisions = [revision for revision in revisions if revision > page[-1].revision]
    return turns


def _context_section(
    visit: Visit, info: ConversationInfo, format: Format, budget_chars: int | None, query: str
) -> dict[str, Any]:
    """The template's values for the context. The read does not consolidate, so that looking changes nothing."""
    chat = visit.caller.tembory.conversation(info.id, user=info.user)
    asked = {"formats": get_args(Format), "format": format, "budget_chars": budget_chars, "query": query}
    try:
        context = chat.read(query or None, budget_chars=budget_chars, format=format, consolidation="off")
    except BudgetExceeded as error:
        return asked | {"context": None, "too_large": error}
    return asked | {"context": context}


def _with_histories(facts: list[Fact]) -> list[tuple[Fact, list[Fact]]]:
    """Each current fact with its earlier values, newest first."""
    earlier = defaultdict(list)
    for fact in reversed(facts):
        if not fact.current:
            earlier[fact.user, fact.kind, fact.key].append(fact)
    return [(fact, earlier[fact.user, fact.kind, fact.key]) for fact in facts if fact.current]
