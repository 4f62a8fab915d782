"""The notices of one project. SQL writes them, and the courier delivers them."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import Any, TypeVar, cast

from tembory_nodes.contract.notices import Undelivered
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.postgres.courier import courier_for
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.receivers import WEBHOOK

Method = TypeVar("Method", bound=Callable[..., Any])


def count_undelivered(session: Session, project: str, settings: Settings) -> Undelivered:
    has_webhook = settings.webhook_of(project) is not None
    row = session.one("undelivered", project=project, needed=[WEBHOOK] * has_webhook)
    oldest_at = row["oldest_at"] and datetime.fromisoformat(row["oldest_at"])
    return Undelivered(row["count"], oldest_at, row["last_error"], has_webhook)


class Outbox(Subject):
    def undelivered(self) -> Undelivered:
        """How many notices wait in the outbox, and why."""
        return self.database.run(lambda session: count_undelivered(session, self.project, self.limits))

    def deliver(self, wait_seconds: float | None = 0) -> None:
        """Send the notices that are due, without waiting for the next poll."""
        courier = courier_for(self.database, self.project, self.limits)
        courier.has_news = True
        courier.start_rounds()
        courier.wait(wait_seconds)


def then_deliver(method: Method) -> Method:
    """Decorate a method of the store that may write a notice, so that the notice is sent at once."""

    @wraps(method)
    def delivering(store: Outbox, /, *positional: Any, **named: Any) -> Any:
        result = method(store, *positional, **named)
        store.deliver()
        return result

    return cast(Method, delivering)
