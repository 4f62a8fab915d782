"""Brings a database's schema up to date."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.errors import StoreError
from tembory_nodes.contract.files import shipped
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.store.packing import cues_of, pack_draft, unpack
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import Draft

logger = logging.getLogger(__name__)


def _files(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in shipped("sql").joinpath(folder).glob("*.sql"))


def latest_version() -> int:
    return len(_files("migrations"))


def schema_version(session: Session) -> int:
    return int(session.one("schema_version")) if session.one("has_table", table="migrations") else 0


def migrate(session: Session, *, allowed: bool = True) -> int:
    """Apply what is missing, inside the caller's transaction. Returns how many migrations that was."""
    if count_missing(session) == 0:
        return 0
    if not allowed:
        raise StoreError(
            "The database's schema is missing or out of date, and auto_migrate is off. Run `tembory db migrate`.",
            code="migration_needed",
        )
    session.one("lock_schema")
    if (missing := count_missing(session)) == 0:  # Another process has migrated while this one waited.
        return 0
    if missing < latest_version():
        logger.warning(
            "The database is being upgraded to format %d. Older releases can't use it then.", latest_version()
        )
    if not session.one("has_schema"):
        session.one("create_schema")
    if not session.one("has_table", table="migrations"):
        session.one("create_migrations")
    for version, name in list(enumerate(_files("migrations"), start=1))[-missing:]:
        session.run_file(name)
        session.one("record_migration", version=version)
    for name in _files("routines"):
        session.run_file(name)
    _move_open_turns(session)
    return missing


def count_missing(session: Session) -> int:
    version = schema_version(session)
    if version > latest_version():
        raise StoreError(
            f"The database has schema version {version}, and this tembory-nodes knows only {latest_version()}. "
            "Upgrade tembory-nodes.",
            code="database_too_new",
        )
    return latest_version() - version


def _move_open_turns(session: Session) -> None:
    """Turn format 1's open turns into drafts. They were records, whose packed values only Python can read."""
    for record in session.all("take_format_1_drafts"):
        for draft in _drafts(record["kind"], record["key"], unpack(record["value"]), record["seconds_left"]):
            place = {"conversation_id": record["conversation_id"], "token": draft.token}
            session.one("put_draft", draft=pack_draft(draft), **place)


def _drafts(kind: str, key: str, value: dict[str, Any], seconds_left: float) -> Iterator[Draft]:
    if kind == "drafts":
        for run, turn in zip(value, map(Turn.parse, value.values()), strict=True):
            # A turn that waits for no call has lost its process, or will be resumed by its run's id.
            cues = cues_of(call.id for call in turn.tools if not call.has_result and call.error is None)
            seconds = seconds_left if cues else None
            yield Draft(run, run, "paused", f"run:{run}", turn, f"run:{run}", {}, cues, keep_seconds=seconds)
    elif kind == "proxy.1":
        for holder, live in value["turns"].items():
            reply = value["reply"] if value["reply"] and value["reply"]["digest"] == live["digest"] else {}
            yield _proxy_draft(holder, "paused", live, live["due_at"] - time.time(), reply.get("body"))
    else:
        yield _proxy_draft(key, "ended", value, seconds_left, None)


def _proxy_draft(id: str, status: Any, live: dict[str, Any], seconds: float, reply: Any) -> Draft:
    rounds = [round["calls"] for round in live["rounds"]]
    tools = [
        ToolCall(
            round=number, **{name: call[name] for name in ("name", "arguments", "id")}, **call["outcome"]
        )
        for number, calls in enumerate(rounds[live["first_round"] :])
        for call in calls
    ]
    last_sent = next(filter(None, ([c["id"] for c in calls if c["sent"]] for calls in reversed(rounds))), [])
    metadata = {"error": live["error"]} if live["error"] else {}
    turn = Turn(input=live["input"], tools=tools, user=live["user"], metadata=metadata)
    kept = ("api", "input", "agent", "system", "prefix", "rounds", "first_round", "status", "digest")
    state = {name: live[name] for name in kept} | {"reply": reply}
    quotes, state["prefix"] = {"prefix": state["prefix"]}, []
    return Draft(
        id,
        id,
        status,
        live["key"],
        turn,
        live["key"],
        {},
        cues_of(last_sent),
        state,
        [],
        seconds,
        quotes=quotes,
    )
