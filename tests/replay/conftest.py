import json
from typing import NamedTuple

import pytest

from tembory_nodes.cli import main


class Done(NamedTuple):
    status: int
    output: str
    error: str


@pytest.fixture
def run(project, capsys):
    """Runs `tembory replay` in this process, which is much quicker than starting one."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["replay", *map(str, arguments)])
        return Done(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def replay(run):
    def replay(*arguments):
        done = run(*arguments, "--json")
        assert done.status == 0, done.error
        return json.loads(done.output)

    return replay
