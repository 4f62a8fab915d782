"""What the memory and guard nodes have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import field_validator

from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.client.open_turn import Ticket
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.nodes.access import CREDENTIAL, Located, connected, locate
from tembory_nodes.nodes.results import UNDEFINED, DataParameters, deliver, deliver_error
from tembory_nodes.nodes.tickets import TICKET, ticket_of
from tembory_nodes.plugins.node import Node, Output, Step


class StoreParameters(DataParameters):
    result_fields: ClassVar[tuple[str, ...]]

    conversation_id: str | None = None
    """Left out, it is found in the item, or taken from the open turn. A blank one is an error."""
    user_id: str | None = None
    """The person, for facts and policies that reach across conversations."""
    turn: dict[str, Any] | None = None
    """The ticket of an open turn, if a node in between has dropped `temboryTurn` from the item."""
    at: datetime | None = None
    """When it happened, for importing history. The default is the database's clock."""
    result_filter: str = ""
    """One field of the result, to deliver in place of the whole. If it is absent, so is the variable."""

    @field_validator("conversation_id", "user_id", "key", mode="before", check_fields=False)
    @classmethod
    def _accept_numbers(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @field_validator("result_filter", mode="before")
    @classmethod
    def _name_a_field(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return "" if value is None else value
        fields = {name.lower(): name for name in ("", *cls.result_fields)}
        if (field := fields.get(value.strip().lower())) is None:
            raise ValueError(f"expected nothing or one of {', '.join(cls.result_fields)}")
        return field

    @field_validator("conversation_id", mode="before")
    @classmethod
    def _keep_null_blank(cls, value: Any) -> Any:
        """An id that was given as null is a missing one, and no request to find another in the item."""
        return "" if value is None else value

    def given(self, name: str) -> bool:
        return name in self.model_fields_set


@dataclass(frozen=True)
class Target:
    """The conversation that a step works on, and its open turn if the item carries that."""

    place: Located
    chat: Conversation
    ticket: Ticket | None

    @classmethod
    def of(cls, step: Step[Any], tembory: Tembory) -> Self:
        named, ticket = step.parameters.conversation_id, ticket_of(step)
        if ticket and (named is None or named.strip() == ticket.conversation):
            chat = tembory.conversation(
                ticket.conversation, user=ticket.user or step.parameters.user_id or None
            )
            return cls(Located(step, ticket.conversation, TICKET), chat, ticket)
        place = locate(step, named)
        return cls(place, tembory.conversation(place.id, user=step.parameters.user_id or None), None)

    def resume(self) -> OpenTurn | None:
        """The open turn, with its lease renewed."""
        return self.chat.resume_turn(vars(self.ticket)) if self.ticket else None


class Answer(NamedTuple):
    result: dict[str, Any]
    outlet: str = "default"
    fields: dict[str, Any] = {}  # noqa: RUF012 - It is only read.
    """Other fields of the item to set, or with UNDEFINED to remove."""


Parameters = TypeVar("Parameters", bound=StoreParameters)


class StoreNode(Node[Parameters]):
    version = 2
    credentials = (CREDENTIAL,)
    identifiers = ("conversationId", "userId", "key")

    @abstractmethod
    def answer(self, step: Step[Parameters], tembory: Tembory) -> Answer: ...

    def client_options(self, step: Step[Parameters]) -> dict[str, Any]:
        return {}

    def run(self, step: Step[Parameters]) -> Output:
        try:
            with connected(step, **self.client_options(step)) as tembory:
                result, outlet, fields = self.answer(step, tembory)
        except TemboryError as error:
            return deliver_error(step, error)
        field = step.parameters.result_filter
        return deliver(step, result.get(field, UNDEFINED) if field else result, outlet, **fields)
