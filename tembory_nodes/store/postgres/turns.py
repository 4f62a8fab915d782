"""The log of turns, the leases that let one turn run at a time, and the drafts of open turns."""

from typing import Any

from tembory_nodes.contract.turns import Receipt, Turn, turn_id
from tembory_nodes.contract.values import Name
from tembory_nodes.store.packing import content_hash, key_hash, pack_draft, unpack_draft, unpack_turn
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.postgres.vectors import VectorSpaces
from tembory_nodes.store.types import (
    Count,
    Draft,
    Lease,
    Opening,
    StoredTurn,
    Vectors,
)


def _receipt(conversation: str, revision: int, digest: str, duplicate: bool) -> Receipt:
    place = {"conversation": conversation, "turn_id": turn_id(revision), "revision": revision}
    return Receipt.trusted(place | {"content_hash": f"sha256:{digest}", "duplicate": duplicate})


class Turns(VectorSpaces):
    def write(
        self,
        conversation: Name,
        turn: Turn,
        key: str,
        expected_revision: Count | None = None,
        token: Name | None = None,
        vectors: Vectors | None = None,
        remains: Draft | None = None,
    ) -> Receipt:
        """Append a turn, once per key. With a token, only under that lease, which ends along with its draft."""
        columns = self._turn_columns(turn)
        digest = content_hash(turn)
        columns.update(
            project=self.project,
            conversation=conversation,
            key_hash=key_hash(key),
            content_hash=digest,
            expected_revision=expected_revision,
            token=token,
            remains=remains and pack_draft(remains),
        )
        if vectors:
            self._prepare_vectors(vectors.space)

        def write(language: str) -> Any:
            terms = self._term_columns(turn, language)

            def work(session: Session) -> Any:
                _, revision, duplicate = row = session.one("write_turn", **columns, **terms)
                if vectors and not duplicate:
                    self._add_vectors(session, conversation, revision, vectors)
                return row

            return self.database.run(work, atomic=vectors is not None)

        name, revision, duplicate = self._in_language(write)
        return _receipt(name, revision, digest.hex(), duplicate)

    def turns(self, conversation: Name, after: Count = 0, limit: Count = 200) -> list[StoredTurn]:
        """A page of turns, oldest first. Only an empty page means the end."""
        return list(map(unpack_turn, self._rows_of(conversation, "page_turns", after=after, limit=limit)))

    def open_turn(self, conversation: Name, lease: Lease) -> Opening:
        """Join the conversation's queue, or ask again. A waiter must ask every few seconds."""
        row = self._one(
            "open_turn",
            conversation=conversation,
            key_hash=key_hash(lease.key),
            holder_hash=None if lease.holder is None else key_hash(f"{lease.holder}\0{lease.key}"),
            **vars(lease) | {"seconds": float(lease.seconds)},
        )
        if row["status"] != "duplicate":
            return Opening(**row | {"draft": unpack_draft(row["draft"]) if row.get("draft") else None})
        name, revision, digest = row["receipt"]
        first = unpack_turn(row["turn"]).turn if row["turn"] else None
        return Opening("duplicate", _receipt(name, revision, digest, duplicate=True), first)

    def renew_turn(self, conversation: Name, key: str, token: Name) -> None:
        """Extend a lease, or raise `lease_lost`."""
        self._one("renew_turn", conversation=conversation, key_hash=key_hash(key), token=token)

    def release_turn(self, conversation: Name, token: Name, discard: bool = False) -> None:
        """Give up a lease, or a place in the queue. `discard` deletes its draft too."""
        self._one("release_turn", conversation=conversation, token=token, discard=discard)

    def save_draft(self, conversation: Name, draft: Draft) -> None:
        """Save an open turn under its lease, or raise `lease_lost`. A paused one gives the lease up."""
        held = {"key_hash": key_hash(draft.key), "token": draft.token}
        self._one("save_draft", conversation=conversation, draft=pack_draft(draft), **held)

    def drafts(self, conversation: Name, cues: list[Name]) -> list[Draft]:
        """Newest first. Of those that have ended, only the newest and those with one of the cues."""
        rows = self.database.all("list_drafts", project=self.project, conversation=conversation, cues=cues)
        return list(map(unpack_draft, rows))
