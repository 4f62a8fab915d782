import json

import pytest

from tembory_nodes.cli import main
from tests.replay.conftest import Done


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs `tembory audit` in this process, in an empty folder, with no database to reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMBORY_URL", "postgresql://127.0.0.1:9/none")

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["audit", *map(str, arguments)])
        return Done(ended.value.code or 0, *capsys.readouterr())

    return run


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
