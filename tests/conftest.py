import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

from tests.startup import sitecustomize

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A developer's own database, keys and settings must never reach a test.
for name in [name for name in os.environ if name.startswith(("TEMBORY_", "OPENAI_", "ANTHROPIC_", "OTEL_"))]:
    if not name.startswith("TEMBORY_TEST_"):
        del os.environ[name]
os.environ.update(
    TEMBORY_CONFIG=os.devnull,
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYTHONPATH=str(Path(sitecustomize.__file__).parent),
)

PREFECT_FILES = {"test_installing.py", "test_in_prefect.py", "test_prefect.py"}
SLOW_FILES = {*PREFECT_FILES, "test_every_entry.py", "test_frozen_database.py", "test_faults.py"}


def pytest_collection_modifyitems(items):
    """Starts the slow files first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    gc.freeze()  # All that was imported stays to the end, so the garbage collector can pass over it.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Gives each file to one worker, and all that need a Prefect server to the same one."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            file = super()._split_scope(nodeid)
            return "prefect" if Path(file).name in PREFECT_FILES else file

    return Scheduling(config, log)


@pytest.fixture(scope="session", autouse=True)
def no_background_cleanup():
    """Or it would delete what a test is about to look at, or take a fault that was meant for another call."""
    from tembory_nodes.store.postgres import cleanup, courier

    cleanup.PAUSE_SECONDS = courier.POLL_SECONDS = 86_400


@pytest.fixture(scope="session")
def embedded_home():
    home = Path(tempfile.mkdtemp(prefix="tembory-test-"))
    yield home
    from tembory_nodes.store.embedded import EmbeddedServer

    EmbeddedServer(home).stop()
    shutil.rmtree(home)


@pytest.fixture(scope="session")
def database_url(embedded_home):
    """The embedded PostgreSQL with pgvector, started once per test process."""
    from tembory_nodes.store.embedded import EmbeddedServer

    return EmbeddedServer(embedded_home).start()


@pytest.fixture
def empty_database_url(database_url):
    import psycopg

    name = f"test_{uuid4().hex}"
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return database_url.replace("/postgres?", f"/{name}?")


@pytest.fixture
def project(database_url, monkeypatch):
    """A new project, which is also the default for nodes, commands and child processes."""
    name = f"test-{uuid4().hex[:12]}"
    monkeypatch.setenv("TEMBORY_URL", database_url)
    monkeypatch.setenv("TEMBORY_PROJECT", name)
    return name


@pytest.fixture
def tembory(project):
    from tembory_nodes import Tembory

    with Tembory() as client:
        yield client


@pytest.fixture
def chat(tembory):
    return tembory.conversation("test-chat")


@pytest.fixture
def cli():
    """Runs the installed command in a process of its own."""

    def run(*arguments, check=True, **options):
        command = [Path(sys.executable).with_name("tembory"), *map(str, arguments)]
        options.setdefault("input", "")
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def ordinary_exit(monkeypatch):
    """The processes that the test starts collect their garbage when they end, as a user's do."""
    monkeypatch.delenv("PYTHONPATH")


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """A real Prefect server, which this process's flows use. It gives the variables that lead others to it."""
    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, PREFECT_LOCAL_STORAGE_PATH, temporary_settings
    from prefect.testing.utilities import prefect_test_harness

    home = tmp_path_factory.mktemp("prefect")
    with (
        temporary_settings({PREFECT_HOME: home, PREFECT_LOCAL_STORAGE_PATH: home / "storage"}),
        prefect_test_harness(server_startup_timeout=180),
    ):
        yield {"PREFECT_API_URL": PREFECT_API_URL.value(), "PREFECT_HOME": str(home)}


@pytest.fixture(scope="session")
def mcp_url():
    """A real MCP server. In the place of `/mcp`, `/sse` leads to the older transport."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = [sys.executable, Path(__file__).parent / "chat/mcp_server.py", str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
    yield url
    process.kill()
    process.wait()


@pytest.fixture
def pin():
    """A secret that a plugin takes out of every turn."""
    from tembory_nodes import Turn, hookimpl
    from tembory_nodes.plugins.registry import registry

    secret = f"PIN{uuid4().hex[:10]}"

    @hookimpl
    def redact_turn(turn):
        return Turn.parse(json.loads(json.dumps(turn.to_json()).replace(secret, "[hidden]")))

    registry().register(type("Redactor", (), {"redact_turn": staticmethod(redact_turn)}), "pins")
    yield secret
    registry().unregister("pins")


@pytest.fixture
def telemetry(monkeypatch):
    """OpenTelemetry's real SDK, for this test alone."""
    from tests.telemetry.recording import recording

    with recording(monkeypatch) as recorded:
        yield recorded
