"""A PostgreSQL for one benchmark run, with fsync on. Nothing of it is left afterwards."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tembory_nodes.store.embedded import EmbeddedServer


@contextmanager
def scratch_server() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="tembory-benchmark-") as home:
        server = EmbeddedServer(Path(home))
        try:
            yield server.start()
        finally:
            server.stop()


def new_database(server_url: str, name: str) -> str:
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server_url.replace("/postgres?", f"/{name}?")


def strings_in(payload: object) -> str:
    """What a model reads in a payload, without JSON's escapes."""
    if isinstance(payload, dict):
        payload = [*payload.keys(), *payload.values()]
    return "\n".join(map(strings_in, payload)) if isinstance(payload, list) else str(payload)
