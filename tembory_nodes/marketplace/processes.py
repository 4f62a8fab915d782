"""Other programs: installers, git, and the process in which a plugin is tried."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tembory_nodes.contract.errors import PluginError
from tembory_nodes.contract.secrets import hide_secrets

_SHOWN_LINES = 15


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float = 1800

    def __str__(self) -> str:
        return hide_secrets(shlex.join(map(str, self.arguments)))

    def run(self, failure: str, code: str = "install_failed") -> None:
        """Raises a PluginError that starts with `failure` and ends with the program's last words."""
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
            said = [line for line in lines if line.strip() and not _is_stack_frame(line)][-_SHOWN_LINES:]
            raise PluginError(
                hide_secrets("\n  ".join([f"{failure} (exit {done.returncode}).", *said])), code=code
            )


def _is_stack_frame(line: str) -> bool:
    return line.lstrip().startswith(("Traceback (most recent", 'File "', "^^^", "~~~"))
