"""A conversation's memory: the log of turns, their leases, drafts and vectors, the summary and the facts."""

from dataclasses import replace
from typing import Any, Literal

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Receipt, Turn, turn_id
from tembory_nodes.contract.usage import Usage
from tembory_nodes.contract.values import Name, compact, fast_compact, sendable
from tembory_nodes.store import packing
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.postgres.index_copy import Written
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.postgres.windows import Windows
from tembory_nodes.store.search.index import index_of
from tembory_nodes.store.search.query import Locale
from tembory_nodes.store.types import (
    Budget,
    Count,
    Cursor,
    Draft,
    Fact,
    FactChange,
    FactKind,
    Lease,
    Opening,
    Seconds,
    StoredTurn,
    Summary,
    Underway,
    Vectors,
    WindowRequest,
)


def _receipt(conversation: str, revision: int, digest: str, duplicate: bool) -> Receipt:
    place = {"conversation": conversation, "turn_id": turn_id(revision), "revision": revision}
    return Receipt.trusted(place | {"content_hash": f"sha256:{digest}", "duplicate": duplicate})


class Conversations(Windows):
    def write(
        self,
        conversation: Name,
        turn: Turn,
        key: str,
        expected_revision: Count | None = None,
        token: Name | None = None,
        vectors: Vectors | None = None,
        remains: Draft | None = None,
        underway: Underway | None = None,
        notify: bool = False,
    ) -> Receipt:
        """Append a turn, once per key. With `token`, the write needs that lease, and ends it and its draft.

        `notify` is for a colleague's reply that the host program has yet to send to the customer.
        """
        aged, columns = packing.aging(underway), self._turn_columns(turn)
        digest = packing.content_hash(turn)
        columns.update(
            project=self.project,
            conversation=conversation,
            key_hash=key_hash(key),
            content_hash=digest,
            expected_revision=expected_revision,
            token=token,
            remains=remains and packing.pack_draft(remains),
            tokens=compact(packing.pack_tokens(turn.tokens)) if turn.tokens else None,
        )
        if vectors:
            self._prepare_vectors(vectors.space)

        def write(locale: Locale) -> Any:
            index = index_of(turn, conversation, locale.language)
            columns["index"] = fast_compact(index)

            def work(session: Session) -> Any:
                _, revision, duplicate, _ = row = session.one("write_turn", underway=aged(), **columns)
                if vectors and not duplicate:
                    self._add_vectors(session, conversation, revision, vectors)
                if notify and not duplicate:
                    session.one(
                        "notify_reply", project=self.project, conversation=conversation, revision=revision
                    )
                return row

            return *self._ask(self.database.run, work, atomic=notify or vectors is not None), index["rows"]

        name, revision, duplicate, at, rows = self._indexed(write)
        if not duplicate:
            self._note_write(conversation, Written(revision, at, rows))
        return _receipt(name, revision, digest.hex(), duplicate)

    def count_tokens(
        self,
        conversation: Name,
        tokens: list[Usage],
        user: Name | None = None,
        underway: Underway | None = None,
        is_summary: bool = False,
    ) -> None:
        """Count model calls that no write or draft includes. Each needs an id, by which it counts only once."""
        packed = compact(packing.pack_tokens(tokens))
        self._change(
            "count_tokens",
            underway,
            conversation=conversation,
            user=user,
            tokens=packed,
            is_summary=is_summary,
        )

    def turns(
        self, conversation: Name, after: Count = 0, limit: Count = 200, with_set_aside: bool = False
    ) -> list[StoredTurn]:
        """A page of turns, oldest first. Only an empty page means the end."""
        query = "page_all_turns" if with_set_aside else "page_turns"
        return list(map(packing.unpack_turn, self._rows_of(conversation, query, after=after, limit=limit)))

    def revision_under(self, conversation: Name, key: str) -> int | None:
        """The revision of the turn that was written under this key."""
        revision: int | None = self._one("revision_under", conversation=conversation, key_hash=key_hash(key))
        return revision

    def open_turn(self, conversation: Name, lease: Lease, read: WindowRequest | None = None) -> Opening:
        """Join the conversation's queue, or ask again. A waiter must ask every few seconds.

        If the lease is granted, the window for `read` comes in the same round trip.
        """
        asked = vars(lease) | {
            "conversation": conversation,
            "key_hash": key_hash(lease.key),
            "holder_hash": None if lease.holder is None else key_hash(f"{lease.holder}\0{lease.key}"),
            "seconds": float(lease.seconds),
            "message": self._for_burst(lease.message),
        }
        row: Any = None

        def open_and_load(**given: Any) -> Any:
            nonlocal row
            row, answer = self._one("open_turn_and_load", **given | asked)
            return answer

        if read is None:
            row, window = self._one("open_turn", **asked), None
        else:
            window = self._load_by(open_and_load, conversation, replace(read, user=lease.user))
        row.pop("id", None)
        if row["status"] != "duplicate":
            draft = packing.unpack_draft(row["draft"]) if row.get("draft") else None
            burst = list(map(packing.unpack_message, row.get("burst") or ()))
            return Opening(**row | {"draft": draft, "burst": burst, "window": window})
        name, revision, digest = row["receipt"]
        first = packing.unpack_turn(row["turn"]).turn if row["turn"] else None
        return Opening("duplicate", _receipt(name, revision, digest, duplicate=True), first)

    def _for_burst(self, message: Turn | None) -> str | None:
        """Pack a message for a burst. A burst may take half of `max_turn_bytes`, which leaves room for its answer."""
        if message is None:
            return None
        size = len(self._turn_columns(message)["body"].encode())
        sizes = {"bytes": size, "most_bytes": self.limits.max_turn_bytes // 2}
        return compact({"sender": packing.sender_hash(message), "body": packing.pack_turn(message), **sizes})

    def renew_turn(self, conversation: Name, key: str, token: Name) -> None:
        """Extend a lease, or raise `lease_lost`."""
        self._one("renew_turn", conversation=conversation, key_hash=key_hash(key), token=token)

    def release_turn(self, conversation: Name, token: Name, discard: bool = False) -> None:
        """Give up a lease, or a place in the queue. `discard` deletes its draft too."""
        self._one("release_turn", conversation=conversation, token=token, discard=discard)

    def lapse_turn(self, conversation: Name, token: Name) -> None:
        """Let a lease run out now. It can be renewed until another turn takes the conversation."""
        self._one("lapse_turn", conversation=conversation, token=token)

    def save_draft(self, conversation: Name, draft: Draft) -> None:
        """Save an open turn under its lease, or raise `lease_lost`. Saving it as paused gives the lease up."""
        held = {"key_hash": key_hash(draft.key), "token": draft.token}
        self._one("save_draft", conversation=conversation, draft=packing.pack_draft(draft), **held)

    def drafts(self, conversation: Name, cues: list[Name]) -> list[Draft]:
        """List the drafts, newest first. An ended draft is listed only if it is the newest or has one of the cues."""
        rows = self._ask(
            self.database.all, "list_drafts", project=self.project, conversation=conversation, cues=cues
        )
        return list(map(packing.unpack_draft, rows))

    def lease_summary(
        self, conversation: Name, read_id: Cursor, version: Count, token: Name, seconds: Seconds
    ) -> bool:
        """Become the one reader that consolidates this version of the summary. `read_id` is `Window.id`."""
        lease = {"read_id": read_id, "token": token, "seconds": float(seconds)}
        return bool(self._one("lease_summary", conversation=conversation, version=version, **lease))

    def save_summary(
        self,
        conversation: Name,
        read_id: Cursor,
        summary: Summary,
        facts: list[FactChange],
        token: Name | None = None,
    ) -> bool:
        """Store the summary and end its lease. Returns False if `summary.version` is no longer the latest."""
        changes = [vars(change) | packing.pack_fact(change.key, change.value) for change in facts]
        columns = vars(summary) | {"body": packing.pack_summary(summary), "facts": compact(changes)}
        return bool(
            self._one("save_summary", conversation=conversation, read_id=read_id, token=token, **columns)
        )

    def fail_summary(self, conversation: Name, token: Name, error: str, pause_seconds: Seconds) -> None:
        """End the lease, and make reads back off."""
        error = sendable(error[:500]).replace("\0", "")
        self._one(
            "fail_summary", conversation=conversation, token=token, error=error, pause_seconds=pause_seconds
        )

    def change_fact(
        self,
        conversation: Name,
        kind: FactKind,
        key: Name,
        value: str | None,
        user: Name | None = None,
        scope: Literal["conversation", "user"] = "conversation",
        underway: Underway | None = None,
        budget_chars: Budget | None = None,
    ) -> bool:
        """Set a fact explicitly, or forget it with its history. True if it had a value.

        Facts must leave room in the project's budget, and in `budget_chars`.
        """
        if scope == "user" and user is None:
            raise InvalidInput("A fact in the user's scope needs a user. Pass user= with the conversation.")
        columns = packing.fact_columns(key, value)
        self._check_size(columns["value"] or "", "fact")
        owner = {"conversation": conversation, "user": user, "scope": scope, "budget_chars": budget_chars}
        return bool(self._change("change_fact", underway, kind=kind, **owner, **columns))

    def facts(self, conversation: Name, user: Name | None = None, history: bool = False) -> list[Fact]:
        """The conversation's facts and pending items, and the user's."""

        def work(session: Session) -> list[Any]:
            found = self._find(session, conversation)
            return session.all("list_facts", project=self.project, id=found, user=user, history=history)

        return list(map(packing.unpack_fact, self.database.run(work)))

    def count_unembedded(self, space: Name) -> dict[str, int]:
        """How many turns lack a vector for each passage in this space, per conversation."""
        space_id, _ = self._space(space)
        self.update_index()  # The count needs each turn's number of passages, which the index holds.
        return dict(self.database.all("count_unembedded", project=self.project, space_id=space_id))

    def unembedded(self, conversation: Name, space: Name, after: Count, limit: Count) -> list[StoredTurn]:
        """A page of the turns that `count_unembedded` counts."""
        space_id, _ = self._space(space)
        rows = self._rows_of(conversation, "page_unembedded", space_id=space_id, after=after, limit=limit)
        return list(map(packing.unpack_turn, rows))

    def add_vectors(
        self, conversation: Name, revision: Count, vectors: Vectors, underway: Underway | None = None
    ) -> None:
        """Give a stored turn its vectors in a space."""

        def work(session: Session) -> None:
            self._add_vectors(session, conversation, revision, vectors)
            place = {"project": self.project, "conversation": conversation, "user": None}
            session.one("check_underway", **place, underway=aged())

        aged = packing.aging(underway)
        self._prepare_vectors(vectors.space)
        self._ask(self.database.run, work, atomic=True)
