"""Turns the driver's errors into ours, once."""

import json

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tembory_nodes.contract.errors import (
    Conflict,
    InvalidInput,
    LimitExceeded,
    NotFound,
    StoreError,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.secrets import hide_secrets

# What the routines in sql/ refuse, by their code.
_REFUSALS: dict[str, tuple[type[TemboryError], str]] = {
    "key_reused": (
        Conflict,
        "This key was written before with other content, as revision {revision}. Use a new key for a new turn.",
    ),
    "stale_revision": (
        Conflict,
        "The conversation is at revision {revision}, not {expected}. Read it again, then write.",
    ),
    "lease_lost": (
        Conflict,
        "This turn no longer holds its conversation: it has ended, or its lease ran out and another turn "
        "began. Open the turn again under the same key.",
    ),
    "other_language": (Conflict, "The conversation is being reindexed for {language}. Try again."),
    "facts_full": (
        LimitExceeded,
        "Facts would take {needed_chars:,} characters, and may take {allowed_chars:,}, half of the project's "
        "budget. Forget or shorten a fact, or raise the budget with `tembory db configure`.",
    ),
    "no_action": (NotFound, "There is no action {action} in this project. See `tembory actions list`."),
    "action_state": (
        Conflict,
        "Action {action} is {status}. Only one that needs approval can be approved or denied, and only "
        "an unknown one can be settled.",
    ),
}


class Address:
    """Where a database is, in words that hold no password."""

    def __init__(self, url: str) -> None:
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, ValueError):
            parts = {}
        # An unescaped @ or / in a password spills it into the host, the port or the database's name.
        spilled = "@" in parts.get("host", "")[1:] + parts.get("port", "") + parts.get("dbname", "")
        if not parts or spilled:
            raise InvalidInput(
                "The database URL can't be read. Write it as postgresql://user:password@host:5432/database, "
                "with special characters in the password percent-encoded, or as 'embedded'.",
                code="invalid_url",
            )
        self.parts = parts

    def __str__(self) -> str:
        user = f"{self.parts['user']}@" if "user" in self.parts else ""
        host, port = self.parts.get("host", "localhost"), self.parts.get("port", "5432")
        return f"{user}{host}:{port}/{self.parts.get('dbname', '')}"


def is_transient(error: psycopg.Error) -> bool:
    """A lost connection, a server that is restarting or full, or a deadlock."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(("08", "57P", "53300", "40001", "40P01"))


def translate(error: psycopg.Error, address: Address) -> TemboryError:
    if error.sqlstate == "TB000":
        code, facts = str(error.diag.message_primary), json.loads(error.diag.message_detail or "{}")
        kind, message = _REFUSALS[code]
        return kind(message.format(**facts), code=code, **facts)
    # The first line alone: the detail and the context can quote a user's text.
    line = error.diag.message_primary or str(error).partition("\n")[0]
    said = hide_secrets(line, [address.parts.get("password")]).rstrip(".")
    if is_transient(error):
        return StoreUnavailable(
            f"Cannot reach the database at {address}: {said}. Check that it is running, and check TEMBORY_URL."
        )
    if isinstance(error, psycopg.DataError | psycopg.IntegrityError | psycopg.errors.ProgramLimitExceeded):
        return InvalidInput(f"The database can't hold this value: {said}.")
    return StoreError(
        f"The database at {address} refused: {said}. `tembory db status` says what is wrong.",
        sqlstate=error.sqlstate,
    )
