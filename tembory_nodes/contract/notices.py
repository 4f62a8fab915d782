"""What people are told through the outbox, and where it is sent."""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.values import JsonObject, Moment, Name

NoticeType = Literal["approval.requested", "action.unknown", "handover.requested", "reply.written"]

_LEAST_SECRET_BYTES = 24


class Notice(Model):
    """The body of a webhook, and the argument of the hook `receive_notice`."""

    id: Name
    """The same on every try, so that a receiver can tell one that it has had."""
    type: NoticeType
    timestamp: Moment
    """When it happened."""
    project: Name
    conversation: Name
    user: Name | None = None
    data: JsonObject


@dataclass(frozen=True)
class Undelivered:
    count: int
    """The notices that the webhook lacks, that a receiver has failed to take, or that none has taken."""
    oldest_at: datetime | None
    last_error: str | None
    has_webhook: bool
    """Whether the process that talks to the database has a webhook in its settings."""


def _check_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and text.isprintable():
            return SecretStr(text)
    raise ValueError("it must look like https://HOST/PATH")


def _check_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    with suppress(ValueError):
        key = re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]+)=*", text)
        if key and len(b64decode(key[1] + "==")) >= _LEAST_SECRET_BYTES:
            return SecretStr(text)
    raise ValueError(
        f"it must be at least {_LEAST_SECRET_BYTES} bytes in base64. Make one with `openssl rand -base64 32`"
    )


WebhookUrl = Annotated[SecretStr, AfterValidator(_check_url)]
WebhookSecret = Annotated[SecretStr, AfterValidator(_check_secret)]
