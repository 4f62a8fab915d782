"""The default database: conda-forge's PostgreSQL and pgvector, installed and started on first use.

It listens on a private socket only, and keeps running after the process that started it has gone.
"""

import asyncio
import errno
import hashlib
import os
import shutil
import socket
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_cache_path, user_data_path

from tembory_nodes.contract.errors import StoreError

MAJOR_VERSION = "18"
_REMEDY = "To use a PostgreSQL of your own, set TEMBORY_URL."


def _is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


class Account:
    """Who runs the server: the caller, or `nobody` for root, as which PostgreSQL refuses to run.

    Where `nobody` can't reach the folder, as under /root, the server runs in a user namespace instead. It
    has no capabilities there, and its files and its socket belong to root.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._uid, self._gid = os.geteuid(), os.getegid()
        self._prefix: list[str] = []
        self._switch: dict[str, Any] = {}
        self._closed = [folder for folder in home.parents if not folder.stat().st_mode & stat.S_IXOTH]
        if not _is_root():
            return
        import pwd

        nobody = pwd.getpwnam("nobody")
        if self._closed:
            mapping = [f"--map-user={nobody.pw_uid}", f"--map-group={nobody.pw_gid}"]
            self._prefix = ["unshare", "--user", *mapping]
        else:
            self._uid, self._gid = nobody.pw_uid, nobody.pw_gid
            self._switch = {"user": self._uid, "group": self._gid, "extra_groups": []}

    def prepare(self) -> None:
        if self._switch:
            self._home.chmod(self._home.stat().st_mode | stat.S_IXOTH)
        elif self._prefix and (not shutil.which("unshare") or self.run(["true"]).returncode):
            raise StoreError(
                f"PostgreSQL does not run as root, and the account 'nobody' can't enter {self._closed[0]}. "
                "Set TEMBORY_HOME to a folder outside it, or set TEMBORY_URL to a PostgreSQL of your own.",
                code="embedded",
            )

    def make_private(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        if self._switch and folder.lstat().st_uid == 0:
            os.chown(folder, self._uid, self._gid, follow_symlinks=False)
        self.check_private(folder)

    def check_private(self, folder: Path) -> None:
        """Anyone can create a name in /tmp, and whoever owns the socket's folder can pose as the server."""
        status = folder.lstat()
        if status.st_uid != self._uid or status.st_mode & 0o077:
            raise StoreError(
                f"{folder} belongs to another account or is open to others, so the embedded database won't "
                "use it. Give each account a TEMBORY_HOME of its own, with mode 700 on this folder.",
                code="embedded",
            )

    def run(self, command: Sequence[str | Path], **options: Any) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self._prefix, *command],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
            **self._switch,
            **options,
        )


