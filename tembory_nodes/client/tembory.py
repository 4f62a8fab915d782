"""The client, which is the way in to one project's conversations and actions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any, Self
from uuid import uuid4

from tembory_nodes.client.approved import ApprovedWork
from tembory_nodes.client.conversation import Conversation
from tembory_nodes.client.memory import Memory, check_search
from tembory_nodes.contract.actions import Action, ActionStatus, ToolPolicy, check_reason, check_status
from tembory_nodes.contract.context import SearchResult
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import check_conversation_id, check_name, to_json_value
from tembory_nodes.guard.approved import Toolbox, Tools
from tembory_nodes.memory.evidence import search_results
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.providers.embeddings import Embedding, check_space, connect_embedder
from tembory_nodes.store import Store
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.listing import every_conversation
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.store.postgres.database import Database, Pool, shared_database
from tembory_nodes.store.types import ConversationInfo, ProjectSettings, Verdict


class Tembory:
    """A client for one project. It is cheap to make, is safe to share between threads, and connects on first use.

    `url` is a PostgreSQL URL, a gateway's URL or "embedded". The default is TEMBORY_URL, or else "embedded".
    Further keywords are settings. All clients in a process share its connections.
    """

    def __init__(
        self,
        url: str | None = None,
        project: str | None = None,
        policies: Mapping[str, ToolPolicy | Mapping[str, Any]] | None = None,
        *,
        summary_model: Any = None,
        embedder: Any = None,
        pool: Pool | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings.load(url=url, project=project, **settings)
        own = self.settings.projects.get(self.settings.project)
        if policies or own:
            given = dict(own.policies) if own else {}
            given |= {
                tool: ToolPolicy.parse(each, f"policy of {tool}") for tool, each in (policies or {}).items()
            }
            self.settings = self.settings.model_copy(update={"policies": self.settings.policies | given})
        self.store = _open_store(self.settings, pool)
        self._summary_model = summary_model or self.settings.summary_model
        self._embedding = None
        if (embedder := self.settings.embedder if embedder is None else embedder) is not None:
            space = check_space(self.settings.embedding_space)
            self._embedding = Embedding(
                connect_embedder(embedder), space, self.settings.embedding_chunk_chars
            )

    @property
    def project(self) -> str:
        return self.settings.project

    def conversation(self, id: str, *, user: str | None = None) -> Conversation:
        """The conversation with this id. With `user`, its turns belong to that user, whose facts and policies apply."""
        id = check_conversation_id(id, self.settings.max_conversation_id_chars)
        user = None if user is None else check_name(user, "user")
        return Conversation(Memory(self.store, self.settings, self._embedding, self._summary_model, id, user))

    def conversations(self, *, user: str | None = None) -> list[ConversationInfo]:
        """List the conversations of the project or of one user, the most recently active first."""
        return every_conversation(self.store, user=user and check_name(user, "user"))

    def search(self, query: str, user: str | None = None, limit: int = 20) -> list[SearchResult]:
        """The turns of the whole project, or of one user, that match best. A long one is cut to its best passages."""
        check_search(query, limit, 1000)
        user = None if user is None else check_name(user, "user")
        return search_results(self.store.search_project(query, user, limit))

    def actions(
        self,
        *statuses: ActionStatus,
        conversation: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> list[Action]:
        """The newest actions that have one of these statuses, or any. For the next page, pass the last one's id."""
        for status in statuses:
            check_status(status)
        return self.store.actions(conversation, list(statuses) or None, limit=limit, cursor=cursor)

    def approve(
        self,
        action: str,
        *,
        by: str = "operator",
        reason: str | None = None,
        expected_status: ActionStatus | None = None,
    ) -> Action:
        """Let a waiting action run, with exactly its arguments, when the agent or `run_approved` takes it.

        Pass the status that the person saw as `expected_status`. If it has changed, this raises Conflict.
        """
        return self._decide(action, "approved", by, reason, expected_status)

    def deny(
        self,
        action: str,
        *,
        by: str = "operator",
        reason: str | None = None,
        expected_status: ActionStatus | None = None,
    ) -> Action:
        """Refuse an action that has not started. The model is told the reason."""
        return self._decide(action, "denied", by, reason, expected_status)

    def settle(
        self,
        action: str,
        *,
        succeeded: bool,
        result: Any = None,
        by: str = "operator",
        reason: str | None = None,
        expected_status: ActionStatus | None = None,
    ) -> Action:
        """Record the outcome of an action that is unknown. If it failed, it may run again."""
        status: Verdict = "succeeded" if succeeded else "failed"
        return self._decide(action, status, by, reason, expected_status, to_json_value(result))

    def run_approved(self, tools: Tools) -> list[Action]:
        """Run each approved call of these functions or Tools once, and record it in its conversation.

        Returns the actions that it ran, each with its outcome: a tool's exception is not raised.
        """
        return ApprovedWork(self.store, self.settings, self._memory_of, Toolbox(tools)).run()

    async def arun_approved(self, tools: Tools) -> list[Action]:
        """`run_approved` for async code. Async tools run on the caller's loop, and the others in a thread."""
        return await ApprovedWork(self.store, self.settings, self._memory_of, Toolbox(tools)).arun()

    def configure(self, **changes: Any) -> ProjectSettings:
        """Change `budget_chars`, `language`, `retention_seconds` or `timezone` for every client of the project."""
        settings = ProjectSettings.parse(vars(self.store.settings()) | changes, "project setting")
        if changes:
            with changing(self.project):
                self.store.configure(settings)
        return settings

    def export(self, *, user: str | None = None) -> Iterator[dict[str, Any]]:
        """One JSON object per conversation, of the project or of one user."""
        exported: set[str] = set()
        for info in reversed(self.conversations(user=user)):
            if info.id in exported:  # An earlier id has been linked to it meanwhile.
                continue
            try:
                archive = self.store.export(info.id, user)
            except NotFound:  # It has been erased meanwhile.
                continue
            exported.add(archive.conversation)
            yield archive.to_json()

    def restore(self, exported: Mapping[str, Any]) -> int:
        """Import one exported conversation, all or nothing. Returns how many turns were new."""
        archive = Archive.parse(exported, "export")
        self.conversation(archive.conversation)  # Checks the id against this client's limit.
        with changing(self.project):
            return self.store.restore(archive)

    def erase_user(self, user: str) -> int:
        """Delete a user's conversations, and their part of shared ones. Returns the number of conversations."""
        with changing(self.project):
            return self.store.erase_user(check_name(user, "user"))

    def reindex(self, progress: Callable[[int, int], None] | None = None) -> int:
        """Embed the turns that lack vectors in this space, so a second run resumes. `progress` gets (done, total)."""
        if self._embedding is None:
            raise InvalidInput(
                "There is no embedder. Set embedder and embedding_space, or their TEMBORY_* variables."
            )
        missing, done = self.store.count_unembedded(self._embedding.space), 0
        with changing(self.project):
            for conversation in missing:
                for count in self._embedding.reindex(self.store, conversation):
                    done += count
                    if progress:
                        progress(done, sum(missing.values()))
        return done

    @contextmanager
    def scratch(self) -> Iterator["Tembory"]:
        """A client of a throwaway project in the same database, erased on exit."""
        if not isinstance(self.store, PostgresStore):
            raise InvalidInput("A dry run needs a database, not a gateway. Set TEMBORY_URL=embedded for it.")
        with self.store.scratch_project() as name:
            client = copy(self)
            client.settings = self.settings.model_copy(update={"project": name})
            client.store = PostgresStore(self.store.database, name, client.settings)
            yield client

    def close(self) -> None:
        """Do nothing: no write is buffered, and the process keeps its connections for other clients."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _memory_of(self, action: Action) -> Memory:
        return Memory(self.store, self.settings, self._embedding, None, action.conversation, action.user)

    def _decide(
        self,
        action: str,
        status: Verdict,
        by: str,
        reason: str | None,
        expected: ActionStatus | None,
        result: Any = None,
    ) -> Action:
        action, by = check_name(action, "action's id"), check_name(by, "name")
        if expected is not None:
            check_status(expected)
        with changing(self.project):
            return self.store.decide(action, status, by, result, check_reason(reason), expected, uuid4().hex)


def _open_store(settings: Settings, pool: Pool | None) -> Store:
    if pool is not None:
        return PostgresStore(Database(settings, pool), settings.project, settings)
    url = settings.plain_url()
    if url.lower().startswith(("http://", "https://")):
        from tembory_nodes.store.remote import RemoteStore

        return RemoteStore(url, settings)
    return PostgresStore(shared_database(settings), settings.project, settings)
