import json
from functools import partial

import pytest

from tests.cli.operating import attempt


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs `tembory audit` in this process, in an empty folder, with no database to reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMBORY_URL", "postgresql://127.0.0.1:9/none")
    return partial(attempt, "audit")


@pytest.fixture
def audit(run, tmp_path):
    """The JSON report on a file with this content."""

    def audit(content, *options):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "export.json").write_bytes(data)
        done = run("export.json", "--json", *options)
        assert done.status == 0, done.error
        return json.loads(done.output)

    return audit
