"""The log of turns, the leases that let one turn run at a time, and the drafts of open turns."""

from typing import Any

from tembory_nodes.contract.turns import Receipt, Turn, turn_id
from tembory_nodes.store.packing import content_hash, key_hash, pack_draft, unpack_draft, unpack_turn
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.postgres.vectors import VectorSpaces
from tembory_nodes.store.types import Draft, Lease, Opening, StoredTurn, Vectors


def _receipt(conversation: str, revision: int, digest: str, duplicate: bool) -> Receipt:
    place = {"conversation": conversation, "turn_id": turn_id(revision), "revision": revision}
    return Receipt.trusted(place | {"content_hash": f"sha256:{digest}", "duplicate": duplicate})


class Turns(VectorSpaces):
    def write(
        self,
        conversation: str,
        turn: Turn,
        key: str,
        expected_revision: int | None = None,
        token: str | None = None,
        vectors: Vectors | None = None,
        remains: Draft | None = None,
    ) -> Receipt:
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

    def turns(self, conversation: str, after: int = 0, limit: int = 200) -> list[StoredTurn]:
        return list(map(unpack_turn, self._rows_of(conversation, "page_turns", after=after, limit=limit)))

    def open_turn(self, conversation: str, lease: Lease) -> Opening:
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

    def renew_turn(self, conversation: str, key: str, token: str) -> None:
        self._one("renew_turn", conversation=conversation, key_hash=key_hash(key), token=token)

    def release_turn(self, conversation: str, token: str, discard: bool = False) -> None:
        self._one("release_turn", conversation=conversation, token=token, discard=discard)

    def save_draft(self, conversation: str, draft: Draft) -> None:
        held = {"key_hash": key_hash(draft.key), "token": draft.token}
        self._one("save_draft", conversation=conversation, draft=pack_draft(draft), **held)

    def drafts(self, conversation: str, cues: list[str]) -> list[Draft]:
        rows = self.database.all("list_drafts", project=self.project, conversation=conversation, cues=cues)
        return list(map(unpack_draft, rows))
