"""The default database: conda-forge's PostgreSQL and pgvector, installed and started on first use.

It listens on a private socket only, and keeps running after the process that started it has gone.
"""

import hashlib
import os
import shutil
import socket
import sys
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_data_path

from tembory_nodes.contract.errors import StoreError
from tembory_nodes.store.embedded.account import Account, is_root
from tembory_nodes.store.embedded.install import install_postgres

MAJOR_VERSION = "18"
REMEDY = "To use a PostgreSQL of your own, set TEMBORY_URL."


def default_home() -> Path:
    # Root's own folder is closed to the account that runs the server for it.
    return Path("/var/lib/tembory") if is_root() else user_data_path("tembory")


class EmbeddedServer:
    def __init__(self, home: Path | None = None) -> None:
        self.home = (home or default_home()).expanduser().resolve()
        self.data = self.home / "postgres" / "data"
        self.log = self.home / "postgres" / "log"
        # A socket's path has at most 107 bytes, and every process must find the same one.
        self._sockets = Path("/tmp") / f"tembory-{hashlib.sha256(bytes(self.home)).hexdigest()[:12]}"
        self.url = f"postgresql://postgres@/postgres?host={quote(str(self._sockets))}&port=5432"

    def start(self) -> str:
        """Install, create and start whatever is missing, and return the URL."""
        if sys.platform == "win32":
            raise StoreError(f"The embedded database runs on Linux and macOS only. {REMEDY}", code="embedded")
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            with FileLock(self.home / "lock"):
                if not self.running():
                    self._start()
        except OSError as error:
            raise StoreError(
                f"Cannot set up the embedded database in {self.home}: {error}. "
                f"Set TEMBORY_HOME to a folder that you can write to. {REMEDY}",
                code="embedded",
            ) from error
        return self.url

    def running(self) -> bool:
        """Whether the server takes connections."""
        if not self.data.exists():
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self._sockets / ".s.PGSQL.5432")):
                return False
        Account(self.home).check_private(self._sockets)
        return True

    def stop(self) -> bool:
        """False if it wasn't running."""
        if not self.running():
            return False
        self._run(Account(self.home), "pg_ctl", "stop", "--wait", "--mode=fast", "-D", self.data)
        return True

    @property
    def programs(self) -> Path:
        """An existing data folder keeps its major version."""
        marker = self.data / "PG_VERSION"
        return self.home / f"programs-{marker.read_text().strip() if marker.exists() else MAJOR_VERSION}"

    def _start(self) -> None:
        account = Account(self.home)
        account.prepare()
        install_postgres(self.programs, self.programs.name.removeprefix("programs-"), REMEDY)
        account.make_private(self.data.parent)
        account.make_private(self._sockets)
        if not self.data.exists():
            self._create(account)
        self._clear_stale_locks(account)
        options = f"-k {self._sockets} -p 5432"
        self._run(account, "pg_ctl", "start", "--wait", "-D", self.data, "-l", self.log, "-o", options)

    def _create(self, account: Account) -> None:
        # Built aside and then renamed, so that a crash leaves no half-made database.
        draft = self.data.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        self._run(
            account, "initdb", "-D", draft, "--username=postgres", "--encoding=UTF8", "--locale=C",
            "--locale-provider=builtin", "--builtin-locale=C.UTF-8", "--auth-local=trust", "--auth-host=reject",
            "--set=listen_addresses=", "--set=timezone=UTC",
            # A failed statement would put a user's text in the log, where no erasure reaches it.
            "--set=log_min_error_statement=panic", "--set=log_error_verbosity=terse",
        )  # fmt: skip
        draft.rename(self.data)

    def _clear_stale_locks(self, account: Account) -> None:
        """After a crash, the process that the lock files name may be a zombie, or a stranger's by now."""
        pid_file = self.data / "postmaster.pid"
        if not pid_file.exists():
            return
        pid = pid_file.read_text().partition("\n")[0]
        command_line = Path("/proc") / pid / "cmdline"
        if command_line.exists() and bytes(self.data) not in command_line.read_bytes():
            # Without the process id, PostgreSQL still checks that no old backend holds its shared memory.
            pid_file.write_text(pid_file.read_text().replace(pid, str(2**22 + 1), 1))
            (self._sockets / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
        elif command_line.exists():  # Alive, but its socket was cleaned out of /tmp.
            self._run(account, "pg_ctl", "stop", "--wait", "--mode=fast", "-D", self.data)

    def _run(self, account: Account, program: str, *arguments: str | Path) -> None:
        environment = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"}
        done = account.run([self.programs / "bin" / program, *arguments], env=environment)
        if done.returncode:
            said = done.stderr.strip() or f"{program} exited with {done.returncode}"
            raise StoreError(
                f"The embedded database failed: {said} (its log is {self.log}). {REMEDY}", code="embedded"
            )
