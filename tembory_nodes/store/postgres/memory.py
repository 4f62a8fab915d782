"""The window that a context is made from, summaries and facts."""

from typing import Any, Literal

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import Name, compact, sendable
from tembory_nodes.store import packing
from tembory_nodes.store.postgres.vectors import VectorSpaces
from tembory_nodes.store.terms import query_terms
from tembory_nodes.store.types import (
    Budget,
    Count,
    Fact,
    FactChange,
    FactKind,
    Seconds,
    Summary,
    Vectors,
    Window,
)


class Memory(VectorSpaces):
    def load(
        self,
        conversation: Name,
        user: Name | None = None,
        budget_chars: Budget | None = None,
        query: str | None = None,
        vectors: Vectors | None = None,
    ) -> Window:
        """Read what a context is made from. `vectors` holds the query's."""
        similar = self._similar(conversation, vectors) if vectors else {}

        def load(language: str) -> Any:
            return self._one(
                "load_window",
                conversation=conversation,
                user=user,
                budget_chars=budget_chars,
                language=language,
                terms=query_terms(query, language) if query else None,
                similar=list(similar) or None,
                similarities=list(map(float, similar.values())) or None,
            )

        row = self._in_language(load)
        if row["revision"] is None:
            return Window(row["budget_chars"])
        row.update(
            summary=packing.unpack_summary(row["summary"]),
            turns=list(map(packing.unpack_turn, row["turns"])),
            recalled=list(map(packing.unpack_turn, row["recalled"])),
            facts=list(map(packing.unpack_fact, row["facts"])),
            unsettled=list(map(packing.unpack_action, row["unsettled"])),
            paused=[entry for waiting in row["paused"] for entry in packing.unpack(waiting)],
            done=list(map(packing.unpack_action, row["done"])),
        )
        return Window(**row)

    def lease_summary(self, conversation: Name, version: Count, token: Name, seconds: Seconds) -> bool:
        """Become the one reader that consolidates this version of the summary."""
        return bool(
            self._one(
                "lease_summary",
                conversation=conversation,
                version=version,
                token=token,
                seconds=float(seconds),
            )
        )

    def save_summary(
        self, conversation: Name, summary: Summary, facts: list[FactChange], token: Name | None = None
    ) -> bool:
        """Replace `summary.version` and end the lease. False if that version is no longer the latest."""
        changes = [
            vars(change)
            | {"value": packing.pack(change.value), "chars": packing.fact_chars(change.key, change.value)}
            for change in facts
        ]
        return bool(
            self._one(
                "save_summary",
                conversation=conversation,
                version=summary.version,
                through=summary.through,
                part_chars=summary.part_chars,
                body=packing.pack_summary(summary),
                consolidator=summary.consolidator,
                facts=compact(changes),
                token=token,
            )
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
    ) -> bool:
        """Set a fact explicitly, or forget it with its history. True if it had a value."""
        if scope == "user" and user is None:
            raise InvalidInput("A fact in the user's scope needs a user. Pass user= with the conversation.")
        return bool(
            self._one(
                "change_fact",
                conversation=conversation,
                user=user,
                scope=scope,
                kind=kind,
                key=key,
                value=None if value is None else self._check_size(packing.packed_text(value), "fact"),
                chars=packing.fact_chars(key, value),
            )
        )

    def facts(self, conversation: Name, user: Name | None = None, history: bool = False) -> list[Fact]:
        """The conversation's facts and pending items, and the user's."""
        rows = self.database.run(
            lambda session: session.all(
                "list_facts",
                project=self.project,
                id=self._find(session, conversation),
                user=user,
                history=history,
            )
        )
        return list(map(packing.unpack_fact, rows))
