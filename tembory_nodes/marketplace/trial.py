"""Tries a plugin in a separate process, where it can crash or hang without harm. That process runs this
module.
"""

import copy
import inspect
import json
import logging
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pydantic import Field

from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import PluginError, TemboryError
from tembory_nodes.contract.schema_rules import flaw_of
from tembory_nodes.contract.turns import Attachment, ToolCall, Turn
from tembory_nodes.marketplace.processes import Command
from tembory_nodes.nodes.runtime.run import run_node
from tembory_nodes.plugins.hooks import ENTRY_POINT_GROUP
from tembory_nodes.plugins.node import Node
from tembory_nodes.plugins.registry import Registry, registry
from tembory_nodes.plugins.tools import Tool

TIMEOUT_SECONDS = 120
# The plugin on trial is not installed, so advice to uninstall it would confuse.
_UNINSTALL_ADVICE = re.compile(r" (?:Mend or uninstall (?:it|the plugin)|Uninstall one)\.$")

_TEXT = "I am Ana, ana@example.com, +1 202 555 0143. My card is 4111 1111 1111 1111."
_ITEM = {"text": _TEXT, "chatInput": _TEXT, "sessionId": "check", "user": {"name": "Ana"}, "tags": ["b", "a"]}
_STRICT_JSON = json.JSONEncoder(allow_nan=False)


class Flaw(Model):
    code: str
    message: str


class PluginReport(Model):
    """What a package's plugins offer, and what is wrong with them."""

    nodes: list[str] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list)
    n8n_nodes: list[str] = Field(default_factory=list)
    redacts: bool = False
    receives_notices: bool = False
    problems: list[Flaw] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    def offers(self) -> list[str]:
        named = {
            "node": self.nodes,
            "tool": self.tools,
            "provider": self.providers,
            "n8n node": self.n8n_nodes,
        }
        offers = [f"{kind} {name}" for kind, names in named.items() for name in names]
        return offers + ["redacts turns"] * self.redacts + ["receives notices"] * self.receives_notices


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
    n8n_types = own.n8n_types()
    problems = [Flaw(code=error.code, message=_UNINSTALL_ADVICE.sub("", str(error))) for error in errors]
    report = PluginReport(
        nodes=[node.name for node in nodes],
        tools=[tool.name for tool in tools],
        providers=providers,
        n8n_nodes=n8n_types,
        redacts=not own.problems() and any(hasattr(point.load(), "redact_turn") for point in points),
        receives_notices=bool(own.notice_hooks()),
        problems=problems,
    )
    if not (problems or report.offers()):
        nothing = "The plugin offers nothing. Mark each hook with @hookimpl, and return what it offers."
        return report.model_copy(update={"problems": [Flaw(code="nonconforming_plugin", message=nothing)]})
    return judged(report, nodes, tools, own) if conformance and not problems else report


def judged(
    report: PluginReport, nodes: list[Node[Any]], tools: list[Tool], plugins: Registry
) -> PluginReport:
    """The report, plus the conformance checks: what engines and the store need from a plugin beyond loading."""
    notes: list[str] = []
    flaws = [f"The node {node.name} {flaw}." for node in nodes for flaw in _attempt(_node_flaws(node, notes))]
    flaws += [f"The tool {tool.name} {flaw}." for tool in tools for flaw in _attempt(_tool_flaws(tool))]
    flaws += [
        f"The provider {name} must be callable."
        for name in plugins.provider_names()
        if not callable(plugins.provider(name))
    ]
    flaws += [f"redact_turn {flaw}." for flaw in dict.fromkeys(_attempt(_redaction_flaws(plugins)))]
    idle = [] if flaws else [node.name for node in nodes if not node.schema().get("examples")]
    problems = [Flaw(code="nonconforming_plugin", message=flaw) for flaw in flaws]
    notes += [f"The node {name} was not run, as its parameters have no `examples`." for name in idle]
    return report.model_copy(update={"problems": problems, "notes": list(dict.fromkeys(notes))})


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
    except TemboryError:  # The tool of another plugin may be broken.
        return None


def _attempt(flaws: Iterator[str]) -> Iterator[str]:
    try:
        yield from flaws
    except Exception as error:
        cause = (getattr(error, "code", None) == "redaction_failed" and error.__cause__) or error
        kind = "" if isinstance(cause, TemboryError) else f"{type(cause).__name__}: "
        yield f"fails: {kind}{cause}".rstrip(".")


