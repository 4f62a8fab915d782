"""Tries a plugin in a process of its own, where it can crash or hang without harm."""

import json
import os
import sys
import tempfile
from pathlib import Path

from pydantic import Field

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import PluginError
from tembory_nodes.marketplace.processes import Command

TIMEOUT_SECONDS = 120


class Finding(Model):
    code: str
    message: str


class Report(Model):
    """What a package's plugins offer, and what is wrong with them."""

    nodes: list[str] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list)
    redacts: bool = False
    problems: list[Finding] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    def offers(self) -> list[str]:
        named = {"node": self.nodes, "tool": self.tools, "provider": self.providers}
        offers = [f"{kind} {name}" for kind, names in named.items() for name in names]
        return [*offers, "redacts turns"] if self.redacts else offers


def try_plugin(package: str, *, unpacked: Path | None = None, conformance: bool = False) -> Report:
    """With `unpacked`, the package in that folder is tried, ahead of any installed version."""
    paths = os.pathsep.join(filter(None, [str(unpacked or ""), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory(prefix="tembory-trial-") as folder:
        answer = Path(folder) / "report.json"  # A plugin may print, so stdout won't do.
        probe = [sys.executable, "-P", "-m", "tembory_nodes.marketplace.probe", package, answer]
        command = Command([*probe, *["--conformance"] * conformance], {"PYTHONPATH": paths}, TIMEOUT_SECONDS)
        command.run(f"{package} took Python down while it loaded", "broken_plugin")
        if not answer.exists():
            raise PluginError(f"{package} ended the process while it loaded.", code="broken_plugin")
        return Report.parse(json.loads(answer.read_bytes()))


def require_working(package: str, unpacked: Path | None = None) -> Report:
    report = try_plugin(package, unpacked=unpacked)
    if report.problems:
        said = " ".join(problem.message for problem in report.problems)
        raise PluginError(
            f"{package} was not installed. {said}", code=report.problems[0].code, plugin=package
        )
    return report
