"""What a support desk asks of a project: who waits for a person, and what people have decided. It only reads."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import unpack_action, unpack_conversation, unpack_turn
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.search.passages import storable
from tembory_nodes.store.types import ConversationInfo, StoredTurn

View = Literal["all", "needs", "waiting", "deciding", "paused"]
"""`waiting` for a person's reply, `deciding` on an action, `needs` either, or `paused` by a colleague."""
Order = Literal["active", "started", "waiting"]
"""The latest turn first, the newest conversation first, or the longest wait first."""


@dataclass(frozen=True)
class Preview:
    info: ConversationInfo
    rank: int
    """With `info.cursor`, its place in the order of its list."""
    views: list[View]
    last: Turn | None
    """The start of what was last said."""


class Counts(NamedTuple):
    views: Counter[View]
    """Of conversations, in each view but `all`."""
    decisions: int
    """Actions that wait for approval or have an unknown outcome."""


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
        """A page, in one query. `rank` and `cursor` are those of the last one on the page before."""
        wanted = {
            "view": view,
            "order": order,
            "containing": storable(containing),
            "rank": rank,
            "cursor": cursor,
        }
        rows = self.database.all(
            "desk_conversations", project=self.project, limit=limit, offset=offset, **wanted
        )
        return [
            Preview(unpack_conversation(info), rank, views, last and unpack_turn(last).turn)
            for info, rank, views, last in rows
        ]

    def users_of(self, conversations: list[str]) -> dict[str, str | None]:
        """A group has none."""
        return dict(self.database.all("desk_users", project=self.project, names=conversations))

    def decided(self, conversation: str | None, limit: int, cursor: str | None = None) -> list[Action]:
        """The latest decision first. `cursor` is the id of the last action on the page before."""
        return list(
            map(unpack_action, self._rows_of(conversation, "desk_decided", limit=limit, cursor=cursor))
        )

    def revisions_around(self, conversation: str, revision: int, limit: int) -> list[int]:
        """Of so many turns up to that revision, and so many after it. Those that are set aside count."""
        return self._rows_of(conversation, "desk_revisions", revision=revision, limit=limit)

    def actions_of_turns(self, conversation: str, turns: list[StoredTurn]) -> list[tuple[Action, list[int]]]:
        """The actions that their calls may stand for, each with the revisions of the turns it is known to belong to."""
        if not (tools := {storable(call.name) for stored in turns for call in stored.turn.tools}):
            return []
        span = {"first": turns[0].revision, "last": turns[-1].revision, "at": turns[len(turns) // 2].turn.at}
        rows = self._rows_of(conversation, "desk_actions_of_turns", tools=list(tools), **span)
        return [(unpack_action(action), revisions) for action, revisions in rows]
