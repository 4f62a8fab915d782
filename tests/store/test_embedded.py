import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tembory_nodes import Tembory
from tembory_nodes.store.embedded import EmbeddedServer
from tests.support import booking, eventually, refused, sql

WRITE = "from tembory_nodes import *; Tembory().conversation('chat').write(Turn(input='Hi'))"


@pytest.fixture
def server(tmp_path):
    server = EmbeddedServer(tmp_path / "a home with spaces é")
    yield server
    server.stop()


def test_four_first_uses_at_once_start_one_durable_server_that_survives_a_crash(server):
    environment = os.environ | {"TEMBORY_HOME": str(server.home)}
    writers = [subprocess.Popen([sys.executable, "-c", WRITE], env=environment) for _ in range(4)]
    assert [writer.wait(180) for writer in writers] == [0] * 4
    settings = "SELECT current_setting('fsync'), current_setting('listen_addresses')"
    assert sql(server.url, settings) == [("on", "")]

    chat = Tembory(home=server.home).conversation("chat")
    assert chat.write(booking()).revision == 5
    os.kill(int((server.data / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
    eventually(lambda: not server.running())
    assert chat.write(booking()).revision == 6
    assert (server.stop(), server.stop()) == (True, False)


def test_with_no_network_the_error_says_to_set_a_url(server, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        assert "TEMBORY_URL" in str(refused("embedded", server.start))


def test_a_home_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "TEMBORY_HOME" in str(refused("embedded", EmbeddedServer(Path(tmp_path, "file", "home")).start))
