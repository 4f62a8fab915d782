"""Moves whole conversations: out of the store, into it, and into one another."""

from collections import defaultdict
from typing import Any

from tembory_nodes.contract.errors import ConversationBusy, NotFound
from tembory_nodes.contract.values import Name
from tembory_nodes.store import packing
from tembory_nodes.store.archive import Archive, ArchivedAction, ArchivedTurn
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.postgres.vectors import VectorSpaces
from tembory_nodes.store.types import (
    Fact,
    Vectors,
)


class Transfer(VectorSpaces):
    def export(self, conversation: Name, user: Name | None = None) -> Archive:
        """A whole conversation. If others share it with `user`, only that user's part."""
        return self.database.run(lambda session: self._export(session, conversation, user), atomic=True)

    def restore(self, archive: Archive) -> int:
        """Add what the conversation lacks, all or nothing. Returns the number of new turns."""
        for space in {vectors.space for archived in archive.turns for vectors in archived.vectors}:
            self._prepare_vectors(space)
        return self.database.run(
            lambda session: self._restore(session, archive.conversation, archive), atomic=True
        )

    def link(self, conversation: Name, alias: Name) -> None:
        """Make `alias` another name of the conversation, and move its history there."""

        def work(session: Session) -> None:
            target = session.one("lock_conversation", project=self.project, conversation=conversation)["id"]
            session.one("lock_name", project=self.project, alias=alias)
            source = self._find(session, alias)
            if source is None:
                session.one("add_alias", project=self.project, alias=alias, id=target)
            elif source != target:
                archive = self._export(session, alias, None)
                if session.one("is_busy", id=source):
                    raise ConversationBusy(
                        f"{alias} has a turn or an action running. Link it once that ends."
                    )
                session.one("move_drafts", source=source, target=target)
                session.one("erase_conversation", project=self.project, conversation=alias)
                aliases = [archive.conversation, *archive.aliases]
                self._restore(session, conversation, archive.model_copy(update={"aliases": aliases}))

        self.database.run(work, atomic=True)

    def _export(self, session: Session, conversation: str, user: str | None) -> Archive:
        found = self._find(session, conversation)
        if found is None or not session.one("hold_conversation", id=found):
            raise NotFound(f"There is no conversation {conversation}. See `tembory conversations list`.")
        row = session.one("export_conversation", id=found, user=user)
        turns = {stored.revision: stored.turn for stored in self._every_turn(session, found)}
        vectors = defaultdict(list)
        if session.one("has_table", table="vectors"):
            for entry in session.all("export_vectors", id=found):
                vectors[entry["revision"]].append(Vectors(entry["space"], entry["chunks"]))
        archive = Archive(
            conversation=row["conversation"],
            aliases=row["aliases"],
            turns=[
                ArchivedTurn(
                    **receipt, turn=turns.get(receipt["revision"]), vectors=vectors[receipt["revision"]]
                )
                for receipt in row["receipts"]
            ],
            summary=row["summary"] and packing.unpack_summary(row["summary"]),
            facts=list(map(packing.unpack_fact, row["facts"])),
            actions=list(map(_archived_action, row["actions"])),
            calls=row["calls"],
        )
        return _part_of(archive, user) if row["shared"] else archive

    def _restore(self, session: Session, conversation: str, archive: Archive) -> int:
        target = session.one("lock_conversation", project=self.project, conversation=conversation)
        found, was_empty, last = target["id"], target["revision"] == 0, target["revision"]
        renumbered, added = {}, 0
        for archived in archive.turns:
            revision = archived.revision if was_empty else last + 1
            if self._restore_turn(session, conversation, target, revision, archived):
                last = renumbered[archived.revision] = revision
                added += archived.turn is not None
        session.one("import_revision", id=found, revision=last)
        if archive.summary and was_empty:
            session.one(
                "import_summary",
                **vars(archive.summary),
                id=found,
                body=packing.pack_summary(archive.summary),
            )
        for fact in archive.facts:
            revision = fact.revision if was_empty else renumbered.get(fact.revision, last)
            self._restore_fact(session, found, fact, revision)
        for entry in archive.actions:
            self._restore_action(session, found, entry)
        for call in archive.calls:
            session.one("import_call", id=found, **vars(call))
        for alias in archive.aliases:
            session.one("add_alias", project=self.project, alias=alias, id=found)
        return added

    def _restore_turn(
        self,
        session: Session,
        conversation: str,
        target: dict[str, Any],
        revision: int,
        archived: ArchivedTurn,
    ) -> bool:
        place = {"id": target["id"], "revision": revision}
        if not session.one(
            "import_receipt", **place, key_hash=archived.key_hash, content_hash=archived.content_hash
        ):
            return False
        if turn := archived.turn:
            session.one(
                "import_turn",
                **place,
                **self._turn_columns(turn),
                **self._term_columns(turn, target["language"]),
            )
            for vectors in archived.vectors:
                self._add_vectors(session, conversation, revision, vectors)
        return True

    def _restore_fact(self, session: Session, found: int, fact: Fact, revision: int) -> None:
        columns = vars(fact) | {
            "project": self.project,
            "id": found,
            "scope": "user" if fact.user else "conversation",
            "revision": revision,
            "value": None if fact.value is None else packing.packed_text(fact.value),
            "chars": packing.fact_chars(fact.key, fact.value),
        }
        session.one("retire_fact", **columns)
        session.one("import_fact", **columns)

    def _restore_action(self, session: Session, found: int, entry: ArchivedAction) -> None:
        action = entry.action
        values = {
            name: None if action.expired else packing.packed_text(getattr(action, name))
            for name in ("arguments", "result", "error")
        }
        session.one(
            "import_action",
            **vars(entry) | vars(action) | values,
            project=self.project,
            conversation_id=found,
        )


def _archived_action(row: dict[str, Any]) -> ArchivedAction:
    if row["action"]["status"] == "running":
        row["action"]["status"] = "unknown"  # Its report will go to this store, not to the copy.
    return ArchivedAction.parse(row | {"action": packing.unpack_action(row["action"])})


def _part_of(archive: Archive, user: str | None) -> Archive:
    """One user's part of a shared conversation. The summary mixes everyone's words, so it stays behind."""
    turns = [archived for archived in archive.turns if archived.turn and archived.turn.user == user]
    revisions = {archived.revision for archived in turns}
    return Archive(
        conversation=archive.conversation,
        turns=turns,
        facts=[
            fact for fact in archive.facts if (fact.user == user if fact.user else fact.revision in revisions)
        ],
        actions=[entry for entry in archive.actions if entry.action.user == user],
    )
