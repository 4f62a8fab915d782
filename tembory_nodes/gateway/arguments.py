"""What the routes of the HTTP API share. Ids go in the body or the query, where any character is safe."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tembory_nodes.channels import usable_id
from tembory_nodes.client import Conversation
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.context import ConsolidationMode, Diagnostics, Format, Recall
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import Name
from tembory_nodes.gateway.gate import Caller
from tembory_nodes.store.remote import Arguments
from tembory_nodes.store.types import Budget


def _usable(value: Any) -> str:
    """Takes a platform's numeric id, and refuses a broken expression, which would give strangers one memory."""
    if (usable := usable_id(value)) is None:
        raise InvalidInput("it is blank, undefined or an unevaluated expression. Pass the id itself")
    return usable


Id = Annotated[Name, BeforeValidator(_usable)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class InConversation(Arguments):
    conversation: Id
    """Any id that stays the same from message to message."""
    user: Id | None = None
    """Who is talking, for facts and policies that follow a user across conversations."""

    def chat(self, caller: Caller) -> Conversation:
        return caller.tembory.conversation(self.conversation, user=self.user)

    def rest(self) -> dict[str, Any]:
        """The other fields, which are named as in the Python method that the route calls."""
        return {name: value for name, value in self if name not in InConversation.model_fields}


class ReadOptions(InConversation):
    budget_chars: Budget | None = None
    """The project's, if left out."""
    format: Format = "openai"
    objective: str | None = None
    recall: Recall = "conversation"
    """With `user`, also recall from that user's other conversations. A group never gets those."""
    consolidation: ConsolidationMode = "threshold"

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.rest().items() if name in ReadOptions.model_fields}


class Context(Model):
    payload: Any
    """It goes between the system prompt and the live user message."""
    diagnostics: Diagnostics
