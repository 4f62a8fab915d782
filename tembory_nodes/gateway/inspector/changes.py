"""The forms that change something. Each is safe to send twice."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from tembory_nodes.client import Conversation, people
from tembory_nodes.client.settling import parse_typed_result
from tembory_nodes.contract.actions import ActionStatus
from tembory_nodes.contract.errors import Conflict, InvalidInput
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.gate import AnyCaller, Caller, Operator
from tembory_nodes.gateway.inspector.pages import OWN_FORM, Visit, go_to
from tembory_nodes.gateway.inspector.rendering import link
from tembory_nodes.gateway.inspector.staleness import Seen, check_all_read, check_fact, check_holder
from tembory_nodes.memory.facts import FactScope
from tembory_nodes.store.types import ConversationInfo, Count, FactKind, Verdict

Text = Annotated[str, Form()]

router = APIRouter(dependencies=[OWN_FORM])


def _typed(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _required(text: str, remedy: str) -> str:
    if not (typed := _typed(text)):
        raise InvalidInput(remedy, code="blank")
    return typed


def _chat(caller: Caller, info: ConversationInfo) -> Conversation:
    """The conversation, opened as its user, so that what is written here is erased with that user."""
    return caller.tembory.conversation(info.id, user=info.user)


def _back_to(conversation: str, banner: str) -> Response:
    return go_to(link("/conversation", id=conversation), banner)


@router.post("/facts")
def add_fact(
    caller: AnyCaller,
    visit: Visit,
    id: Name,
    fact: Text = "",
    value: Text = "",
    kind: Annotated[FactKind, Form()] = "fact",
    user: Name | None = None,
    follows_user: Annotated[bool, Form()] = False,
    replaces: Text = "",
) -> Response:
    key, value = (_required(text, "A fact needs a name and a value.") for text in (fact, value))
    conversation, user = caller.find(id).id, user if follows_user else None
    check_fact(visit, conversation, user, kind, key, replaces, value)
    caller.facts(conversation, user, kind).set(key, value, scope="user" if user else "conversation")
    return _back_to(id, "saved")


@router.post("/fact")
def change_fact(
    caller: AnyCaller,
    visit: Visit,
    id: Name,
    kind: FactKind,
    key: Name,
    change: Annotated[Literal["saved", "forgotten"], Form()],
    user: Name | None = None,
    value: Text = "",
    replaces: Text = "",
) -> Response:
    conversation = caller.find(id).id
    new = _required(value, "A fact needs a value. To remove it, use Forget.") if change == "saved" else None
    check_fact(visit, conversation, user, kind, key, replaces, new)
    facts = caller.facts(conversation, user, kind)
    scope: FactScope = "user" if user else "conversation"
    if new:
        facts.set(key, new, scope=scope)
    else:
        facts.forget(key, scope=scope)
    return _back_to(id, change)


@router.post("/action")
def decide(
    caller: Operator,
    visit: Visit,
    action: Name,
    status: Annotated[Verdict, Form()],
    expected_status: Annotated[ActionStatus | None, Form()] = None,
    result: Text = "",
    reason: Text = "",
    back: Text = "",
    id: Name | None = None,
) -> Response:
    typed = _typed(result) if status == "succeeded" else ""
    value = parse_typed_result(typed or None, caller.tembory.settings.max_json_depth)
    # A form that names no status comes from a page that offered only open actions.
    expected = expected_status or ("needs_approval" if status in ("approved", "denied") else "unknown")
    try:
        visit.store.decide(action, status, caller.signature, value, _typed(reason) or None, expected)
    except Conflict:
        visit.show_with_error(actions=visit.store.actions(action=action))
        raise
    return go_to(back or (link("/conversation", id=id) if id else ""), status, action)


@router.post("/pause")
def pause(caller: Operator, id: Name, seen: Seen, minutes: Annotated[Count, Form()] = 0) -> Response:
    """Pause the conversation. With 0 minutes, the pause lasts until someone resumes it."""
    check_holder(caller, info := caller.find(id), seen)
    _chat(caller, info).pause(caller.name, minutes * 60 or None)
    return _back_to(id, "paused")


@router.post("/resume")
def resume(caller: Operator, visit: Visit, id: Name, seen: Seen) -> Response:
    check_holder(caller, info := caller.find(id), seen)
    if info.pause:
        check_all_read(visit, info, seen)
    _chat(caller, info).resume()
    return _back_to(id, "resumed")


@router.post("/reply")
def reply(
    caller: Operator,
    visit: Visit,
    id: Name,
    key: Annotated[Name, Form()],
    seen: Seen,
    text: Text = "",
    take_over: Annotated[bool, Form()] = False,
) -> Response:
    info, text = caller.find(id), _required(text, "Write your reply first.")
    chat = _chat(caller, info)
    if take_over:
        check_holder(caller, info, seen)
    check_all_read(visit, info, seen, text)
    if take_over:
        chat.pause(caller.name)
    # The text is part of the key, so that a second, different reply from the same form is stored too.
    people.append(chat._memory, text, "staff", caller.name, f"inspector:{key}:{text}", notify=True)
    visit.store.deliver()
    return _back_to(id, "replied" if take_over or info.pause else "replied_beside")


@router.post("/rewind")
def rewind(
    caller: Operator, id: Name, turn: Annotated[Count, Query(ge=1)], revision: Annotated[Count, Form()]
) -> Response:
    """Rewind the conversation. `revision` is the one that the page showed, so that unseen turns are not lost."""
    if (info := caller.find(id)).revision != revision:
        raise Conflict(
            "They came after you opened the page, and would be set aside too. Nothing was changed. Read them first.",
            code="new_turns",
        )
    _chat(caller, info).rewind(turn_id(turn), by=caller.name, wait_seconds=5)
    return _back_to(id, "rewound")


@router.post("/erase")
def erase(caller: Operator, id: Name, user: Name | None = None) -> Response:
    """Erase the conversation or, with `user`, all that the project holds of that user."""
    info = caller.find(id)
    if user:
        caller.tembory.erase_user(user)
    else:
        _chat(caller, info).erase()
    return go_to(link("/conversations"), "erased")
