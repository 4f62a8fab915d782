"""Loads every plugin, and reports on those of one package. `trial` runs this as a program."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from tembory_nodes.contract.errors import PluginError, TemboryError
from tembory_nodes.contract.turns import Turn
from tembory_nodes.marketplace.trial import Finding, Report
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP
from tembory_nodes.plugins.registry import Registry, registry
from tembory_nodes.plugins.tools import Tool

_UNINSTALL_ADVICE = (" Mend or uninstall it.", " Mend or uninstall the plugin.", " Uninstall one.")


def examine(package: str, conformance: bool = False) -> Report:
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
    problems = [Finding(code=error.code, message=_without_advice(error)) for error in errors]
    report = Report(
        nodes=[node.name for node in nodes],
        tools=[tool.name for tool in tools],
        providers=providers,
        redacts=not own.problems() and any(hasattr(point.load(), "redact_turn") for point in points),
        problems=problems,
    )
    if conformance and not problems:
        from tembory_nodes.marketplace.conformance import judged

        return judged(report, nodes, tools, own)
    return report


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


def _without_advice(error: TemboryError) -> str:
    """The plugin under trial is not installed, so advice to uninstall it would confuse."""
    message = str(error)
    for advice in _UNINSTALL_ADVICE:
        message = message.removesuffix(advice)
    return message


if __name__ == "__main__":
    found = examine(sys.argv[1], "--conformance" in sys.argv[3:])
    Path(sys.argv[2]).write_text(json.dumps(found.model_dump()), encoding="ascii")
    os._exit(0)  # A thread that the plugin started must not keep the trial waiting.
