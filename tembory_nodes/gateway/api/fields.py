"""Fields that several routes take."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tembory_nodes.channels import usable_id
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import Name
from tembory_nodes.store.wire import Arguments


def _usable(value: Any) -> str:
    """Platforms have numeric ids, and a workflow's broken expression would give strangers one memory."""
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
