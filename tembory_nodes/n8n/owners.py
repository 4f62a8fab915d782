"""Keeps apart the conversations of memories that share a session key, but not a store in n8n."""

from tembory_nodes.client import Tembory
from tembory_nodes.n8n.memories import identity_of, kept_apart
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import Workflow

_TURNS_BACK = 50
_OWNER, _OWNER_SECONDS = "n8n_owner", 366 * 86_400


class Owners:
    """The first owner to use a key has it as it is. With a project, the turns stored there came first."""

    def __init__(self, tembory: Tembory | None = None) -> None:
        self._tembory = tembory
        self._owners: dict[str, str] = {}

    def conversation(self, key: str, owner: str) -> str:
        if key not in self._owners and self._tembory:
            found, _ = owned_conversation(self._tembory, key, owner)
            if found != key:
                return found
        return key if self._owners.setdefault(key, owner) == owner else kept_apart(key, owner)


def owned_conversation(tembory: Tembory, key: str, owner: str | None) -> tuple[str, bool]:
    """The conversation's id, and whether it is settled. The first owner to use a key has it as it is."""
    if owner is None or (found := stored_owner(tembory, key)) == owner:
        return key, True
    # The first owner's conversation may have been erased since.
    if found or tembory.store.conversation(kept_apart(key, owner)):
        return kept_apart(key, owner), True
    return key, False


def guarded_conversation(tembory: Tembory, key: str, workflow: Workflow) -> str:
    """Two bots may know one chat id. An agent without memory stores no turn, so a record says who came first."""
    own, record = identity_of(workflow), tembory.store.get_record(_OWNER, key)
    first = record.value if record else stored_owner(tembory, key)
    if first is None:
        tembory.store.put_record(_OWNER, key, own, _OWNER_SECONDS, key)
    return key if first is None or f"{first}/".startswith(f"{own}/") else kept_apart(key, own)


def stored_owner(tembory: Tembory, conversation: str) -> str | None:
    """Turns that were not written for an n8n memory name no owner."""
    for limit in (1, _TURNS_BACK):
        turns = tembory.store.latest_turns(conversation, limit)
        owners = (text_at(stored.turn.metadata, "n8n", "workflow") for stored in turns)
        if (owner := next(filter(None, owners), None)) or not turns:
            return owner
    return None
