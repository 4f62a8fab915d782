"""The inspector's read-only queries: who waits for a person, and what people have decided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import unpack, unpack_action, unpack_conversation, unpack_turn
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.search.passages import storable
from tembory_nodes.store.types import ConversationInfo, StoredTurn

View = Literal["all", "needs", "waiting", "deciding", "paused"]
"""`waiting` for a person's reply, `deciding` on an action, `needs` either, or `paused` by a colleague."""
Order = Literal["active", "started", "waiting"]
"""The latest turn first, the newest conversation first, or the longest wait first."""
ActionView = Literal["open", "approved", "decided", "all"]
"""`open` and `approved` list the longest wait first. The others list the latest action first."""

_FEWEST_PHONE_DIGITS = 6


@dataclass(frozen=True)
class Preview:
    info: ConversationInfo
    rank: int
    """The conversation's sort key in the list. With `info.cursor`, it says where the next page starts."""
    views: list[View]
    is_group: bool
    last: Turn | None
    """The last turn or message, with its texts cut short."""


class Counts(NamedTuple):
    views: Counter[View]
    """The number of conversations in each view except `all`."""
    decisions: int
    """The number of actions that wait for approval or have an unknown outcome."""


class Note(NamedTuple):
    """The reason of a handover, or else a message that waits in a burst."""

    conversation: str
    is_reason: bool
    at: datetime
    text: str


class Standing(NamedTuple):
    is_group: bool = False
    awaits_reply: bool = False
    members: Sequence[str] = ()
    """In a group, the users who wrote most recently."""


def phone_digits(typed: str) -> str | None:
    """The digits that a phone number shares with its international form, or None if the text is no phone number."""
    digits = "".join(str(int(char)) for char in typed.replace("(0)", "") if char.isdecimal()).lstrip("0")
    return digits if len(digits) >= _FEWEST_PHONE_DIGITS and not any(map(str.isalpha, typed)) else None


class Desk(Subject):
    def counts(self) -> Counts:
        row = self._one("desk_counts")
        return Counts(Counter(row["views"]), row["decisions"])

    def previews(
        self,
        view: View,
        order: Order,
        limit: int,
        containing: str = "",
        rank: int = 0,
        cursor: int = 0,
        offset: int = 0,
    ) -> list[Preview]:
        """One page of conversations. `rank` and `cursor` are those of the last entry on the previous page."""
        wanted = {
            "view": view,
            "order": order,
            "containing": storable(containing),
            "phone": phone_digits(containing),
            "rank": rank,
            "cursor": cursor,
        }
        rows = self.database.all(
            "desk_conversations", project=self.project, limit=limit, offset=offset, **wanted
        )
        return [
            Preview(unpack_conversation(info), rank, views, is_group, last and unpack_turn(last).turn)
            for info, rank, views, is_group, last in rows
        ]

    def users_of(self, conversations: list[str]) -> dict[str, tuple[str | None, bool]]:
        """Each conversation's latest user, and whether the conversation is a group."""
        rows = self.database.all("desk_users", project=self.project, names=conversations)
        return {name: (user, is_group) for name, user, is_group in rows}

    def standing(self, conversation: str) -> Standing:
        rows = self._rows_of(conversation, "desk_standing")
        return Standing(*rows[0]) if rows else Standing()

    def actions(
        self,
        view: ActionView,
        conversation: str | None,
        limit: int,
        search: str = "",
        cursor: str | None = None,
    ) -> list[Action]:
        """One page of actions. `cursor` is the id of the last action on the previous page."""
        wanted = {"view": view, "words": storable(search).split(), "phone": phone_digits(search)}
        rows = self._rows_of(conversation, "desk_actions", limit=limit, cursor=cursor, **wanted)
        return list(map(unpack_action, rows))

    def notes(self, conversation: str | None, search: str, limit: int) -> list[Note]:
        """The notes that contain every word of the search."""
        words = storable(search).split()
        rows = self._rows_of(conversation, "desk_notes", words=words, limit=limit) if words else []
        return [
            Note(
                row["conversation"], row["is_reason"], datetime.fromisoformat(row["at"]), unpack(row["text"])
            )
            for row in rows
        ]

    def revisions_around(self, conversation: str, revision: int, limit: int) -> list[int]:
        """Up to `limit` revisions through this one, and as many after it, including turns that are set aside."""
        return self._rows_of(conversation, "desk_revisions", revision=revision, limit=limit)

    def actions_of_turns(self, conversation: str, turns: list[StoredTurn]) -> list[tuple[Action, list[int]]]:
        """The actions that may belong to these turns' calls, each with the revisions that it is known to belong to."""
        if not (tools := {storable(call.name) for stored in turns for call in stored.turn.tools}):
            return []
        span = {"first": turns[0].revision, "last": turns[-1].revision, "at": turns[len(turns) // 2].turn.at}
        rows = self._rows_of(conversation, "desk_actions_of_turns", tools=list(tools), **span)
        return [(unpack_action(action), revisions) for action, revisions in rows]
