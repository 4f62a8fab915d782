"""Settings come from arguments, then `TEMBORY_*` variables, then `tembory.toml` in the working folder."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError

from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.base import Model, invalid
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.notices import WebhookSecret, WebhookUrl
from tembory_nodes.contract.values import DEPTH_CEILING, Name

MIB = 2**20
# Other modules declare these settings, and may not have been imported. `plugins` holds the plugins' own tables.
OTHER_SETTINGS = (
    "document_folders", "mcp_servers", "plugin_index", "plugins", "presets",
    "proxy_turn_wait_seconds", "proxy_wait_seconds", "tool_functions",
)  # fmt: skip
_KEPT_IN_THE_DATABASE = ("budget", "budget_chars", "language", "retention", "retention_seconds", "timezone")


class Configured(BaseSettings):
    """Base of a group of settings. Each part of the product declares the group that it reads."""

    model_config = SettingsConfigDict(
        env_prefix="TEMBORY_",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        """Load the settings. An argument that is None counts as not given.

        Loading takes milliseconds, and every run of a node does it. So the result is reused for as long as the
        arguments, the variables and the file stay the same.
        """
        if unknown := arguments.keys() - cls.model_fields.keys():
            raise InvalidInput(
                f"No setting is named {min(unknown)}. Use one of: {', '.join(cls.model_fields)}."
            )
        given = {name: value for name, value in arguments.items() if value is not None}
        if not all(isinstance(value, str | int | float | SecretStr) for value in given.values()):
            return cls._load(**given)
        variables = [(name, os.environ[name]) for name in os.environ if name[:8].upper() == "TEMBORY_"]
        return cls._load_once(tuple(variables), _config_file(), **given).model_copy(deep=True)

    @classmethod
    @lru_cache(maxsize=256, typed=True)
    def _load_once(cls, *_sources: object, **given: Any) -> Self:
        return cls._load(**given)

    @classmethod
    def _load(cls, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            raise invalid("setting (in the arguments, TEMBORY_* variables or tembory.toml)", error) from None
        except SettingsError as error:
            raise InvalidInput(f"A TEMBORY_* variable must hold JSON: {error}.") from None

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["init_settings"], sources["env_settings"], InitSettingsSource(cls, _read_config())


ConfigFile = tuple[Path, bytes]
_pinned: list[ConfigFile] = []


@contextmanager
def pinned_config(file: ConfigFile | None = None) -> Iterator[ConfigFile]:
    """Within the block, the process ignores edits of the file, so that a typo saved there can't break a server."""
    _pinned.append(file or _config_file())
    try:
        yield _pinned[-1]
    finally:
        _pinned.pop()


def _config_file() -> ConfigFile:
    """The file's path and content. The file may be missing, unless TEMBORY_CONFIG names it."""
    if _pinned:
        return _pinned[-1]
    named = os.environ.get("TEMBORY_CONFIG")
    path = Path(named or "tembory.toml")
    if not named and not os.path.exists(path):  # noqa: PTH110 - Path.exists raises in an unreadable folder.
        return path, b""
    try:
        return path, path.read_bytes()
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> InvalidInput:
    return InvalidInput(f"Cannot read the settings in {path}: {error}. Mend or remove the file.")


def _read_config() -> dict[str, Any]:
    path, content = _config_file()
    if not content:
        return {}
    try:
        config = tomllib.loads(decode(content))
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, error) from None
    # A misspelled table of policies must not leave its tools guarded by the defaults.
    known = [*Settings.model_fields, *OTHER_SETTINGS]
    if unknown := config.keys() - known:
        raise InvalidInput(f"{path} has no setting named {min(unknown)!r}. {_hint(min(unknown), known)}")
    return config


def _hint(name: str, known: list[str]) -> str:
    if name in _KEPT_IN_THE_DATABASE:
        return "It is kept in the database: set it with `tembory db configure`."
    close = get_close_matches(name.lower().removeprefix("tembory_"), known, n=1, cutoff=0.5)
    return f"Did you mean {close[0]!r}?" if close else "Remove it."


def _check_webhook(settings: Any) -> Any:
    if (settings.webhook_url is None) != (settings.webhook_secret is None):
        raise ValueError("webhook_url and webhook_secret go together. Set both, or neither")
    return settings


class ProjectOverrides(Model):
    policies: dict[str, ToolPolicy] = Field(default_factory=dict)
    webhook_url: WebhookUrl | None = None
    webhook_secret: WebhookSecret | None = None

    _has_whole_webhook = model_validator(mode="after")(_check_webhook)


