"""Private PostgreSQL and PgBouncer instances on loopback, each a child of the process that needs it."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support import eventually, free_port

DEBIAN_PROGRAMS = Path("/usr/lib/postgresql/15/bin")
_START_SECONDS = 120


def program(name, folder):
    """Skips the test if the program is absent, or fails it under TEMBORY_TEST_REQUIRE_ALL=1."""
    if found := shutil.which(name, path=folder):
        return Path(found)
    give_up = pytest.fail if os.environ.get("TEMBORY_TEST_REQUIRE_ALL") == "1" else pytest.skip
    give_up(f"{name} is not installed in {folder}")


def _account():
    """Neither server runs as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _children_of(parent):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text():
                yield int(status.parent.name)


def _signal(processes, number):
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, number)


class _Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self._process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tembory-server-"))
        if account := _account():
            os.chown(self.folder, account["user"], account["group"])
        try:
            self.create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self._process = self._spawn(self.command())
        eventually(self._answers, _START_SECONDS)

    def _answers(self):
        if self._process.poll() is not None:
            raise self._failure()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5):
            return True

    def stop(self):
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()

    @contextmanager
    def frozen(self):
        """Its sockets stay open and take data, as those of a paused machine's do."""
        os.kill(parent := self._process.pid, signal.SIGSTOP)
        os.waitpid(parent, os.WUNTRACED)  # It starts no more children.
        children = list(_children_of(parent))
        try:
            _signal(children, signal.SIGSTOP)
            yield
        finally:
            _signal([*children, parent], signal.SIGCONT)

    def _spawn(self, command):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd="/",
                env={"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **_account(),
            )

    def _write(self, name, text):
        (path := self.folder / name).write_text(text)
        path.chmod(0o644)
        return path

    def _failure(self):
        return RuntimeError(f"{type(self).__name__} did not start:\n{(self.folder / 'log').read_text()}")


class Postgres(_Server):
    # An immediate shutdown writes nothing more, so the next start is a crash recovery.
    stop_signal = signal.SIGQUIT

    def __init__(self, programs):
        super().__init__()
        self.programs = programs
        self.password = secrets.token_hex(12)
        self.settings = {}
        self.url = self.url_of("postgres", "postgres")

    def url_of(self, role, database, port=None):
        return f"postgresql://{role}:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def create(self):
        options = [
            "--username=postgres",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]
        options.append(f"--pwfile={self._write('password', self.password)}")
        if self._spawn([self.programs / "initdb", "-D", self.folder / "data", *options]).wait():
            raise self._failure()

    def command(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        return [self.programs / "postgres", "-D", self.folder / "data", *options]

    def crash_and_restart(self):
        self.stop()
        self.start()

    def sql(self, statement, database="postgres"):
        """As the superuser."""
        with psycopg.connect(self.url_of("postgres", database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_role(self):
        name = f"role_{secrets.token_hex(4)}"
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{self.password}'")
        return name

    def new_database(self, owner, options=""):
        name = f"test_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER {owner} {options}")
        return name


class PgBouncer(_Server):
    """In transaction mode, with so few server connections that clients must share them."""

    def __init__(self, executable, postgres, role):
        super().__init__()
        self._executable, self._postgres, self._role = executable, postgres, role
        self.url = postgres.url_of(role, "postgres", self.port)

    def create(self):
        users = self._write("users", f'"{self._role}" "{self._postgres.password}"\n')
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {users}",
            "pool_mode = transaction",
            "default_pool_size = 2",
            "server_round_robin = 1",
            "server_login_retry = 1",
        ]
        self._configuration = self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def command(self):
        return [self._executable, self._configuration]

    def stop(self):
        if self._process:
            self._process.kill()  # What SIGTERM does differs between its versions.
            self._process.wait()
