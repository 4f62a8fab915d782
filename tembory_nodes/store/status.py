"""What is wrong with a database, and how to mend it. Looking changes nothing."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from tembory_nodes.background.deadline import long_work
from tembory_nodes.contract.errors import StoreError, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store import Store
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.store.postgres.migrations import latest_version, schema_version
from tembory_nodes.store.postgres.outbox import count_undelivered
from tembory_nodes.store.postgres.session import Session

Level = Literal["ok", "warning", "problem"]
Row = dict[str, Any]

_OLDEST_SERVER, _NEWEST_SERVER = 15, 18
_ALTER_ROLE = "Run: ALTER ROLE {role} IN DATABASE {database} SET "
# libpq gives a failed connection no error code, only words.
_CONNECTION_REMEDIES = {
    "authentication failed|no password supplied": (
        "Correct the user and the password in TEMBORY_URL. Percent-encode special characters in the password."
    ),
    'role ".*" (does not exist|is not permitted)': "Correct the user in TEMBORY_URL, or create it with LOGIN.",
    'database ".*" does not exist|no such database': (
        "Correct the name at the end of TEMBORY_URL, or create the database with the encoding UTF8."
    ),
    "permission denied for database": "Have an administrator grant the role CONNECT on the database.",
    r"pg_hba\.conf": "Allow this host and role in the server's pg_hba.conf, or add ?sslmode=require to TEMBORY_URL.",
    "too many|slots are reserved|no more connections": (
        "Lower pool_size, raise the server's max_connections, or put PgBouncer in front of it."
    ),
    "read-only|hot standby": "None of the hosts in TEMBORY_URL takes writes. Add the primary, or promote one.",
    "gave no answer": "Check that the server is not frozen or overloaded, and that no firewall drops its packets.",
    "SSL|certificate": "Check sslmode and sslrootcert in TEMBORY_URL.",
    "": "Start the server, or correct the host and the port in TEMBORY_URL. Check for a firewall between you.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    """A problem makes calls fail or breaks a guarantee. A warning needs a person, while the rest works."""
    message: str
    remedy: str | None = None


def examine(store: Store, settings: Settings) -> list[Finding]:
    """Check the database, without migrating it or starting the embedded server."""
    if not isinstance(store, PostgresStore):
        return [_gateway(store)]
    database = store.database
    try:
        if (embedded := database.embedded) and not embedded.running():
            state = "stopped" if embedded.data.exists() else "not installed yet"
            message = f"The embedded database in {embedded.home} is {state}."
            return [
                Finding("connection", "warning", message, "It starts on first use, or with `tembory db url`.")
            ]
        server = database.run(lambda session: session.one("server_status"), migrated=False)
    except StoreError as error:
        remedy = next(text for sign, text in _CONNECTION_REMEDIES.items() if re.search(sign, str(error)))
        return [Finding("connection", "problem", str(error).partition(" Check that")[0], remedy)]

    where = f"the embedded database in {embedded.home}" if embedded else database.address
    findings = [Finding("connection", "ok", f"Connected to {where}."), _version(server), _encoding(server)]
    findings += [*_durability(server), _writes(server), _isolation(server), _pgvector(server, settings)]
    try:
        count = long_work(database.run)
        findings += count(lambda session: list(_contents(session, server, settings)), migrated=False)
    except StoreError as error:
        message = str(error).partition(" `tembory db status`")[0]
        remedy = "If the schema 'tembory' was changed by hand, restore it from a backup."
        findings.append(Finding("schema", "problem", message, remedy))
    return findings


def _gateway(store: Store) -> Finding:
    try:
        store.settings()
    except TemboryError as error:
        return Finding("connection", "problem", str(error))
    message = "The gateway takes the key and reaches its database. For more, run this where the gateway runs."
    return Finding("connection", "ok", message)


def _version(server: Row) -> Finding:
    major, minor = divmod(server["version"], 10_000)
    name = f"PostgreSQL {major}.{minor}"
    if major < _OLDEST_SERVER:
        return Finding("server", "problem", f"{name} is too old.", f"Upgrade to {_OLDEST_SERVER} or later.")
    if major > _NEWEST_SERVER:
        return Finding("server", "warning", f"{name} is newer than any that this release was made for.")
    return Finding("server", "ok", f"{name}.")


def _encoding(server: Row) -> Finding:
    if server["encoding"] == "UTF8":
        return Finding("encoding", "ok", "UTF8.")
    return Finding(
        "encoding",
        "problem",
        f"The database's encoding is {server['encoding']}, so it refuses or miscounts some text.",
        "Use one made with: CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0;",
    )


def _durability(server: Row) -> Iterator[Finding]:
    if server["fsync"] == "off":
        yield Finding(
            "durability",
            "problem",
            "fsync is off, so a power cut can corrupt the database.",
            "Set fsync = on in the server's configuration, and reload it.",
        )
    if server["synchronous_commit"] == "off":
        yield Finding(
            "durability",
            "problem",
            "synchronous_commit is off, so a crash can lose acknowledged turns and let an action run twice.",
            _ALTER_ROLE.format_map(server) + "synchronous_commit = on;",
        )
    elif server["fsync"] == "on":
        yield Finding("durability", "ok", "A commit waits for the disk.")


def _writes(server: Row) -> Finding:
    if server["replica"]:
        message = "This server is a read-only replica. Even a read may write, to consolidate and to expire."
        return Finding("writes", "problem", message, "Point TEMBORY_URL at the primary.")
    if server["read_only"]:
        remedy = _ALTER_ROLE.format_map(server) + "default_transaction_read_only = off; "
        remedy += "A hosted database may instead be out of disk space."
        return Finding("writes", "problem", "Transactions are read-only.", remedy)
    return Finding("writes", "ok", "The server takes writes.")


def _isolation(server: Row) -> Finding:
    message = "Transactions run as read committed."
    if server["isolation"] != "read committed":
        message = (
            f"The database's default is {server['isolation']}. Our own transactions run as read committed."
        )
    return Finding("isolation", "ok", message)


def _pgvector(server: Row, settings: Settings) -> Finding:
    if server["pgvector"]:
        place = f"Version {server['pgvector']}, in the schema {server['pgvector_schema']}"
        if server["pgvector_usable"] or not settings.embedder:
            return Finding("pgvector", "ok", f"{place}.")
        remedy = "Have its owner run: GRANT USAGE ON SCHEMA {pgvector_schema} TO {role};".format_map(server)
        return Finding("pgvector", "problem", f"{place}, which the role may not use.", remedy)
    available = server["pgvector_available"]
    if available and (server["superuser"] or not settings.embedder):
        return Finding("pgvector", "ok", "Available, and not set up. Only vector recall needs it.")
    if not settings.embedder:
        return Finding("pgvector", "ok", "Not installed. Only vector recall needs it.")
    install = "" if available else "Install pgvector on the server. "
    return Finding(
        "pgvector",
        "problem",
        "An embedder is set and the database has no pgvector, so every write fails.",
        f"{install}Have an administrator run: CREATE EXTENSION vector; Or unset the embedder.",
    )


def _contents(session: Session, server: Row, settings: Settings) -> Iterator[Finding]:
    if missing := session.all("missing_rights"):
        grants = " ".join(f"GRANT {right} TO {server['role']};" for right in missing)
        message = f"The role {server['role']} can't use all of the schema 'tembory'."
        yield Finding("rights", "problem", message, f"Have its owner run: {grants}")
        return
    yield (schema := _schema(schema_version(session), server, settings))
    if schema.level != "ok":
        return
    if settings.embedder and not settings.auto_migrate and not session.one("has_table", table="vectors"):
        message = "An embedder is set, the vector tables are missing, and auto_migrate is off."
        yield Finding("pgvector", "problem", message, "Run sql/vector-schema.sql as the schema's owner.")
    projects = {row["project"]: row for row in session.all("project_status")}
    overdue = sum(row["overdue"] for row in projects.values())
    yield _maintenance(overdue, session.one("count_leftovers"))
    yield from _project(settings.project, projects.pop(settings.project, None))
    yield from _notices(session, settings)
    others = [name for name, row in projects.items() if row["unknown"] or row["waiting"] or row["failing"]]
    if others:
        message = (
            f"Other projects that need a person: {', '.join(others[:10])}{', …' if others[10:] else '.'}"
        )
        yield Finding("projects", "warning", message, "Run this again with --project.")


def _notices(session: Session, settings: Settings) -> Iterator[Finding]:
    waiting = count_undelivered(session, settings.project, settings)
    is_late = waiting.oldest_at and datetime.now(UTC) - waiting.oldest_at > timedelta(minutes=1)
    message = f"Notices that wait in the outbox: {waiting.count:,}."
    if waiting.last_error:
        remedy = "Mend the receiver. Each is tried again within 10 minutes, for 30 days."
        yield Finding("notices", "warning", f"{message} {waiting.last_error}", remedy)
    elif waiting.has_webhook and is_late:
        remedy = (
            "Keep a process with these settings running, such as `tembory serve` or `tembory actions work`."
        )
        yield Finding("notices", "warning", message, remedy)
    elif waiting.has_webhook:
        yield Finding("notices", "ok", "None is overdue.")


def _schema(version: int, server: Row, settings: Settings) -> Finding:
    latest = latest_version()
    if version == latest:
        return Finding("schema", "ok", f"Version {version}.")
    if version > latest:
        message = f"The schema has version {version}, and this tembory-nodes knows only {latest}."
        return Finding("schema", "problem", message, "Upgrade tembory-nodes.")
    state = f"The schema has version {version} of {latest}" if version else "The schema is missing"
    if not server["may_migrate"]:
        return Finding(
            "rights",
            "problem",
            f"{state}, and the role {server['role']} may not create it.",
            "Run `tembory db migrate` as a role that may, or have an administrator run: "
            f"CREATE SCHEMA tembory AUTHORIZATION {server['role']};",
        )
    if settings.auto_migrate:
        return Finding(
            "schema", "warning", f"{state}.", "The first use migrates it, as does `tembory db migrate`."
        )
    return Finding("schema", "problem", f"{state}, and auto_migrate is off.", "Run `tembory db migrate`.")


def _maintenance(overdue: int, leftovers: int) -> Finding:
    if not overdue and not leftovers:
        return Finding("maintenance", "ok", "Nothing is overdue.")
    return Finding(
        "maintenance",
        "warning",
        f"Expired over a day ago and still stored: {overdue:,} idle conversations' turns, {leftovers:,} other records.",
        "Run `tembory db maintain`. If all of your processes are short-lived, schedule it daily.",
    )


def _project(name: str, row: Row | None) -> Iterator[Finding]:
    if row is None:
        yield Finding("project", "ok", f"'{name}' is empty.")
        return
    yield Finding(
        "project", "ok", f"'{name}'. Conversations: {row['conversations']:,}. Turns: {row['turns']:,}."
    )
    option = "" if name == "default" else f" --project {shlex.quote(name)}"
    if row["unknown"]:
        yield Finding(
            "actions",
            "warning",
            f"Actions whose outcome is unknown, and which block their calls: {row['unknown']:,}.",
            f"See `tembory actions list --status unknown{option}`, then `tembory actions settle`.",
        )
    if row["waiting"]:
        yield Finding(
            "approvals",
            "warning",
            f"Actions that wait for approval: {row['waiting']:,}.",
            f"See `tembory actions list --status needs_approval{option}`, then `tembory actions approve` or `deny`.",
        )
    if row["failing"]:
        conversation, error = row["last_failure"]
        argument = ("-- " if conversation.startswith("-") else "") + shlex.quote(conversation)
        yield Finding(
            "consolidation",
            "warning",
            f"Conversations whose summary model fails: {row['failing']:,}. The latest said: {error}",
            f"Mend the model, or run `tembory conversations consolidate{option} {argument}`.",
        )
