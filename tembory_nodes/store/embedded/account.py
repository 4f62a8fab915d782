"""Who runs the embedded server. PostgreSQL refuses to run as root."""

import os
import shutil
import stat
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tembory_nodes.contract.errors import StoreError


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


class Account:
    """The caller, or `nobody` for root.

    Where `nobody` can't reach the folder, as under /root, the server runs in a user namespace instead. It
    has no capabilities there, and its files and its socket belong to root.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._uid, self._gid = os.geteuid(), os.getegid()
        self._prefix: list[str] = []
        self._switch: dict[str, Any] = {}
        self._closed = [folder for folder in home.parents if not folder.stat().st_mode & stat.S_IXOTH]
        if not is_root():
            return
        import pwd

        nobody = pwd.getpwnam("nobody")
        if self._closed:
            self._prefix = [
                "unshare",
                "--user",
                f"--map-user={nobody.pw_uid}",
                f"--map-group={nobody.pw_gid}",
            ]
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
