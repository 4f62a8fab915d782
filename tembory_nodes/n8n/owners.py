"""Keeps apart the conversations of memories that share a session key, but not a store in n8n."""

from tembory_nodes.client import Tembory
from tembory_nodes.n8n.memories import identity_of, kept_apart
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import Workflow

_TURNS_BACK = 50
_OWNER, _OWNER_SECONDS = "n8n_owner", 366 * 86_400


class Owners:
    """Assigns conversation ids. The first owner to use a session key keeps it, and later owners get a suffix.

    If `tembory` is given, the owners of its stored turns count as first.
    """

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
    """The owner's conversation id for this session key, and whether that choice is final.

    The first owner to use a key keeps it. While no turn is stored, another owner may still come first.
    """
    if owner is None or (found := stored_owner(tembory, key)) == owner:
        return key, True
    # The first owner's conversation may have been erased since.
    if found or tembory.store.conversation(kept_apart(key, owner)):
        return kept_apart(key, owner), True
    return key, False


def guarded_conversation(tembory: Tembory, key: str, workflow: Workflow) -> str:
    """The conversation in which an agent without memory guards its actions.

    Two bots may see the same chat id. Such an agent stores no turn, so a record notes which workflow came
    first.
    """
    own, record = identity_of(workflow), tembory.store.get_record(_OWNER, key)
    first = record.value if record else stored_owner(tembory, key)
    if first is None:
        tembory.store.put_record(_OWNER, key, own, _OWNER_SECONDS, key)
    return key if first is None or f"{first}/".startswith(f"{own}/") else kept_apart(key, own)


def stored_owner(tembory: Tembory, conversation: str) -> str | None:
    """The owner that the latest turns name. Turns that were not written for an n8n memory name none."""
    for limit in (1, _TURNS_BACK):
        turns = tembory.store.latest_turns(conversation, limit)
        owners = (text_at(stored.turn.metadata, "n8n", "workflow") for stored in turns)
        if (owner := next(filter(None, owners), None)) or not turns:
            return owner
    return None
