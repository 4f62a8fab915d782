"""Who is calling, and the client that serves their project."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import AccessDenied, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.memory.facts import Facts
from tembory_nodes.store.postgres.keys import ApiKey, Keys
from tembory_nodes.store.types import ConversationInfo, FactKind


class Projects:
    """A client per project, all on one pool of connections."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = Keys(settings)
        self._clients: dict[str, Tembory] = {}

    def client(self, project: str) -> Tembory:
        if project not in self._clients:
            url = self.settings.url.get_secret_value() if self.settings.url else "embedded"
            options: dict[str, Any] = dict(self.settings) | {"url": url, "project": project}
            if own := self.settings.projects.get(project):
                options["policies"] = self.settings.policies | own.policies
            self._clients.setdefault(project, Tembory(**options))
        return self._clients[project]


@dataclass(frozen=True)
class Caller:
    key: ApiKey
    tembory: Tembory

    @property
    def is_operator(self) -> bool:
        return self.key.role == "operator"

    def find(self, conversation: str) -> ConversationInfo:
        """Another project's conversation is as absent as one that never was."""
        if info := self.tembory.store.conversation(conversation):
            return info
        raise NotFound("This project has no conversation of that id. Check the id, and whose key this is.")

    def facts(self, conversation: str, user: str | None, kind: FactKind) -> Facts:
        chat = self.tembory.conversation(conversation, user=user)
        return chat.pending if kind == "pending" else chat.facts


def needs_operator() -> AccessDenied:
    return AccessDenied(
        "This needs an operator key, and an agent key was used. "
        "Make one with `tembory keys create --operator`, and keep it from the agent.",
        code="operator_key_required",
    )


async def _any_caller(request: Request) -> Caller:
    caller: Caller = request.state.caller  # The gate has put it there.
    return caller


async def _operator(request: Request) -> Caller:
    caller = await _any_caller(request)
    if not caller.is_operator:
        raise needs_operator()
    return caller


AnyCaller = Annotated[Caller, Depends(_any_caller)]
Operator = Annotated[Caller, Depends(_operator)]
