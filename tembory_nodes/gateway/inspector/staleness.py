"""Refuses a form whose page was out of date.

Each error's `seen` holds the form's fields as a fresh page would have them. The error page uses those for its
button that sends the form anyway.
"""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Form
from pydantic import AwareDatetime

from tembory_nodes.contract.errors import Conflict
from tembory_nodes.gateway.gate import Caller
from tembory_nodes.gateway.inspector.pages import Visit
from tembory_nodes.gateway.inspector.rendering import stamp
from tembory_nodes.store.types import ConversationInfo, Count, FactKind

_MOST_UNREAD = 20


@dataclass
class _Seen:
    """What the page of a conversation showed."""

    holder: Annotated[str, Form()] = ""
    """The stamp of the name of the colleague who had taken over."""
    last_turn: Annotated[Count | None, Form()] = None
    last_waiting_at: Annotated[AwareDatetime | None, Form()] = None
    """The time of the last message that was waiting in a burst."""


Seen = Annotated[_Seen, Depends()]


def check_holder(caller: Caller, info: ConversationInfo, seen: Seen) -> None:
    """Refuse the form if a colleague has taken the conversation over since the page was made."""
    holder = info.pause and info.pause.by
    if holder and holder != caller.name and stamp(holder) != seen.holder:
        raise Conflict(
            f"{holder} took over after you opened the page. Nothing was changed or sent.",
            code="taken_over",
            seen={"holder": stamp(holder)},
        )


def check_all_read(visit: Visit, info: ConversationInfo, seen: Seen, reply: str | None = None) -> None:
    """Refuse a reply or a resume if there are messages that the page did not show."""
    if seen.last_turn is None:
        return
    latest = visit.store.latest_turns(info.id, _MOST_UNREAD)
    later = [each.turn for each in latest if each.revision > seen.last_turn and not each.set_aside]
    own = [turn for turn in later if (turn.role, turn.author) == ("staff", visit.caller.name)]
    if any(turn.output == reply for turn in own):
        return  # The form was sent twice.
    since = seen.last_waiting_at
    waiting = [message.turn for message in visit.store.inbox(info.id) if message.status != "failed"]
    unread = [turn for turn in later if turn.role != "tool" and turn not in own]
    unread += [turn for turn in waiting if not (since and turn.at and turn.at <= since)]
    if unread:
        visit.show_with_error(unread=unread)
        at = waiting[-1].at if waiting else None
        raise Conflict(
            "Your page did not show these. Nothing was changed or sent.",
            code="unread" if reply is None else "unread_before_reply",
            seen={
                "last_turn": latest[-1].revision if latest else 0,
                "last_waiting_at": at.isoformat() if at else "",
            },
        )


def check_fact(
    visit: Visit, conversation: str, user: str | None, kind: FactKind, key: str, seen: str, value: str | None
) -> None:
    """Refuse to change a fact whose value is no longer the one stamped in `seen`. `value` is None to forget it."""
    facts = visit.store.facts(conversation, user)
    now = next((fact.value for fact in facts if (fact.user, fact.kind, fact.key) == (user, kind, key)), None)
    if seen and seen != stamp(now) and value != now:
        visit.show_with_error(fact_now=(key, now))
        raise Conflict(
            "It has another value than your form was made for, so nothing was changed.",
            code="fact_changed",
            seen={"replaces": stamp(now)},
        )
