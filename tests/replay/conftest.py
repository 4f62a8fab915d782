import json
from functools import partial

import pytest

from tests.cli.operating import attempt


@pytest.fixture
def run(project):
    """Runs `tembory replay` in this process, which is much quicker than starting one."""
    return partial(attempt, "replay")


@pytest.fixture
def replay(run):
    def replay(*arguments):
        done = run(*arguments, "--json")
        assert done.status == 0, done.error
        return json.loads(done.output)

    return replay