class EmbeddedServer:
    def __init__(self, home: Path | None = None) -> None:
        # The account that runs the server for root can't enter root's own folder.
        default = Path("/var/lib/tembory") if _is_root() else user_data_path("tembory")
        self.home = (home or default).expanduser().resolve()
        self.data = self.home / "postgres" / "data"
        self.log = self.home / "postgres" / "log"
        # A socket's path has at most 107 bytes, and every process must find the same one.
        self._sockets = Path("/tmp") / f"tembory-{hashlib.sha256(bytes(self.home)).hexdigest()[:12]}"
        self.url = f"postgresql://postgres@/postgres?host={quote(str(self._sockets))}&port=5432"

    def start(self) -> str:
        """Install, create and start whatever is missing, and return the URL."""
        if sys.platform == "win32":
            raise StoreError(
                f"The embedded database runs on Linux and macOS only. {_REMEDY}", code="embedded"
            )
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            with FileLock(self.home / "lock"):
                if not self.running():
                    self._start()
        except OSError as error:
            raise StoreError(
                f"Cannot set up the embedded database in {self.home}: {error}. "
                f"Set TEMBORY_HOME to a folder that you can write to. {_REMEDY}",
                code="embedded",
            ) from error
        return self.url

    def running(self) -> bool:
        """Whether the server takes connections."""
        if not self.data.exists():
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)  # The backlog of a frozen server fills up.
            if probe.connect_ex(str(self._sockets / ".s.PGSQL.5432")) not in (0, errno.EAGAIN):
                return False
        Account(self.home).check_private(self._sockets)
        return True

    def stop(self) -> bool:
        """False if it wasn't running."""
        if not self.running():
            return False
        self._run("pg_ctl", "stop", "--wait", "--mode=fast", "-D", self.data)
        return True

    @property
    def programs(self) -> Path:
        """The folder of PostgreSQL's programs. An existing data folder keeps its major version."""
        marker = self.data / "PG_VERSION"
        return self.home / f"programs-{marker.read_text().strip() if marker.exists() else MAJOR_VERSION}"

    def _start(self) -> None:
        account = Account(self.home)
        account.prepare()
        install_postgres(self.programs, self.programs.name.removeprefix("programs-"), _REMEDY)
        account.make_private(self.data.parent)
        account.make_private(self._sockets)
        if not self.data.exists():
            self._create()
        self._clear_stale_locks()
        options = f"-k {self._sockets} -p 5432"
        self._run("pg_ctl", "start", "--wait", "-D", self.data, "-l", self.log, "-o", options)

    def _create(self) -> None:
        # Built aside and then renamed, so that a crash leaves no half-made database.
        draft = self.data.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        self._run(
            "initdb", "-D", draft, "--username=postgres", "--encoding=UTF8", "--locale=C",
            "--locale-provider=builtin", "--builtin-locale=C.UTF-8", "--auth-local=trust", "--auth-host=reject",
            "--set=listen_addresses=", "--set=timezone=UTC",
            # A failed statement would put a user's text in the log, where no erasure reaches it.
            "--set=log_min_error_statement=panic", "--set=log_error_verbosity=terse",
        )  # fmt: skip
        draft.rename(self.data)

    def _clear_stale_locks(self) -> None:
        """Clear the lock files after a crash. The process that they name may by now be a zombie, or someone else's."""
        pid_file = self.data / "postmaster.pid"
        if not pid_file.exists():
            return
        pid = pid_file.read_text().partition("\n")[0]
        command_line = Path("/proc") / pid / "cmdline"
        if command_line.exists() and bytes(self.data) not in command_line.read_bytes():
            # No process can have this id. Unlike deleting the file, it lets PostgreSQL still check that no
            # old backend holds its shared memory.
            pid_file.write_text(pid_file.read_text().replace(pid, str(2**22 + 1), 1))
            (self._sockets / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
        elif command_line.exists():  # Alive, but its socket was cleaned out of /tmp.
            self._run("pg_ctl", "stop", "--wait", "--mode=fast", "-D", self.data)

    def _run(self, program: str, *arguments: str | Path) -> None:
        environment = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"}
        done = Account(self.home).run([self.programs / "bin" / program, *arguments], env=environment)
        if done.returncode:
            said = done.stderr.strip() or f"{program} exited with {done.returncode}"
            raise StoreError(
                f"The embedded database failed: {said} (its log is {self.log}). {_REMEDY}", code="embedded"
            )


def install_postgres(prefix: Path, major_version: str, remedy: str) -> None:
    """The prefix is written into the programs, so they are installed in place and can't be moved."""
    marker = prefix / ".installed"
    if marker.exists() and marker.read_text() == str(prefix):
        return
    shutil.rmtree(prefix, ignore_errors=True)
    print(f"Installing PostgreSQL {major_version} and pgvector into {prefix.parent} (once).", file=sys.stderr)
    # In a process of its own, the installer's threads, event loop and memory stay out of the caller's.
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, prefix, major_version],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        umask=0o022,
    )
    if not marker.exists():
        raise StoreError(
            f"Cannot install the embedded database from conda-forge: {done.stdout.strip()[:400]}. "
            f"It needs the network once. {remedy}",
            code="embedded",
        )


async def _install(prefix: Path, major_version: str) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    try:
        cache = user_cache_path("tembory", ensure_exists=True)
    except OSError:
        cache = prefix.parent / "cache"
    records = await solve(
        ["conda-forge"],
        [f"postgresql {major_version}.*", "pgvector >=0.8"],
        gateway=Gateway(cache_dir=cache / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(
        records,
        prefix,
        cache_dir=cache / "packages",
        show_progress=sys.stderr.isatty(),
        execute_link_scripts=False,
    )
    (prefix / ".installed").write_text(str(prefix))


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2]))
    except Exception as error:  # The installer's errors share no base class.
        print(error)
