"""Reads a database's URL, also in the forms that hosting providers and other libraries write."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo

from tembory_nodes.contract.errors import InvalidInput

# As in libpq, a ? in the password does not start the query.
_URL = re.compile(
    r"(?P<scheme>[a-z][\w+:]*)://(?P<place>(?:[^@/]*@)?[^?]*)\??(?P<query>.*)", re.I | re.DOTALL
)
_POSTGRES = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?", re.I)
_RENAMED = {
    "ssl": "sslmode",
    "ApplicationName": "application_name",
    "targetServerType": "target_session_attrs",
}
_REWORDED = {
    "sslmode=true": "sslmode=require",
    "sslmode=false": "sslmode=disable",
    "sslmode=no-verify": "sslmode=require",
    "target_session_attrs=master": "target_session_attrs=primary",
}
# Other libraries' parameters, which are ignored. We detect poolers ourselves, and our schema is always `tembory`.
_OF_OTHER_CLIENTS = frozenset({
    "pgbouncer", "schema", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size",  # Prisma
    "currentSchema", "prepareThreshold", "connectTimeout", "socketTimeout", "loginTimeout", "tcpKeepAlive",  # JDBC
    "reWriteBatchedInserts", "prepared_statement_cache_size", "uselibpqcompat", "supa", "pool_mode", "search_path",
})  # fmt: skip
_FORM = "Write it as postgresql://user:password@host:5432/database"


class Address:
    """A database's address. `url` is what libpq connects to, and `str()` gives a form with no password."""

    def __init__(self, url: str) -> None:
        self.url = _for_libpq(url)
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(self.url).items()}
        except (psycopg.Error, ValueError):
            parts = {}
        # An unescaped @ or / in a password spills it into the host, the port or the database's name.
        spilled = "@" in parts.get("host", "")[1:] + parts.get("port", "") + parts.get("dbname", "")
        if not parts or spilled:
            hint = (
                "with special characters in the password percent-encoded" if "@" in url else "with no quotes"
            )
            raise _invalid(f"can't be read. {_FORM}, {hint}, or as 'embedded'.")
        self.parts = parts
        self.hosts = (parts.get("host") or parts.get("hostaddr", "")).count(",") + 1

    def __str__(self) -> str:
        user = f"{self.parts['user']}@" if "user" in self.parts else ""
        host, port = self.parts.get("host", "localhost"), self.parts.get("port", "5432")
        return f"{user}{host}:{port}/{self.parts.get('dbname', '')}"


def _invalid(problem: str) -> InvalidInput:
    return InvalidInput(f"The database URL {problem}", code="invalid_url")


def _for_libpq(url: str) -> str:
    if (found := _URL.fullmatch(url)) is None:
        if re.match(r"""(psql +|\w+_URL *= *)?["']?[\w+:]+://""", url):
            raise _invalid(
                f"has quotes, a command or a variable's name around it. {_FORM}, and nothing else."
            )
        return url  # Keywords, as in `host=db user=agent`.
    if not _POSTGRES.fullmatch(found["scheme"]):
        raise _invalid(f"starts with {found['scheme']}://, which is not PostgreSQL's own protocol. {_FORM}.")
    parameters = [each for each in found["query"].split("&") if each]
    if found["scheme"].lower().startswith("jdbc:") and "ssl=true" in parameters:
        parameters.remove("ssl=true")
        parameters.insert(0, "sslmode=verify-full")  # That is what JDBC means by it. A later sslmode wins.
    known = {option.keyword.decode() for option in Conninfo.get_defaults()} | {"requiressl"}
    kept = []
    for name, _, value in (each.partition("=") for each in parameters):
        if name in _OF_OTHER_CLIENTS:
            continue
        name = _RENAMED.get(name, name)
        # If an @ follows, the name may be a piece of the password, and must not be shown.
        if name not in known and name.isidentifier() and "@" not in found["query"]:
            raise _invalid(f"has the parameter {name!r}, which PostgreSQL's client does not know. Remove it.")
        kept.append(_REWORDED.get(f"{name}={value}", f"{name}={value}"))
    return f"postgresql://{found['place']}{'?' if kept else ''}{'&'.join(kept)}"
