"""Lists conversations in pages, so that no statement takes long and no write can make the list miss one."""

from datetime import UTC, datetime

from tembory_nodes.store import Store
from tembory_nodes.store.types import ConversationInfo

PAGE = 1000
_NEVER = datetime.min.replace(tzinfo=UTC)


def every_conversation(store: Store, containing: str = "", user: str | None = None) -> list[ConversationInfo]:
    """The most recently active first."""
    found: dict[str, ConversationInfo] = {}
    cursor = 0
    while page := store.conversations(containing, user, PAGE, cursor=cursor):
        found |= {info.id: info for info in page}
        cursor = page[-1].cursor
    return sorted(found.values(), key=lambda info: info.last_at or _NEVER, reverse=True)