def _node_flaws(node: Node[Any], notes: list[str]) -> Iterator[str]:
    if not node.describe()["description"]:
        yield "needs a docstring, which is its description"
    if type(node.version) is not int or node.version < 1:
        yield "must have a whole number from 1 as its `version`"
    if inspect.iscoroutinefunction(node.run) or inspect.isasyncgenfunction(node.run):
        yield "must have a plain `run`, not an async one. Async engines give it a thread"
    if not _survives(pickle.dumps, node):
        yield "must pickle, to reach a worker. Define it at the top of its module, and open connections in `run`"
    schema = node.schema()
    if flaw := flaw_of(schema):
        yield f"has no valid JSON Schema ({flaw})"
        return
    yield from _schema_flaws(node, schema)
    for number, parameters in enumerate(schema.get("examples", ()), 1):
        flaws = _attempt(_example_flaws(node, parameters, notes))
        yield from (f"{flaw} (example {number})" for flaw in flaws)


def _schema_flaws(node: Node[Any], schema: dict[str, Any]) -> Iterator[str]:
    if not _survives(_STRICT_JSON.encode, schema):
        yield "must have only JSON values in its schema"
    for name, declared in schema["properties"].items():
        options = [declared, *declared.get("anyOf", ())] if isinstance(declared, dict) else []
        if any(isinstance(option, dict) and option.get("format") == "password" for option in options):
            yield f"takes the secret `{name}` as a parameter, which workflows store. Use `credentials`"
    for path in node.identifiers:
        if path.partition(".")[0] not in schema["properties"]:
            yield f"lists `{path}` in `identifiers`, and has no such parameter"


def _example_flaws(node: Node[Any], parameters: dict[str, Any], notes: list[str]) -> Iterator[str]:
    items = [{"json": copy.deepcopy(_ITEM)} for _ in range(2)]
    state = repr(vars(node))  # Unlike a copy, this shows what changes inside a list.
    try:
        outlets = run_node(node, {**parameters, "onError": "stop"}, items)
    except TemboryError as error:
        if not _lacks_credential(node, error, parameters.values()):
            raise
        outlets = {}
        notes.append(
            f"An example of the node {node.name} ran only as far as it could without its credential."
        )
    if any(item["json"] != _ITEM for item in items):
        yield "changes its input item, which other nodes share. Return a changed copy"
    if repr(vars(node)) != state:
        yield "keeps state on itself, and one instance serves all threads. Use `step.shared`"
    if not _survives(_STRICT_JSON.encode, [item["json"] for leaving in outlets.values() for item in leaving]):
        yield "returns a value that is no JSON"


def _lacks_credential(node: Node[Any], error: TemboryError, named: Iterable[Any]) -> bool:
    """Whether the node failed only for lack of a credential that it declares, or that a parameter names."""
    raised = error.__cause__ and error.__cause__.__cause__
    is_looked_up = isinstance(raised, KeyError) and any(name in raised.args for name in node.credentials)
    is_misspelled = node.credentials and error.facts.get("credential") not in (
        None,
        *node.credentials,
        *named,
    )
    return (error.code == "missing_credential" and not is_misspelled) or is_looked_up


def _tool_flaws(tool: Tool) -> Iterator[str]:
    if not tool.description:
        yield "needs a docstring, which tells the model when to call it"
    if flaw := flaw_of(tool.parameters):
        yield f"has no valid JSON Schema ({flaw})"


def _redaction_flaws(plugins: Registry) -> Iterator[str]:
    for turn in _sample_turns():
        original = turn.model_copy(deep=True)
        redacted = plugins.redact(turn)
        if turn != original:
            yield "changes the turn that it is given. Return a changed copy"
        elif plugins.redact(turn) != redacted:
            yield "must give the same answer each time, or a retried write is taken for another turn"
        elif plugins.redact(redacted) != redacted:
            yield "must leave a redacted turn as it is"
        if _outline(redacted) != _outline(original):
            yield "must keep each tool call, with its name, and must not give a result to a call that has none"


def _sample_turns() -> list[Turn]:
    """The guard passes turns that hold one call and no text, and arguments need not be an object."""
    calls = [
        ToolCall(name="pay", arguments=copy.deepcopy(_ITEM), result=[{"paid": 9.5, "receipt": None}]),
        ToolCall(name="mail", arguments=_TEXT, error=_TEXT),
        ToolCall(name="wait", arguments=None),
    ]
    whole = Turn(input=_TEXT, output="Olá \0 \ud83d", tools=calls, attachments=[Attachment(name="scan.pdf")])
    return [Turn(), whole, *(Turn(tools=[call.model_copy(deep=True)]) for call in calls)]


def _outline(turn: Turn) -> list[tuple[str, bool]]:
    return [(call.name, call.has_result) for call in turn.tools]


def _survives(serialize: Callable[[Any], object], value: Any) -> bool:
    try:
        serialize(value)
    except (TypeError, ValueError, AttributeError, pickle.PicklingError):
        return False
    return True


if __name__ == "__main__":
    found = examine(sys.argv[1], "--conformance" in sys.argv[3:])
    Path(sys.argv[2]).write_text(json.dumps(found.model_dump()), encoding="ascii")
    os._exit(0)  # A thread that the plugin started must not keep the trial waiting.
