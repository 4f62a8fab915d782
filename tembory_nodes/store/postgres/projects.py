"""Managing a project: its settings and records, and listing, moving and erasing whole conversations."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from tembory_nodes.contract.errors import ConversationBusy, NotFound, StoreError
from tembory_nodes.contract.values import Json, Name, compact, to_json_value
from tembory_nodes.store import packing
from tembory_nodes.store.archive import Archive, ArchivedAction, ArchivedNotice, ArchivedTurn, SetAsideTurn
from tembory_nodes.store.postgres.cleanup import steps
from tembory_nodes.store.postgres.search import Search
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.search.index import index_of
from tembory_nodes.store.types import (
    ConversationInfo,
    Count,
    Cursor,
    Fact,
    ProjectSettings,
    Record,
    Seconds,
    StoredTurn,
    Underway,
    Vectors,
    WaitingMessage,
)


class Projects(Search):
    def settings(self) -> ProjectSettings:
        """The project's budget, language, retention and time zone."""
        return ProjectSettings.parse(self._one("project_settings") or {})

    def configure(self, settings: ProjectSettings) -> None:
        """Replace the settings. A new language rebuilds the search terms."""
        self._one("configure_project", **vars(settings))
        self.update_index()

    def conversations(
        self,
        containing: str = "",
        user: Name | None = None,
        limit: Count = 100,
        offset: Count = 0,
        cursor: Cursor | None = None,
    ) -> list[ConversationInfo]:
        """List conversations, the most recently active first. `containing` matches the id or the user.

        Writes change that order, so pages by `offset` can miss some. For stable pages, newest first, pass
        the `cursor` 0 and then that of each page's last entry.
        """
        wanted = {"containing": containing, "user": user, "limit": limit, "offset": offset, "cursor": cursor}
        query = "list_conversations" if cursor is None else "page_conversations"
        rows = self._ask(self.database.all, query, project=self.project, **wanted)
        return list(map(packing.unpack_conversation, rows))

    def conversation(self, conversation: Name) -> ConversationInfo | None:
        """One conversation, by its id or an alias."""
        rows = self._rows_of(conversation, "show_conversation")
        return packing.unpack_conversation(rows[0]) if rows else None

    def erase(self, conversation: Name) -> bool:
        """Delete a conversation and all that derives from it. False if there was none."""
        return bool(self._one("erase_conversation", conversation=conversation))

    def erase_user(self, user: Name) -> int:
        """Delete a user's conversations, and their part of shared ones. Returns how many there were."""
        self._one("fence_user", user=user)
        erased: set[int] = set()
        # Each conversation has its own transaction. A link may move the user's turns meanwhile, so look again.
        while theirs := set(self.database.all("conversations_of", project=self.project, user=user)) - erased:
            for conversation_id in theirs:
                self._one("erase_part", id=conversation_id, user=user)
            erased |= theirs
        return len(erased)

    def get_record(self, kind: Name, key: Name) -> Record | None:
        """Read a short-lived JSON value."""
        row = self._one("get_record", kind=kind, key=key)
        return Record(packing.unpack(row[0]), age_seconds=row[1]) if row else None

    def put_record(
        self,
        kind: Name,
        key: Name,
        value: Json,
        ttl_seconds: Seconds,
        conversation: Name | None = None,
        user: Name | None = None,
        underway: Underway | None = None,
    ) -> None:
        """Store a short-lived JSON value. With a conversation, it is erased and expires together with that."""
        held = {"value": packing.packed_text(value), "ttl_seconds": float(ttl_seconds)}
        owner = {"conversation": conversation, "user": user}
        self._change("put_record", underway, kind=kind, key=key, **owner, **held)

    def maintain(self) -> int:
        """Clean up every project of the database now. Returns how many conversations had expired records."""
        return len(set(steps(self.database)) - {0})

    @contextmanager
    def scratch_project(self) -> Iterator[str]:
        """A temporary project with this one's budget, language and time zone. Its writes don't wait for the disk."""
        name = f"scratch-{uuid4().hex}"
        self.database.one("create_scratch", **vars(self.settings()), project=name)
        try:
            yield name
        finally:
            with suppress(StoreError):  # Clean-up removes what is left.
                while not self.database.one("erase_some_of_project", project=name):
                    pass

    def export(self, conversation: Name, user: Name | None = None) -> Archive:
        """A whole conversation. If others share it with `user`, only that user's part."""
        return self.database.run(lambda session: self._export(session, conversation, user), atomic=True)

    def restore(self, archive: Archive) -> int:
        """Add what the conversation lacks, all or nothing. Returns the number of new turns."""
        for space in {vectors.space for archived in archive.turns for vectors in archived.vectors}:
            self._prepare_vectors(space)
        return self.database.run(lambda session: self._restore(session, archive), atomic=True)

    def link(self, conversation: Name, alias: Name) -> None:
        """Make `alias` another name of the conversation, and move its history there."""

        def work(session: Session) -> None:
            target = self._lock(session, conversation)["id"]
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
                session.one("delete_conversation", id=source)
                names = {"conversation": conversation, "aliases": [archive.conversation, *archive.aliases]}
                self._restore(session, archive.model_copy(update=names))

        self.database.run(work, atomic=True)

    def _export(self, session: Session, conversation: str, user: str | None) -> Archive:
        conversation_id = self._find(session, conversation)
        if conversation_id is None or not session.one("hold_conversation", id=conversation_id):
            raise NotFound(f"There is no conversation {conversation}. See `tembory conversations list`.")
        row = session.one("export_conversation", id=conversation_id, user=user)
        every = list(_every_turn(session, conversation_id))
        turns = {stored.revision: stored.turn for stored in every if not stored.set_aside}
        vectors = defaultdict(list)
        if session.one("has_table", table="vectors"):
            for entry in session.all("export_vectors", id=conversation_id):
                vectors[entry["revision"]].append(Vectors(entry["space"], entry["chunks"]))
        archive = Archive(
            conversation=row["conversation"],
            aliases=row["aliases"],
            is_group=row["is_group"],
            turns=[
                ArchivedTurn(
                    revision=receipt["revision"],
                    key_hash=receipt["key_hashes"][0],
                    more_key_hashes=receipt["key_hashes"][1:],
                    content_hash=receipt["content_hash"],
                    turn=turns.get(receipt["revision"]),
                    vectors=vectors[receipt["revision"]],
                )
                for receipt in row["receipts"]
            ],
            set_aside=[
                SetAsideTurn(revision=stored.revision, turn=stored.turn, set_aside=stored.set_aside)
                for stored in every
                if stored.set_aside
            ],
            inbox=list(map(_archived_message, session.all("list_inbox", id=conversation_id))),
            pause=row["pause"] and packing.unpack_pause(row["pause"]),
            summary=row["summary"] and packing.unpack_summary(row["summary"]),
            facts=list(map(packing.unpack_fact, row["facts"])),
            actions=list(map(_archived_action, row["actions"])),
            calls=row["calls"],
            stopped_calls=row["stopped_calls"],
            model_calls=row["model_calls"],
            notices=[ArchivedNotice.parse(packing.unpack_notice(notice)) for notice in row["notices"]],
        )
        return _part_of(archive, user) if row["shared"] else archive

    def _restore(self, session: Session, archive: Archive) -> int:
        target = self._lock(session, archive.conversation)
        conversation_id, was_empty, last = target["id"], target["revision"] == 0, target["revision"]
        renumbered: dict[int, int] = {}
        added = 0
        # A turn that is set aside has no key, so turns of these times are compared by content instead.
        keyless_times = set(session.all("times_set_aside", id=conversation_id))
        keyless_times |= set() if was_empty else {archived.turn.at for archived in archive.set_aside}
        every: list[ArchivedTurn | SetAsideTurn] = [*archive.turns, *archive.set_aside]
        for archived in sorted(every, key=lambda archived: archived.revision):
            turn = archived.turn
            revision = renumbered.get(archived.revision) or (archived.revision if was_empty else last + 1)
            if (
                turn
                and turn.at in keyless_times
                and session.one("holds_turn", id=conversation_id, **self._turn_columns(turn))
            ):
                continue
            if self._restore_turn(session, target, archived, revision):
                last = renumbered[archived.revision] = revision
                added += turn is not None
        for message in archive.inbox:
            self._restore_message(session, conversation_id, message)
        # Repeating an import must not pause a conversation that has been resumed since.
        if archive.pause and (was_empty or added or not every):
            reason = packing.packed_text(archive.pause.reason)
            session.one("import_pause", id=conversation_id, **vars(archive.pause) | {"reason": reason})
        session.one("import_revision", id=conversation_id, revision=last, is_group=archive.is_group)
        if archive.summary and was_empty:
            body = packing.pack_summary(archive.summary)
            session.one("import_summary", **vars(archive.summary), id=conversation_id, body=body)
        for fact in archive.facts:
            revision = fact.revision if was_empty else renumbered.get(fact.revision, last)
            self._restore_fact(session, conversation_id, fact, revision)
        self._restore_actions(session, conversation_id, archive.actions)
        self._restore_calls_and_notices(session, conversation_id, archive)
        for call in archive.model_calls:
            counted = {"id": conversation_id, "tokens": compact(packing.pack_tokens([call]))}
            session.one(
                "import_model_call", **vars(call) | counted | {"revision": renumbered.get(call.revision or 0)}
            )
        for alias in archive.aliases:
            session.one("add_alias", project=self.project, alias=alias, id=conversation_id)
        return added

    def _restore_turn(
        self, session: Session, target: dict[str, Any], archived: ArchivedTurn | SetAsideTurn, revision: int
    ) -> bool:
        """Add one turn. Returns False if the conversation already has it."""
        place = {"id": target["id"], "revision": revision}
        if isinstance(archived, SetAsideTurn):
            mark = {"set_aside_at": archived.set_aside.at, "by": archived.set_aside.by}
            session.one("import_set_aside", **place, **self._turn_columns(archived.turn), **mark)
            return True
        add_receipt = partial(session.one, "import_receipt", **place, content_hash=archived.content_hash)
        if not add_receipt(key_hash=archived.key_hash):
            return False
        for key_hash in archived.more_key_hashes:
            add_receipt(key_hash=key_hash)
        if turn := archived.turn:
            index = compact(index_of(turn, target["name"], target["language"]))
            session.one("import_turn", **place, **self._turn_columns(turn), index=index)
            for vectors in archived.vectors:
                self._add_vectors(session, target["name"], revision, vectors)
        return True

    def _restore_message(self, session: Session, conversation_id: int, message: WaitingMessage) -> None:
        columns = self._turn_columns(message.turn)
        columns.update(sender=packing.sender_hash(message.turn), bytes=len(columns["body"].encode()))
        burst = {"key_hash": message.key_hash, "token": message.token, "failed": message.status == "failed"}
        session.one("import_message", id=conversation_id, **burst, **columns)

    def _restore_calls_and_notices(self, session: Session, conversation_id: int, archive: Archive) -> None:
        place = {"project": self.project, "conversation_id": conversation_id}
        for call in archive.calls:
            session.one("import_call", id=conversation_id, **vars(call))
        for stopped in archive.stopped_calls:
            session.one("import_stopped_call", **place, **vars(stopped))
        for notice in archive.notices:
            body = compact({name: packing.pack(value) for name, value in notice.data.items()})
            session.one("import_notice", **place, **vars(notice), body=body)

    def _lock(self, session: Session, conversation: str) -> Any:
        return session.one("lock_conversation", project=self.project, conversation=conversation)

    def _restore_fact(self, session: Session, conversation_id: int, fact: Fact, revision: int) -> None:
        owner = {
            "project": self.project,
            "id": conversation_id,
            "scope": "user" if fact.user else "conversation",
        }
        columns = vars(fact) | packing.fact_columns(fact.key, fact.value) | owner | {"revision": revision}
        session.one("retire_fact", **columns)
        session.one("import_fact", **columns)

    def _restore_actions(self, session: Session, conversation_id: int, entries: list[ArchivedAction]) -> None:
        added = defaultdict(list)
        for entry in entries:
            if owner := self._restore_action(session, conversation_id, entry):
                added[owner, entry.call_hash].append(entry.action.id)
        for (owner, call_hash), ids in added.items():
            session.one("order_attempts", project=self.project, owner=owner, call_hash=call_hash, added=ids)

    def _restore_action(self, session: Session, conversation_id: int, entry: ArchivedAction) -> Any:
        """Add one action. Returns its owner in the ledger, or None if it was there already."""
        action = entry.action
        values = {
            name: None if action.expired else packing.packed_text(getattr(action, name))
            for name in ("arguments", "result", "error")
        }
        decisions = compact(to_json_value(action.decisions)) if action.decisions else None
        columns = vars(entry) | vars(action) | values | {"decisions": decisions}
        return session.one("import_action", project=self.project, conversation_id=conversation_id, **columns)


