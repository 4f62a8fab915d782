"""What can go wrong with a call to PostgreSQL, and how the caller is told."""

import json

import psycopg

from tembory_nodes.background.deadline import Deadline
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
from tembory_nodes.store.postgres.address import Address

# The error class and the message for each code with which a routine in sql/ can refuse a call.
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
    "other_locale": (Conflict, "The project's language or time zone is being changed. Try again."),
    "unindexed": (Conflict, "The search index is being rebuilt. Try again."),
    "facts_full": (
        LimitExceeded,
        "Facts would take {needed_chars:,} characters, and may take {allowed_chars:,}, half of the project's "
        "budget. Forget or shorten a fact, or raise the budget with `tembory db configure`.",
    ),
    "no_turn": (NotFound, "This conversation has no turn t{revision}. See `tembory conversations show`."),
    "no_action": (NotFound, "There is no action {action} in this project. See `tembory actions list`."),
}


class Overdue(psycopg.OperationalError):
    """A deadline has passed. Each subclass says what the call was waiting for."""

    problem: str
    remedy: str

    def __init__(self, deadline: Deadline) -> None:
        super().__init__(f"{self.problem} {deadline}")
        self.deadline = deadline


class NoAnswer(Overdue):
    problem = "gave no answer within"
    remedy = "Check that it is running, and not overloaded"


class NoConnection(Overdue):
    problem = "had no connection free within"
    remedy = "Check that it is running and not blocked, or raise pool_size"


class Locked(Overdue):
    problem = "kept what this call needs locked for"
    remedy = "Try again, or end the transaction that holds the lock; pg_stat_activity shows it"


def came_late(error: psycopg.Error) -> bool:
    """Whether the server rolled a change back because, by its clock, the caller had stopped waiting."""
    return error.sqlstate == "TB000" and error.diag.message_primary == "late"


def is_read_only(error: psycopg.Error) -> bool:
    return isinstance(error, psycopg.errors.ReadOnlySqlTransaction)


def is_transient(error: psycopg.Error) -> bool:
    """Whether a retry may help: after a lost connection or a deadlock, or if the server restarts or is full."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    codes = ("08", "57P", "53300", "40001", "40P01", "25P03")
    return error.sqlstate.startswith(codes) or is_read_only(error) or came_late(error)


def translate(error: psycopg.Error, address: Address) -> TemboryError:
    if isinstance(error, Overdue):
        return StoreUnavailable(
            f"The database at {address} {error}. {error.remedy}.", limit=error.deadline.name
        )
    if came_late(error) or isinstance(error, psycopg.errors.QueryCanceled):
        return StoreUnavailable(
            f"The database at {address} cancelled a statement, as it does after statement_timeout_seconds. "
            "Check that it is not overloaded, or raise that setting.",
            limit="statement_timeout_seconds",
        )
    if error.sqlstate == "TB000":
        code, facts = str(error.diag.message_primary), json.loads(error.diag.message_detail or "{}")
        kind, message = _REFUSALS[code]
        return kind(message.format(**facts), code=code, **facts)
    # Only the first line is used, because the detail and the context can quote a user's text.
    line = error.diag.message_primary or str(error).partition("\n")[0]
    said = hide_secrets(line, [address.parts.get("password")]).rstrip(".")
    if is_read_only(error):
        return StoreUnavailable(
            f"The database at {address} takes no writes: {said}. `tembory db status` says why.",
            sqlstate=error.sqlstate,
        )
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
