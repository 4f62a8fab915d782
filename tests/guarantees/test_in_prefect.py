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


@pytest.fixture(scope="module")
def prefect_url(tmp_path_factory):
    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings
    from prefect.testing.utilities import prefect_test_harness

    with (
        temporary_settings({PREFECT_HOME: tmp_path_factory.mktemp("prefect")}),
        prefect_test_harness(server_startup_timeout=180),
    ):
        yield PREFECT_API_URL.value()


@pytest.fixture
def entry(entry_named, prefect_url, monkeypatch, tmp_path):
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    return entry_named("PrefectTask")
