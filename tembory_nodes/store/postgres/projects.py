"""A project's settings, its list of conversations, its short-lived records, and erasure."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any
from uuid import uuid4

from tembory_nodes.contract.errors import StoreError
from tembory_nodes.contract.values import Json, Name
from tembory_nodes.store.packing import packed_text, unpack
from tembory_nodes.store.postgres.base import Subject
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import (
    ConversationInfo,
    Count,
    ProjectSettings,
    Record,
    Seconds,
)


def _info(row: dict[str, Any]) -> ConversationInfo:
    row["last_at"] = row["last_at"] and datetime.fromisoformat(row["last_at"])
    return ConversationInfo(**row)


class Projects(Subject):
    def settings(self) -> ProjectSettings:
        """The project's budget, language and retention."""
        return ProjectSettings.parse(self._one("project_settings") or {})

    def configure(self, settings: ProjectSettings) -> None:
        """Replace the settings. A new language rebuilds the search terms."""
        self._one("configure_project", **vars(settings))
        for conversation in self.database.all("in_other_language", project=self.project):
            self.database.run(partial(self._rebuild_terms, conversation, settings.language), atomic=True)

    def _rebuild_terms(self, conversation: str, language: str, session: Session) -> None:
        found = session.one("lock_conversation", project=self.project, conversation=conversation)["id"]
        session.one("clear_terms", id=found, language=language)
        for stored in self._every_turn(session, found):
            session.one(
                "index_turn", id=found, revision=stored.revision, **self._term_columns(stored.turn, language)
            )

    def conversations(
        self, containing: str = "", user: Name | None = None, limit: Count = 100, offset: Count = 0
    ) -> list[ConversationInfo]:
        """The most recently active first. `containing` matches the id or the user."""
        self._one("sweep_project")
        wanted = {"containing": containing, "user": user, "limit": limit, "offset": offset}
        return list(
            map(_info, self.database.all("list_conversations", project=self.project, id=None, **wanted))
        )

    def conversation(self, conversation: Name) -> ConversationInfo | None:
        """One conversation, by its id or an alias."""
        rows = self._rows_of(conversation, "list_conversations", containing="", user=None, limit=1, offset=0)
        return _info(rows[0]) if rows else None

    def erase(self, conversation: Name) -> bool:
        """Delete a conversation and all that derives from it. False if there was none."""
        return bool(self._one("erase_conversation", conversation=conversation))

    def erase_user(self, user: Name) -> int:
        """Delete a user's conversations, and their part of shared ones. Returns how many there were."""
        return int(self._one("erase_user", user=user))

    def get_record(self, kind: Name, key: Name) -> Record | None:
        """Read a short-lived JSON value."""
        row = self._one("get_record", kind=kind, key=key)
        return Record(unpack(row[0]), age_seconds=row[1]) if row else None

    def put_record(
        self, kind: Name, key: Name, value: Json, ttl_seconds: Seconds, conversation: Name | None = None
    ) -> None:
        """Set one. With a conversation, it is erased and expires along with that."""
        held = {"value": packed_text(value), "ttl_seconds": float(ttl_seconds)}
        self._one("put_record", kind=kind, key=key, conversation=conversation, **held)

    def maintain(self) -> int:
        """Sweep every project of the database. Returns how many conversations had expired records."""
        return int(self.database.one("maintain"))

    @contextmanager
    def scratch_project(self) -> Iterator[str]:
        """A project with this one's budget and language, whose writes don't wait for the disk."""
        name = f"scratch-{uuid4().hex}"
        self.database.one("create_scratch", **vars(self.settings()), project=name)
        try:
            yield name
        finally:
            with suppress(StoreError):  # Maintenance removes what is left.
                self.database.one("erase_project", project=name)
