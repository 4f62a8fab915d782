from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from tests.marketplace.scratch import Scratch, build_wheel
from tests.support import http_server


@pytest.fixture(scope="session")
def host_wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def shared_scratch(tmp_path_factory, host_wheel):
    return Scratch.made_by_uv(tmp_path_factory.mktemp("scratch") / "venv", host_wheel)


@pytest.fixture
def scratch(shared_scratch):
    """An environment that a test must leave exactly as it found it."""
    before = shared_scratch.files()
    yield shared_scratch
    assert shared_scratch.files() == before


@pytest.fixture
def site(tmp_path):
    """The URL under which `tmp_path` is served."""
    with http_server(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        yield server.url
