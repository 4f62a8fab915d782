"""The commands of pip or uv that act on this interpreter's environment."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.marketplace.processes import Command

# pip has read the first for builds, and reads the second from 25.3 on.
_BUILD_CONSTRAINTS = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT")


@dataclass(frozen=True)
class Installer:
    program: tuple[str, ...]
    is_uv: bool = False

    @classmethod
    def find(cls) -> Self:
        """An environment made by uv has no pip, and one made by pipx borrows it."""
        if find_spec("pip"):
            return cls((sys.executable, "-P", "-m", "pip"))
        if uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv"):
            return cls((uv,), is_uv=True)
        if pip := shutil.which("pip") or shutil.which("pip3"):
            return cls((pip, "--python", sys.executable))
        raise PluginError(
            f"Neither pip nor uv was found. Put uv on the PATH, or run: {sys.executable} -m ensurepip",
            code="no_installer",
        )

    def build(self, project: Path, into: Path, barred: Path) -> Command:
        """Make a wheel. The build's own requirements can't be any of the `barred` constraints."""
        variables = {
            name: f"{os.environ.get(name, '')} {barred.as_uri()}".strip() for name in _BUILD_CONSTRAINTS
        }
        options = ["build", "--wheel", "--python", sys.executable, "--out-dir"]
        options = options if self.is_uv else ["wheel", "--no-deps", "--wheel-dir"]
        return Command([*self.program, *options, into, project], variables)

    def add(self, requirements: Sequence[object], constraints: Path) -> Command:
        return self._pip("install", "--constraint", constraints.as_uri(), *requirements)

    def install(self, wheel: Path) -> Command:
        """This one file, with no look at any registry."""
        return self._pip("install", "--no-deps", "--no-index", "--force-reinstall", wheel)

    def uninstall(self, name: str) -> Command:
        return self._pip("uninstall", *([] if self.is_uv else ["--yes"]), name)

    def _pip(self, verb: str, *arguments: object) -> Command:
        start = ["pip", verb, "--python", sys.executable] if self.is_uv else [verb]
        return Command([*self.program, *start, *arguments])
