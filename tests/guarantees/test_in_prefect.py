"""The other files' cases for a Prefect task. They are gathered here, since its server is slow to start."""

import pytest

from tests.guarantees import test_approvals, test_every_entry, test_people, test_tokens

globals().update(
    (name, case)
    for module in (test_every_entry, test_people, test_approvals, test_tokens)
    for name, case in vars(module).items()
    if name.startswith("test_")
    and not any(mark.args[0] == "entry" for mark in getattr(case, "pytestmark", ()))
)


@pytest.fixture
def entry(entry_named, prefect_server, monkeypatch):
    for name, value in prefect_server.items():
        monkeypatch.setenv(name, value)
    return entry_named("PrefectTask")
