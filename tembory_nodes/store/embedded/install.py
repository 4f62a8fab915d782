"""Fetches the embedded server's programs from conda-forge."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from tembory_nodes.contract.errors import StoreError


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
