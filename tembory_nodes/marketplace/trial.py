"""Tries a plugin in a process of its own, where it can crash or hang without harm. That runs this module."""

import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pydantic import Field

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import PluginError, TemboryError
from tembory_nodes.contract.turns import Turn
from tembory_nodes.marketplace.processes import Command
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP
from tembory_nodes.plugins.node import Node
from tembory_nodes.plugins.registry import Registry, registry
from tembory_nodes.plugins.tools import Tool

TIMEOUT_SECONDS = 120
# The plugin on trial is not installed, so advice to uninstall it would confuse.
_UNINSTALL_ADVICE = re.compile(r" (?:Mend or uninstall (?:it|the plugin)|Uninstall one)\.$")


class Flaw(Model):
    code: str
    message: str


class PluginReport(Model):
    """What a package's plugins offer, and what is wrong with them."""

    nodes: list[str] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list)
    redacts: bool = False
    problems: list[Flaw] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    def offers(self) -> list[str]:
        named = {"node": self.nodes, "tool": self.tools, "provider": self.providers}
        offers = [f"{kind} {name}" for kind, names in named.items() for name in names]
        return [*offers, "redacts turns"] if self.redacts else offers


def try_plugin(package: str, *, unpacked: Path | None = None, conformance: bool = False) -> PluginReport:
    """With `unpacked`, the package in that folder is tried, ahead of any installed version."""
    paths = os.pathsep.join(filter(None, [str(unpacked or ""), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory(prefix="tembory-trial-") as folder:
        answer = Path(folder) / "report.json"  # A plugin may print, so stdout won't do.
        probe = [sys.executable, "-P", "-m", "tembory_nodes.marketplace.trial", package, answer]
        command = Command([*probe, *["--conformance"] * conformance], {"PYTHONPATH": paths}, TIMEOUT_SECONDS)
        command.run(f"{package} took Python down while it loaded", "broken_plugin")
        if not answer.exists():
            raise PluginError(f"{package} ended the process while it loaded.", code="broken_plugin")
        return PluginReport.parse(json.loads(answer.read_bytes()))


def require_working(package: str, unpacked: Path | None = None) -> PluginReport:
    report = try_plugin(package, unpacked=unpacked)
    if report.problems:
        said = " ".join(problem.message for problem in report.problems)
        raise PluginError(
            f"{package} was not installed. {said}", code=report.problems[0].code, plugin=package
        )
    return report


def examine(package: str, conformance: bool = False) -> PluginReport:
    """Loads every plugin in this process, and reports on those of one package."""
    logging.getLogger("tembory_nodes.plugins").setLevel(logging.ERROR)  # The report has the problems.
    points = distribution(package).entry_points.select(group=ENTRY_POINT_GROUP)
    own = Registry(points)
    nodes = [offer.value for offer in own.nodes()]
    errors: list[TemboryError] = []
    try:
        tools = [_as_tool(offer.value) for offer in own.tools()]
    except TemboryError as error:
        tools, errors = [], [error]
    providers = own.provider_names()
    try:
        own.redact(Turn(input="Hello", output="Hello"))
    except PluginError as error:
        errors.append(error)
    errors += own.problems() or _conflicts({point.name for point in points}, tools, providers)
    problems = [Flaw(code=error.code, message=_UNINSTALL_ADVICE.sub("", str(error))) for error in errors]
    report = PluginReport(
        nodes=[node.name for node in nodes],
        tools=[tool.name for tool in tools],
        providers=providers,
        redacts=not own.problems() and any(hasattr(point.load(), "redact_turn") for point in points),
        problems=problems,
    )
    return judged(report, nodes, tools, own) if conformance and not problems else report


def judged(
    report: PluginReport, nodes: list[Node[Any]], tools: list[Tool], plugins: Registry
) -> PluginReport:
    from tembory_nodes.marketplace.conformance import find_flaws  # It loads the node runtime.

    flaws = find_flaws(nodes, tools, plugins)
    if not report.offers():
        flaws.append("The plugin offers nothing. Mark each hook with @hookimpl, and return what it offers.")
    idle = [] if flaws else [node.name for node in nodes if not node.schema().get("examples")]
    problems = [Flaw(code="nonconforming_plugin", message=flaw) for flaw in flaws]
    notes = [f"The node {name} was not run, as its parameters have no `examples`." for name in idle]
    return report.model_copy(update={"problems": problems, "notes": notes})


def _conflicts(plugins: set[str], tools: list[Tool], providers: list[str]) -> Iterator[TemboryError]:
    everyone = registry()
    yield from (problem for problem in everyone.problems() if plugins & set(problem.facts.get("plugins", ())))
    offered = [(plugin, _tool_name(value)) for plugin, value in everyone.tools()]
    for tool in tools:
        if len(claimants := sorted(plugin for plugin, name in offered if name == tool.name)) > 1:
            both = " and ".join(map(repr, claimants))
            yield PluginError(
                f"The plugins {both} both claim the tool name '{tool.name}'.", code="name_conflict"
            )
    for provider in providers:
        try:
            everyone.provider(provider)
        except PluginError as conflict:
            yield conflict


def _as_tool(offered: Any) -> Tool:
    return offered if isinstance(offered, Tool) else Tool(offered)


def _tool_name(offered: Any) -> str | None:
    try:
        return _as_tool(offered).name
    except TemboryError:  # Another plugin's flaw.
        return None


if __name__ == "__main__":
    found = examine(sys.argv[1], "--conformance" in sys.argv[3:])
    Path(sys.argv[2]).write_text(json.dumps(found.model_dump()), encoding="ascii")
    os._exit(0)  # A thread that the plugin started must not keep the trial waiting.
