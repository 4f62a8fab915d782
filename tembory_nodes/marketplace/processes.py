"""Other programs: pip or uv for this interpreter's environment, git, and a plugin on trial."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.contract.secrets import hide_secrets

_SHOWN_LINES = 15
_STACK_FRAME = ("Traceback (most recent", 'File "', "^^^", "~~~")
# pip applies PIP_CONSTRAINT to builds before 25.3, and PIP_BUILD_CONSTRAINT from then on.
_BUILD_CONSTRAINTS = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT")


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float = 1800

    def __str__(self) -> str:
        return hide_secrets(shlex.join(map(str, self.arguments)))

    def run(self, failure: str, code: str = "install_failed") -> None:
        """Run the program. On failure, raise a PluginError that starts with `failure` and ends with the last
        output.
        """
        try:
            done = subprocess.run(
                [str(argument) for argument in self.arguments],
                env={**os.environ, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.timeout_seconds,
            )
        except subprocess.TimeoutExpired:
            raise PluginError(f"{failure}: it hung for {self.timeout_seconds:g} s.", code=code) from None
        except FileNotFoundError:
            raise PluginError(f"{failure}: {self.arguments[0]} is not installed.", code=code) from None
        if done.returncode:
            lines = done.stdout.decode(errors="replace").splitlines()
            said = [line for line in lines if line.strip() and not line.lstrip().startswith(_STACK_FRAME)]
            message = "\n  ".join([f"{failure} (exit {done.returncode}).", *said[-_SHOWN_LINES:]])
            raise PluginError(hide_secrets(message), code=code)


def build_command(project: Path, into: Path, barred: Path) -> Command:
    """The command that builds a wheel. The constraints file `barred` keeps reserved names out of the build."""
    variables = {name: f"{os.environ.get(name, '')} {barred.as_uri()}".strip() for name in _BUILD_CONSTRAINTS}
    pip = ["wheel", "--no-deps", "--wheel-dir"]
    uv = ["build", "--wheel", "--python", sys.executable, "--out-dir"]
    return Command([*_installer(pip, uv), into, project], variables)


def install_command(*arguments: object) -> Command:
    return Command([*_installer(["install"], ["pip", "install", "--python", sys.executable]), *arguments])


def uninstall_command(name: str) -> Command:
    pip, uv = ["uninstall", "--yes"], ["pip", "uninstall", "--python", sys.executable]
    return Command([*_installer(pip, uv), name])


def _installer(for_pip: list[str], for_uv: list[str]) -> list[str]:
    """The start of a pip or uv command line. An environment made by uv has no pip, and pipx's use a shared
    one.
    """
    if find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip", *for_pip]
    if uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv"):
        return [uv, *for_uv]
    if pip := shutil.which("pip") or shutil.which("pip3"):
        return [pip, "--python", sys.executable, *for_pip]
    raise PluginError(
        f"Neither pip nor uv was found. Put uv on the PATH, or run: {sys.executable} -m ensurepip",
        code="no_installer",
    )
