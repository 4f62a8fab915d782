"""The gateway's project keys, and the inspector's sessions. Only their hashes are stored."""

import re
import secrets
import time
from typing import Any, Literal
from urllib.parse import quote, unquote

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import Moment, check_name
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.postgres.database import shared_database

Role = Literal["agent", "operator", "reader"]

TRUSTED_SECONDS = 0.5
"""How long a gateway may go on accepting a key, counted from when it began to look the key up."""

# The secret is 192 random bits, so a fast hash is as safe as a slow one.
_KEY = re.compile("tmb_(?P<id>[0-9a-f]{12})_[0-9a-f]{48}")


class ApiKey(Model):
    """What is known of a key. It holds nothing secret."""

    id: str
    project: str
    role: Role
    label: str
    created_at: Moment
    revoked_at: Moment | None
    preset: str | None = None
    """If set, the key reaches only this preset through the proxy."""

    @property
    def signature(self) -> str:
        """Names the key in the ledger, beside a decision that was made with it."""
        return f"{self.label} (key {self.id})" if self.label else f"key {self.id}"


def is_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def name_in(session: str) -> str:
    return unquote(session.partition(".")[2])


class Keys:
    """The keys of every project in one database."""

    def __init__(self, settings: Settings) -> None:
        if settings.plain_url().lower().startswith(("http:", "https:")):
            raise InvalidInput(
                "TEMBORY_URL names a gateway, and this needs the database itself. "
                "Set it to a PostgreSQL URL, or to 'embedded'."
            )
        self.database = shared_database(settings)

    def create(self, project: str, role: Role = "agent", label: str = "", preset: str | None = None) -> str:
        """Returns the key. Only its hash is stored, so it can't be shown again."""
        key_id = secrets.token_hex(6)
        secret = f"tmb_{key_id}_{secrets.token_hex(24)}"
        self.database.one(
            "create_key",
            id=key_id,
            project=check_name(project, "project"),
            secret_hash=key_hash(secret),
            role=role,
            label=label and check_name(label, "label", limit=100),
            preset=None if preset is None else check_name(preset, "preset"),
        )
        return secret

    def find(self, secret: str) -> ApiKey | None:
        """Returns None if the key is unknown or revoked."""
        return self._one("find_key", secret_hash=key_hash(secret)) if is_key(secret) else None

    def all(self, project: str | None = None) -> list[ApiKey]:
        return list(map(ApiKey.parse, self.database.all("list_keys", project=project)))

    def revoke(self, id_or_key: str) -> ApiKey:
        """Returns only once no gateway accepts the key any more."""
        whole = _KEY.fullmatch(id_or_key)
        if key := self._one("revoke_key", id=whole["id"] if whole else id_or_key):
            time.sleep(TRUSTED_SECONDS)
            return key
        raise NotFound("No key has this id. See `tembory keys list`.")

    def open_session(self, key: ApiKey, seconds: float, name: str = "") -> str:
        """The person's name is part of the session's secret, so it can't be changed and is stored nowhere."""
        secret = f"{secrets.token_urlsafe(32)}.{quote(name, safe='')}"
        self.database.one("open_session", id=key.id, secret_hash=key_hash(secret), seconds=float(seconds))
        return secret

    def find_session(self, secret: str) -> ApiKey | None:
        return self._one("find_session", secret_hash=key_hash(secret))

    def close_session(self, secret: str) -> None:
        self.database.one("close_session", secret_hash=key_hash(secret))

    def _one(self, query: str, /, **parameters: Any) -> ApiKey | None:
        row = self.database.one(query, **parameters)
        return ApiKey.parse(row) if row else None