class Settings(Configured):
    url: SecretStr | None = None
    """A PostgreSQL URL, a gateway's URL, or `embedded`, which is the default."""
    api_key: SecretStr | None = None
    """The project key for a gateway."""
    project: Name = "default"
    """Projects share a database and see nothing of each other. Behind a gateway, the key decides."""
    home: Path | None = None
    """The folder of the embedded database."""
    auto_migrate: bool = True
    """Bring the database's schema up to date on first use."""
    pool_size: int = Field(default=10, ge=1)
    """The most connections that one process holds to one database."""
    connect_timeout_seconds: float = Field(default=5, gt=0)
    """How long one attempt to connect may take."""
    statement_timeout_seconds: float = Field(default=10, gt=0, le=86_400)
    """How long one statement may take. It gets as long again for each 2 MiB that it sends."""
    lock_timeout_seconds: float = Field(default=10, ge=0, le=86_400)
    """How long a call waits for rows that another transaction has locked."""
    reconnect_seconds: float = Field(default=10, ge=0)
    """How long a call keeps trying after the database has gone away."""
    lease_seconds: float = Field(default=30, gt=0, le=86_400)
    """How long a dead process keeps its turn and its claims. A live one renews them."""
    policies: dict[str, ToolPolicy] = Field(default_factory=dict)
    """The guard's policy per tool name."""
    projects: dict[str, ProjectOverrides] = Field(default_factory=dict)
    """Each project's own webhook and policies. A policy here replaces that of the same tool in `policies`."""
    webhook_url: WebhookUrl | None = None
    """Where notices are posted, such as that an action needs approval."""
    webhook_secret: WebhookSecret | None = None
    """The secret that signs the notices."""
    notice_timeout_seconds: float = Field(default=15, gt=0, le=3600)
    """How long the webhook, or a plugin, may take over one notice."""
    telemetry_secret: SecretStr | None = None
    """The key of the hashes that stand for conversations and users in spans."""
    summary_model: str | None = None
    """The preset that consolidates. Without one, the agent's own model does, or else no model."""
    embedder: str | None = None
    """Turns vector recall on: a preset, or `fastembed/MODEL` for a local model."""
    embedding_space: str | None = None
    """Names the embedder's vectors, as `provider/model/revision`."""
    embedding_chunk_chars: int = Field(default=800, ge=100, le=3000)
    """The most that is embedded at once. A longer query is cut, and a longer passage goes in pieces."""

    max_turn_bytes: int = Field(default=32 * MIB, ge=1)
    """One turn, as JSON."""
    max_recording_bytes: int = Field(default=512 * MIB, ge=1)
    """One file given to replay or import."""
    max_json_depth: int = Field(default=200, ge=1, le=DEPTH_CEILING)
    """Nesting of any JSON value."""
    max_conversation_id_chars: int = Field(default=512, ge=1, le=512)
    """A conversation id."""
    max_document_bytes: int = Field(default=50 * MIB, ge=1)
    """One document attached to a chat."""
    max_tool_rounds: int = Field(default=25, ge=1)
    """Tool rounds in one turn of the chat node or the proxy."""
    max_cache_bytes: int = Field(default=128 * MIB, ge=0)
    """What a process keeps of the conversations that it has read. 0 keeps nothing."""
    max_requests_per_minute: int = Field(default=6000, ge=1)
    """Requests to the gateway under one key."""

    _has_whole_webhook = model_validator(mode="after")(_check_webhook)

    def webhook_of(self, project: str) -> tuple[SecretStr, SecretStr] | None:
        """The URL and secret of the project's own webhook, or else of the common one."""
        for each in (self.projects.get(project), self):
            if each and each.webhook_url and each.webhook_secret:
                return each.webhook_url, each.webhook_secret
        return None

    def statement_seconds_for(self, size: int) -> float:
        return self.statement_timeout_seconds * (1 + size // (2 * MIB))

    def call_seconds_for(self, size: int = 0) -> float:
        """The time for one call: a statement or a wait for a lock, and then a new connection."""
        return max(self.statement_seconds_for(size), self.lock_timeout_seconds) + self.connect_timeout_seconds

    def plain_url(self) -> str:
        """The URL as plain text. It may hold a password, so never log it."""
        return self.url.get_secret_value().strip() if self.url else "embedded"
