"""How a step finds its database and its conversation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import Field, SecretStr

from tembory_nodes.client import Tembory
from tembory_nodes.contract.base import CamelModel
from tembory_nodes.plugins.node import Step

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
    """The client for the `temboryApi` credential, which may be a client itself. Without one, the default."""
    given = step.credentials.get(CREDENTIAL)
    if isinstance(given, Tembory):
        yield given
        return
    if given is not None:
        api = TemboryApi.parse(given, f"credential '{CREDENTIAL}'")
        options.update(url=api.url.get_secret_value(), api_key=api.api_key, project=api.project)
    with Tembory(connect_timeout_seconds=step.parameters.connect_timeout_seconds, **options) as tembory:
        yield tembory
