"""Keeps apart the conversations of memories that share a session key, but not a store in n8n."""

from tembory_nodes.client import Tembory
from tembory_nodes.n8n.memories import kept_apart
from tembory_nodes.n8n.shapes import text_at

_TURNS_BACK = 50


class Owners:
    """The first owner to use a key has it as it is. With a project, the turns stored there came first."""

    def __init__(self, tembory: Tembory | None = None) -> None:
        self._tembory = tembory
        self._owners: dict[str, str] = {}

    def conversation(self, key: str, owner: str) -> str:
        if key not in self._owners and self._tembory:
            if stored := stored_owner(self._tembory, key):
                self._owners[key] = stored
            elif self._tembory.store.conversation(kept_apart(key, owner)):
                return kept_apart(key, owner)  # The first owner's conversation was erased.
        return key if self._owners.setdefault(key, owner) == owner else kept_apart(key, owner)


def stored_owner(tembory: Tembory, conversation: str) -> str | None:
    """Turns that were not written for an n8n memory name no owner."""
    for limit in (1, _TURNS_BACK):
        turns = tembory.store.latest_turns(conversation, limit)
        owners = (text_at(stored.turn.metadata, "n8n", "workflow") for stored in turns)
        if (owner := next(filter(None, owners), None)) or not turns:
            return owner
    return None
