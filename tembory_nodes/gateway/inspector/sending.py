"""Whether replies and notices are being delivered, as far as this gateway can tell."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tembory_nodes.contract.notices import Undelivered
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.postgres import PostgresStore

_USUAL_WAIT = timedelta(minutes=2)


class Sending(NamedTuple):
    receiver: str | None
    """The kind of receiver. It is None if this gateway knows of none, though another process may."""
    undelivered: Undelivered
    is_stuck: bool


def sending_of(store: PostgresStore) -> Sending:
    left = store.undelivered()
    receiver = "webhook" if left.has_webhook else "plugin" if registry().notice_hooks() else None
    is_late = left.oldest_at is not None and datetime.now(UTC) - left.oldest_at > _USUAL_WAIT
    return Sending(receiver, left, left.last_error is not None or (is_late and receiver is not None))
