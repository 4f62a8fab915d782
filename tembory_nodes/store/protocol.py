"""What memory and the guard need from a store. One store serves one project.

Every method is safe to repeat after a lost answer, and none holds a connection once it returns.
"""

from typing import Literal, Protocol

from tembory_nodes.contract.actions import Action, ActionStatus
from tembory_nodes.contract.turns import Receipt, Turn
from tembory_nodes.contract.values import Json, Moment, Name
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.types import (
    Blocked,
    Budget,
    ClaimRequest,
    ConversationInfo,
    Count,
    Draft,
    Fact,
    FactChange,
    FactKind,
    Granted,
    Lease,
    Opening,
    ProjectSettings,
    Record,
    Seconds,
    StoredTurn,
    Summary,
    Vectors,
    Window,
)


class TurnStore(Protocol):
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

    def turns(self, conversation: Name, after: Count = 0, limit: Count = 200) -> list[StoredTurn]:
        """A page of turns, oldest first. Only an empty page means the end."""

    def open_turn(self, conversation: Name, lease: Lease) -> Opening:
        """Join the conversation's queue, or ask again. A waiter must ask every few seconds."""

    def renew_turn(self, conversation: Name, key: str, token: Name) -> None:
        """Extend a lease, or raise `lease_lost`."""

    def release_turn(self, conversation: Name, token: Name, discard: bool = False) -> None:
        """Give up a lease, or a place in the queue. `discard` deletes its draft too."""

    def save_draft(self, conversation: Name, draft: Draft) -> None:
        """Save an open turn under its lease, or raise `lease_lost`. A paused one gives the lease up."""

    def drafts(self, conversation: Name, cues: list[Name]) -> list[Draft]:
        """Newest first. Of those that have ended, only the newest and those with one of the cues."""


class MemoryStore(Protocol):
    def load(
        self,
        conversation: Name,
        user: Name | None = None,
        budget_chars: Budget | None = None,
        query: str | None = None,
        vectors: Vectors | None = None,
    ) -> Window:
        """Read what a context is made from. `vectors` holds the query's."""

    def lease_summary(self, conversation: Name, version: Count, token: Name, seconds: Seconds) -> bool:
        """Become the one reader that consolidates this version of the summary."""

    def save_summary(
        self, conversation: Name, summary: Summary, facts: list[FactChange], token: Name | None = None
    ) -> bool:
        """Replace `summary.version` and end the lease. False if that version is no longer the latest."""

    def fail_summary(self, conversation: Name, token: Name, error: str, pause_seconds: Seconds) -> None:
        """End the lease, and make reads back off."""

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

    def facts(self, conversation: Name, user: Name | None = None, history: bool = False) -> list[Fact]:
        """The conversation's facts and pending items, and the user's."""

    def count_unembedded(self, space: Name) -> dict[str, int]:
        """How many turns have no vectors in this space, per conversation."""

    def unembedded(self, conversation: Name, space: Name, after: Count, limit: Count) -> list[StoredTurn]:
        """A page of those turns."""

    def add_vectors(self, conversation: Name, revision: Count, vectors: Vectors) -> None:
        """Give a stored turn its vectors in a space."""


class ActionStore(Protocol):
    def claim(self, conversation: Name, call: ClaimRequest) -> Granted | Blocked:
        """Decide whether a call may run. Of racing callers, one is granted it."""

    def renew_claim(self, action: Name, token: Name, lease_seconds: Seconds) -> None:
        """Say that the tool is still running."""

    def report(
        self,
        action: Name,
        token: Name,
        status: Literal["succeeded", "failed", "unknown", "superseded"],
        result: Json = None,
        error: str | None = None,
        at: Moment | None = None,
    ) -> ActionStatus:
        """Record an outcome, as the holder of the claim. Returns the status, which may be an earlier one."""

    def decide(
        self,
        action: Name,
        status: Literal["approved", "denied", "succeeded", "failed"],
        by: Name,
        result: Json = None,
    ) -> Action:
        """Approve or deny an action that waits, or settle one whose outcome is unknown."""

    def actions(
        self,
        conversation: Name | None = None,
        statuses: list[ActionStatus] | None = None,
        action: Name | None = None,
        limit: Count = 100,
    ) -> list[Action]:
        """The newest actions that match."""


class RecordStore(Protocol):
    def get_record(self, kind: Name, key: Name) -> Record | None:
        """Read a short-lived JSON value."""

    def put_record(
        self,
        kind: Name,
        key: Name,
        value: Json,
        ttl_seconds: Seconds,
        conversation: Name | None = None,
        expected_version: Count | None = None,
    ) -> int | None:
        """Return the new version, or None if the old one is not as expected. Version 0 means absent."""

    def delete_record(self, kind: Name, key: Name, expected_version: Count | None = None) -> bool:
        """True if it was there, in that version."""


class ProjectStore(Protocol):
    def settings(self) -> ProjectSettings:
        """The project's budget, language and retention."""

    def configure(self, settings: ProjectSettings) -> None:
        """Replace the settings. A new language rebuilds the search terms."""

    def conversations(
        self, containing: str = "", user: Name | None = None, limit: Count = 100, offset: Count = 0
    ) -> list[ConversationInfo]:
        """The most recently active first. `containing` matches the id or the user."""

    def conversation(self, conversation: Name) -> ConversationInfo | None:
        """One conversation, by its id or an alias."""

    def link(self, conversation: Name, alias: Name) -> None:
        """Make `alias` another name of the conversation, and move its history there."""

    def export(self, conversation: Name, user: Name | None = None) -> Archive:
        """A whole conversation. If others share it with `user`, only that user's part."""

    def restore(self, archive: Archive) -> int:
        """Add what the conversation lacks, all or nothing. Returns the number of new turns."""

    def erase(self, conversation: Name) -> bool:
        """Delete a conversation and all that derives from it. False if there was none."""

    def erase_user(self, user: Name) -> int:
        """Delete a user's conversations, and their part of shared ones. Returns how many there were."""


class Store(TurnStore, MemoryStore, ActionStore, RecordStore, ProjectStore, Protocol):
    pass
