"""Credentials are bound to a task or flow, never passed as parameters, which Prefect stores in clear."""

from collections.abc import Mapping
from typing import Any, cast

from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import Field, SecretStr

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.nodes.access import CREDENTIAL


class TemboryCredentials(Block):
    """Where Tembory keeps memory and the guard's ledger."""

    _block_type_name = "Tembory Credentials"

    url: SecretStr = Field(
        description="A PostgreSQL URL, a gateway's URL, or the word `embedded`.", min_length=1
    )
    api_key: SecretStr | None = Field(default=None, description="The project key for a gateway.")
    project: str | None = Field(default=None, description="The project in a database.")

    def get_client(self, **options: Any) -> Tembory:
        """A client for tasks of your own. Make it inside the task."""
        return Tembory(self.url.get_secret_value(), api_key=self.api_key, project=self.project, **options)


Credentials = TemboryCredentials | str | Mapping[str, Any] | None
"""A block, the name of a saved one, or the credentials by name, any of which may be a block."""


def for_nodes(credentials: Credentials) -> dict[str, Any]:
    if isinstance(credentials, str):
        credentials = _saved(credentials)
    named = {CREDENTIAL: credentials} if isinstance(credentials, TemboryCredentials) else credentials or {}
    revealed = {name: _revealed(value) for name, value in named.items() if value is not None}
    return {CREDENTIAL: _configured_database, **revealed}


def _saved(name: str) -> TemboryCredentials:
    if "://" in name or name == "embedded":
        return TemboryCredentials(url=SecretStr(name))
    try:
        return cast(TemboryCredentials, TemboryCredentials.load(name, _sync=True))  # type: ignore[call-arg]
    except ValueError:
        raise NotFound(
            f"Prefect has no Tembory Credentials block named '{name}'. Save one under that name.",
            code="missing_credential",
        ) from None


def _revealed(credential: Any) -> Any:
    if isinstance(credential, Secret):
        return credential.get()
    if isinstance(credential, Block):
        fields = credential.model_dump(context={"include_secrets": True})
        return {name: fields[name] for name in type(credential).model_fields}
    return credential


def _configured_database() -> None:
    """Runs on the worker, once a node needs the store. None leaves the choice to the settings there."""
    if Settings.load().url is None:
        raise InvalidInput(
            "In Prefect the database must be named: workers that each fell back to one of their own would "
            "repeat actions. Pass TemboryCredentials or set TEMBORY_URL, to a URL or to the word `embedded`.",
            code="database_not_named",
        )
