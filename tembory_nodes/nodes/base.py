"""What the built-in nodes share: how a step finds its database, conversation and turn, and returns its result."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import Field, SecretStr, field_validator

from tembory_nodes.background.deadline import each_call_within
from tembory_nodes.channels import ConversationId
from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.client.open_turn import Ticket
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import Conflict, InvalidInput, TemboryError
from tembory_nodes.contract.values import as_text, in_utc, to_json_value
from tembory_nodes.nodes.incoming import delivery_of, join_aliases, locate
from tembory_nodes.plugins.node import Item, Node, Output, Step

UNDEFINED: Any = object()
"""As a result or a field, it removes that field from the item."""
CREDENTIAL = "temboryApi"
TICKET = "temboryTurn"
"""The item's field in which an open turn travels from step to step."""
_LEAST_CALL_SECONDS = 1  # A short connect timeout may be too little to connect, query and commit.
PauseFor = Annotated[float, Field(gt=0, le=366 * 86_400_000)]

logger = logging.getLogger(__name__)


def text_from(value: Any) -> str:
    return "" if value is None else as_text(to_json_value(value))


def id_from(value: Any) -> Any:
    return str(value) if type(value) is int else value


class DataParameters(CamelModel):
    data_variable: str = Field(min_length=1)
    """The field of the item that receives the result."""
    api_timeout: float | None = Field(default=None, gt=0, le=86_400_000)
    """The connect timeout, in milliseconds. It also bounds each call to the store, at 1,000 or more."""

    @property
    def connect_timeout_seconds(self) -> float | None:
        return self.api_timeout / 1000 if self.api_timeout else None


class Answer(NamedTuple):
    result: Any
    outlet: str = "default"
    fields: dict[str, Any] = {}  # noqa: RUF012 - It is only read.
    """Other fields of the item to set."""

    def output(self, step: Step[Any], error: TemboryError | None = None) -> Output:
        """The item with the result in its data variable."""
        data = {**step.json, **self.fields, step.parameters.data_variable: self.result}
        kept = {name: value for name, value in data.items() if value is not UNDEFINED}
        return Output(kept, self.outlet, error=error)


class TemboryApi(CamelModel):
    """Where memory and the guard are kept."""

    url: SecretStr = Field(min_length=1)
    """A gateway's URL, a PostgreSQL URL, or `embedded`."""
    api_key: SecretStr | None = None
    """The project key for a gateway."""
    project: str | None = None
    """The project in a database. Behind a gateway, the key decides."""


@contextmanager
def connected(step: Step[Any], **options: Any) -> Iterator[Tembory]:
    """The client for the step's `temboryApi` credential and `apiTimeout`."""
    for name in () if CREDENTIAL in step.credentials else step.credentials:
        # With a misspelled credential, each worker would silently use its own embedded database.
        if str(name).lower().replace("_", "") == CREDENTIAL.lower():
            raise InvalidInput(
                f"The credential {name!r} must be spelled {CREDENTIAL!r}.", code="missing_credential"
            )
    timeout = step.parameters.connect_timeout_seconds
    with (
        each_call_within(max(timeout, _LEAST_CALL_SECONDS), "apiTimeout") if timeout else nullcontext(),
        client_for(step.credentials.get(CREDENTIAL), connect_timeout_seconds=timeout, **options) as tembory,
    ):
        yield tembory


@contextmanager
def client_for(credential: Any, **options: Any) -> Iterator[Tembory]:
    """Yield the client for a credential, which may also be a client, or a function that returns either."""
    credential = credential() if callable(credential) else credential
    if isinstance(credential, Tembory):
        yield credential
        return
    if credential is not None:
        api = TemboryApi.parse(credential, f"credential '{CREDENTIAL}'")
        options.update(url=api.url.get_secret_value(), api_key=api.api_key or None, project=api.project)
    with Tembory(**options) as tembory:
        yield tembory


def conversation_of(
    step: Step[Any], tembory: Tembory, id: str, user: str | None, now: datetime | None = None
) -> Conversation:
    """The conversation for this step. If the item is a group's message, the conversation knows the speaker."""
    memory = tembory.conversation(id, user=user)._memory
    return Conversation(replace(memory, speaker=delivery_of(step).speaker, now=now and in_utc(now)))


def ticket_of(step: Step[Any]) -> Ticket | None:
    """The open turn that the `turn` parameter or the item carries."""
    carried = step.parameters.turn or step.json.get(TICKET)
    return None if carried is None else Ticket.parse(carried, f"ticket ({TICKET})")