def _every_turn(session: Session, conversation_id: int) -> Iterator[StoredTurn]:
    after = 0
    while page := session.all("page_all_turns", id=conversation_id, after=after, limit=500):
        yield from map(packing.unpack_turn, page)
        after = page[-1][0]


def _archived_message(row: dict[str, Any]) -> WaitingMessage:
    """A waiting message is exported as abandoned, since the copy won't get its answer. Its token is hashed."""
    message = packing.unpack_message(row)
    status: Any = "failed" if message.status == "failed" else "abandoned"
    return replace(message, token=packing.key_hash(message.token).hex(), status=status)


def _archived_action(row: dict[str, Any]) -> ArchivedAction:
    if row["action"]["status"] == "running":
        row["action"]["status"] = "unknown"  # Its report will go to this store, not to the copy.
    elif row["action"]["status"] == "lapsed":
        row["action"]["settled_at"] = row["action"]["settled_at"] or row["lapses_at"]
    return ArchivedAction.parse(row | {"action": packing.unpack_action(row["action"])})


def _part_of(archive: Archive, user: str | None) -> Archive:
    """One user's part of a shared conversation. The summary mixes everyone's words, so it stays behind."""
    turns = [archived for archived in archive.turns if archived.turn and archived.turn.user == user]
    revisions = {archived.revision for archived in turns}
    return Archive(
        conversation=archive.conversation,
        is_group=True,
        turns=turns,
        set_aside=[archived for archived in archive.set_aside if archived.turn.user == user],
        inbox=[message for message in archive.inbox if message.turn.user == user],
        facts=[
            fact
            for fact in archive.facts
            if (fact.set_by == user if fact.set_by else fact.revision in revisions)
        ],
        actions=[entry for entry in archive.actions if entry.action.user == user],
        stopped_calls=[stopped for stopped in archive.stopped_calls if stopped.user == user],
        model_calls=[call for call in archive.model_calls if call.user == user],
        notices=[notice for notice in archive.notices if notice.user == user],
    )
