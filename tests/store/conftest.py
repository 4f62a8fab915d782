import os
from types import SimpleNamespace

import pytest

from tests.store.servers import DEBIAN_PROGRAMS, PgBouncer, Postgres, program


@pytest.fixture(scope="session")
def postgres():
    program("initdb", DEBIAN_PROGRAMS)
    with Postgres(DEBIAN_PROGRAMS) as server:
        yield server


@pytest.fixture
def owner(postgres, monkeypatch):
    """An empty database whose owner is no superuser."""
    role = postgres.new_role()
    database = postgres.new_database(role)
    monkeypatch.setenv("TEMBORY_URL", url := postgres.url_of(role, database))
    return SimpleNamespace(role=role, database=database, url=url)


@pytest.fixture
def pooler(postgres, owner, monkeypatch):
    executable = program("pgbouncer", os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    with PgBouncer(executable, postgres, owner.role) as server:
        monkeypatch.setenv("TEMBORY_URL", postgres.url_of(owner.role, owner.database, server.port))
        yield server


@pytest.fixture(params=["direct", "through PgBouncer"])
def route(request, owner):
    """TEMBORY_URL leads to the owner's database, by each way in turn."""
    if request.param != "direct":
        request.getfixturevalue("pooler")