def resume(tembory: Tembory, ticket: Any) -> OpenTurn:
    """Continue an open turn, which renews its lease."""
    checked = Ticket.parse(ticket, f"ticket ({TICKET})")
    return tembory.conversation(checked.conversation, user=checked.user).resume_turn(vars(checked))


def tickets_in(items: Iterable[Item]) -> dict[str, dict[str, Any]]:
    """The last ticket of each turn, by its token."""
    tickets = (item["json"].get(TICKET) for item in items)
    return {str(ticket.get("token")): ticket for ticket in tickets if isinstance(ticket, dict)}


def abandon(ticket: dict[str, Any], credential: Any, error: str | None) -> None:
    """Free the conversation of a run that failed. With an error, the turn is stored as failed."""
    _if_still_open(ticket, credential, lambda turn: turn.release() if error is None else turn.fail(error))


def let_lapse(ticket: dict[str, Any], credential: Any) -> None:
    """Free the conversation of a turn that a run has left unwritten.

    The ticket works until another turn opens. That turn stores this one as failed, so its message is not lost.
    """

    def lapse(turn: OpenTurn) -> None:
        turn.save()
        turn._memory.store.lapse_turn(ticket["conversation"], ticket["token"])
        logger.warning("The run has ended with an open turn. Add a step that writes it, on every path.")

    _if_still_open(ticket, credential, lapse)


def _if_still_open(ticket: dict[str, Any], credential: Any, end: Callable[[OpenTurn], object]) -> None:
    try:
        with client_for(credential) as tembory:
            if not (turn := resume(tembory, ticket)).duplicate:
                end(turn)
    except Conflict:
        return  # The lease has passed to someone else.
    except TemboryError as failure:
        logger.warning("An open turn stays held until its lease expires: %s", failure)


class StoreParameters(DataParameters):
    result_fields: ClassVar[tuple[str, ...]]

    conversation_id: str | None = None
    """Left out, it is found in the item, or taken from the open turn. A blank one is an error."""
    user_id: str | None = None
    """The person, for facts and policies that reach across conversations."""
    turn: dict[str, Any] | None = None
    """The ticket of an open turn, if a node in between has dropped `temboryTurn` from the item."""
    at: datetime | None = None
    """When it happened, for importing history. A read takes it for now. The default is the database's clock."""
    result_filter: str = ""
    """One field of the result, to deliver in place of the whole. If it is absent, so is the variable."""

    _ids = field_validator("conversation_id", "user_id", "key", mode="before", check_fields=False)(id_from)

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
        """Treat a null id as blank, which is an error. Only an id that is left out is looked for in the item."""
        return "" if value is None else value

    def given(self, name: str) -> bool:
        return name in self.model_fields_set


@dataclass(frozen=True)
class Target:
    """The conversation that a step works on, and its open turn if the item carries that."""

    place: ConversationId
    chat: Conversation
    ticket: Ticket | None

    @classmethod
    def of(cls, step: Step[Any], tembory: Tembory, named: str | None) -> Self:
        ticket, user = ticket_of(step), step.parameters.user_id or None
        if ticket and (named is None or named.strip() == ticket.conversation):
            chat = conversation_of(step, tembory, ticket.conversation, ticket.user or user)
            return cls(ConversationId(ticket.conversation, TICKET), chat, ticket)
        place = locate(step, named)
        join_aliases(step, tembory, place.id)
        return cls(place, conversation_of(step, tembory, place.id, user, step.parameters.at), None)

    def resume(self) -> OpenTurn | None:
        """The open turn, with its lease renewed."""
        return self.chat.resume_turn(vars(self.ticket)) if self.ticket else None


Parameters = TypeVar("Parameters", bound=StoreParameters)


class StoreNode(Node[Parameters]):
    version = 2
    credentials = (CREDENTIAL,)
    identifiers = ("conversationId", "userId", "key")

    @abstractmethod
    def answer(self, step: Step[Parameters], tembory: Tembory) -> Answer: ...

    def _handles_retries(self, parameters: Mapping[str, Any]) -> bool:
        return True

    def client_options(self, step: Step[Parameters]) -> dict[str, Any]:
        return {}

    def run(self, step: Step[Parameters]) -> Output:
        try:
            with connected(step, **self.client_options(step)) as tembory:
                result, outlet, fields = self.answer(step, tembory)
        except TemboryError as error:
            return Answer({"error": error.to_json()}, "error").output(step, error)
        field = step.parameters.result_filter
        return Answer(result.get(field, UNDEFINED) if field else result, outlet, fields).output(step)
