"""How a step finds its database and its conversation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import Field, SecretStr

from tembory_nodes.channels import detect_conversation_id, usable_id
from tembory_nodes.client import Tembory
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, NoConversationId, NotAMessage
from tembory_nodes.plugins.node import Step, digest

CREDENTIAL = "temboryApi"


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
        if (
            str(name).lower().replace("_", "") == CREDENTIAL.lower()
        ):  # Or each worker would use its own database.
            raise InvalidInput(
                f"The credential {name!r} must be spelled {CREDENTIAL!r}.", code="missing_credential"
            )
    timeout = step.parameters.connect_timeout_seconds
    with client_for(step.credentials.get(CREDENTIAL), connect_timeout_seconds=timeout, **options) as tembory:
        yield tembory


@contextmanager
def client_for(credential: Any, **options: Any) -> Iterator[Tembory]:
    """The credential may also be a client, or a function that gives one of the two. None is the default."""
    credential = credential() if callable(credential) else credential
    if isinstance(credential, Tembory):
        yield credential
        return
    if credential is not None:
        api = TemboryApi.parse(credential, f"credential '{CREDENTIAL}'")
        options.update(url=api.url.get_secret_value(), api_key=api.api_key or None, project=api.project)
    with Tembory(**options) as tembory:
        yield tembory


@dataclass(frozen=True)
class Located:
    """The conversation of a step's item."""

    step: Step[Any]
    id: str
    field: str
    message_id: str | None = None

    def key(self, text: str) -> str:
        """The default key of this message's turn. A platform's message id also catches a redelivery."""
        if self.message_id:
            return f"message:{digest(self.step.name, self.message_id, text)}"
        return self.step.key(self.id, text)


def locate(step: Step[Any], given: str | None = None) -> Located:
    """By the `conversationId` parameter, or else by the item. A blank id is an error, not a fallback."""
    if given is None:
        detected = detect_conversation_id(step.json)
        return Located(step, detected.id, detected.field, detected.message_id)
    chosen = usable_id(given)
    try:
        message_id = detect_conversation_id(step.json).message_id
    except NoConversationId as error:
        if chosen is None and isinstance(error, NotAMessage):
            raise
        message_id = None
    if chosen is None:
        raise NoConversationId(
            "The parameter conversationId is empty, undefined or unevaluated for this item. Mend its "
            "expression (it must start with =), or leave it out to have the id found in the item.",
            looked_for=["conversationId"],
        )
    return Located(step, chosen, "conversationId", message_id)
