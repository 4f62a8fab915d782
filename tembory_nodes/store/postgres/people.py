"""What people do to a conversation: taking it over, writing in bursts, and taking turns back."""

from tembory_nodes.contract.turns import Pause
from tembory_nodes.contract.values import Name
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.types import Count, Rewind, Seconds, StoredTurn, Underway, WaitingMessage


class People(Subject):
    def pause(
        self,
        conversation: Name,
        by: Name | None,
        seconds: Seconds | None = None,
        reason: str | None = None,
        user: Name | None = None,
        underway: Underway | None = None,
    ) -> Pause:
        """Have messages stored but not answered. Without `by`, the agent asks for a person, which sends a notice."""
        packed = None if reason is None else self._check_size(packing.packed_text(reason), "reason")
        given = {"by": by, "seconds": seconds and float(seconds), "reason": packed, "user": user}
        return packing.unpack_pause(self._change("pause", underway, conversation=conversation, **given))

    def resume(self, conversation: Name) -> bool:
        """End a pause. False if there was none."""
        return bool(self._one("resume", conversation=conversation))

    def inbox(self, conversation: Name) -> list[WaitingMessage]:
        """The messages of bursts that have no answer yet, oldest first."""
        return list(map(packing.unpack_message, self._rows_of(conversation, "list_inbox")))

    def latest_turns(self, conversation: Name, limit: Count) -> list[StoredTurn]:
        """The last turns, oldest first, with the last 50 that were set aside. Fewer come if they exceed 2 MB."""
        place = {"project": self.project, "conversation": conversation}
        return list(
            map(packing.unpack_turn, self._ask(self.database.all, "latest_turns", **place, limit=limit))
        )

    def rewind(self, conversation: Name, rewind: Rewind, token: Name) -> int:
        """Set turns aside, and return their number. The token must hold the conversation's lease."""
        return int(self._one("rewind", conversation=conversation, token=token, **vars(rewind)))
