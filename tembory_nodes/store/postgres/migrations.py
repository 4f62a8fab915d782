"""Brings a database's schema up to date."""

from tembory_nodes.contract.errors import StoreError
from tembory_nodes.contract.files import shipped
from tembory_nodes.store.postgres.format_1 import move_open_turns
from tembory_nodes.store.postgres.session import Session


def _files(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in shipped("sql").joinpath(folder).glob("*.sql"))


def latest_version() -> int:
    return len(_files("migrations"))


def schema_version(session: Session) -> int:
    return int(session.one("schema_version")) if session.one("has_table", table="migrations") else 0


def migrate(session: Session, *, allowed: bool = True) -> int:
    """Apply what is missing, inside the caller's transaction. Returns how many migrations that was."""
    if _missing(session) == 0:
        return 0
    if not allowed:
        raise StoreError(
            "The database's schema is missing or out of date, and auto_migrate is off. Run `tembory db migrate`.",
            code="migration_needed",
        )
    session.one("lock_schema")
    if (missing := _missing(session)) == 0:
        return 0
    if not session.one("has_schema"):
        session.one("create_schema")
    if not session.one("has_table", table="migrations"):
        session.one("create_migrations")
    for version, name in list(enumerate(_files("migrations"), start=1))[-missing:]:
        session.run_file(name)
        session.one("record_migration", version=version)
    for name in _files("routines"):
        session.run_file(name)
    move_open_turns(session)  # SQL can't read packed values.
    return missing


def _missing(session: Session) -> int:
    version = schema_version(session)
    if version > latest_version():
        raise StoreError(
            f"The database has schema version {version}, and this tembory-nodes knows only {latest_version()}. "
            "Upgrade tembory-nodes.",
            code="database_too_new",
        )
    return latest_version() - version
