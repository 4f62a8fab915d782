"""`tembory run`"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import typer
from rich.padding import Padding
from rich.text import Text

from tembory_nodes.chat.tools.catalogue import import_tool
from tembory_nodes.cli.operating import clipped
from tembory_nodes.cli.options import AsJson, command_group
from tembory_nodes.cli.output import note, plain, print_json, say, stdout
from tembory_nodes.cli.progress import with_progress
from tembory_nodes.cli.tools import Credentials, read_credentials
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.contract.execution import Execution, User
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import compact, counted, to_json_value
from tembory_nodes.engines.workflows.graph import (
    WorkflowGraph,
    flattened,
    load_workflow,
    parse_json,
    read_json,
)
from tembory_nodes.engines.workflows.runner import WorkflowRun, failure_of
from tembory_nodes.nodes.base import CREDENTIAL
from tembory_nodes.nodes.runtime.configured import ConfiguredNode
from tembory_nodes.nodes.runtime.finished import Finished
from tembory_nodes.nodes.runtime.lanes import MAX_CONCURRENCY
from tembory_nodes.nodes.runtime.run import NodeRun, as_items
from tembory_nodes.plugins.node import Item, Outlets

_SHOWN_ITEMS, _SHOWN_CHARS = 10, 400
_COLOURS = {"default": "green", "error": "red"}
_ENDINGS = {
    "paused": "a person has the conversation, so no model was asked",
    "merged": "a later message's turn answers this too",
}

app = command_group()


def _agent_option(help: str, *flag: str) -> Any:
    return typer.Option(*flag, help=help, rich_help_panel="For an n8n export")


@app.command()
def run(
    workflow: Annotated[Path, typer.Argument(help="A JSON file with `nodes` and `connections`.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", "-i", help="Items: JSON, a JSON or JSON Lines file, or - for stdin. Repeatable."
        ),
    ] = None,
    variables: Annotated[
        list[str] | None, typer.Option("--var", help="NAME=TEXT, for $vars. Repeatable.")
    ] = None,
    credentials: Credentials = None,
    user: Annotated[str | None, typer.Option(help="The user's name, for rights and context.")] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", help="A group of that user. Repeatable.")
    ] = None,
    execution_id: Annotated[str | None, typer.Option(help="Reuse a run's id to retry that run.")] = None,
    concurrency: Annotated[
        int,
        typer.Option(min=1, max=MAX_CONCURRENCY, help="Items at once. A conversation's keep their order."),
    ] = 1,
    check: Annotated[bool, typer.Option("--check", help="Validate the workflow and run nothing.")] = False,
    as_json: AsJson = False,
    agent: Annotated[str | None, _agent_option("The name of the AI Agent to run, in an n8n export.")] = None,
    upstream: Annotated[str | None, _agent_option("Earlier nodes' items by name, as JSON or a file.")] = None,
    tools: Annotated[list[str] | None, _agent_option("NODE=FILE.py:FUNCTION. Repeatable.", "--tool")] = None,
    hosts: Annotated[
        list[str] | None, _agent_option("Refuse all other hosts. Repeatable.", "--allow-host")
    ] = None,
    timezone: Annotated[str | None, _agent_option("That of your n8n, if the export sets none.")] = None,
    unguarded: Annotated[bool, _agent_option("Let repeats run, as n8n does.", "--no-guard")] = False,
) -> None:
    """Run a workflow file, or one agent of an n8n export, and show what left each node."""
    execution = Execution(
        id=execution_id or uuid4().hex,
        user=User(name=user or "", groups=groups or []) if user or groups else None,
        variables=dict(_pair(each, "--var", "NAME=TEXT") for each in variables or []),
    )
    if agent is not None:
        from tembory_nodes.engines.n8n import n8n_agent

        bound = dict(_pair(each, "--tool", "NODE=FILE.py:FUNCTION") for each in tools or [])
        functions = {name: import_tool(reference, Path()) for name, reference in bound.items()}
        node = n8n_agent(
            workflow,
            agent,
            tools=functions,
            guard=not unguarded,
            allowed_hosts=hosts or None,
            timezone=timezone or "UTC",
        )
        if check:
            say(f"{agent} runs here.")
            return
        node_run = NodeRun(
            ConfiguredNode(node, {}), read_credentials(credentials), execution, concurrency=concurrency
        )
        _report_agent(
            agent, _run_batch(node_run, as_items(_items(inputs)), _upstream(upstream)), execution, as_json
        )
        return
    if upstream or tools or hosts or timezone or unguarded:
        raise InvalidInput("--upstream, --tool, --allow-host, --timezone and --no-guard need --agent NAME.")
    graph = load_workflow(workflow)
    if check:
        say(f"{graph.name} is valid: {' → '.join(graph.vertices)}")
        return
    items = _items(inputs)
    workflow_run = WorkflowRun(
        graph, read_credentials(credentials), execution, _run_batch, concurrency=concurrency
    )
    failure: TemboryError | None
    try:
        workflow_run.over(items)
        failure = next(iter(workflow_run.failures), None)
    except TemboryError as error:
        failure = error
    if as_json:
        _print_run(execution, workflow_run.outlets, failure)
    else:
        _show(graph, workflow_run.outlets, execution)
    if failure:
        raise failure


def _run_batch(run: NodeRun, items: Sequence[Item], upstream: Mapping[str, Sequence[Item]]) -> Outlets:
    """Run a node, and record its finished items so that a retry can skip them.

    They are recorded only if a database is configured. The embedded one is not started just for this.
    """
    credential = run.credentials.get(CREDENTIAL)
    if credential or Settings.load().url:
        run = replace(
            run,
            finished=Finished(run.execution.id, attempt="", call=run.configured.name, credential=credential),
        )
    try:
        return with_progress(run, items, upstream)
    except KeyboardInterrupt:
        note(f"Stopped in '{run.configured.name}'. To retry, add --execution-id {run.execution.id}")
        raise


def _report_agent(name: str, outlets: Outlets, execution: Execution, as_json: bool) -> None:
    """Show the agent's output, then fail the command with the first item's error, if there is one."""
    failure = failure_of(name, outlets["error"][0]) if outlets["error"] else None
    if as_json:
        _print_run(execution, {name: outlets}, failure)
    else:
        stdout.print(plain(name, "bold"))
        for outlet in filter(outlets.get, outlets):
            _show_outlet(outlet, outlets[outlet], [], set())
        _show_footer(execution)
    if failure:
        raise failure


def _print_run(execution: Execution, nodes: dict[str, Outlets], failure: TemboryError | None) -> None:
    print_json({"execution": execution.id, "nodes": nodes, "error": failure and failure.to_json()})


def _items(inputs: list[str] | None) -> list[Any] | None:
    return [item for source in inputs for item in flattened(_values(source))] if inputs else None


def _upstream(source: str | None) -> dict[str, Any]:
    named, *rest = _values(source, "--upstream") if source else [{}]
    if rest or not isinstance(named, dict):
        raise InvalidInput("""--upstream must be one object, such as '{"Webhook": [{"body": {}}]}'.""")
    return named


def _values(source: str, option: str = "--input") -> list[Any]:
    if source == "-" or os.path.exists(source):  # noqa: PTH110 - Path.exists raises on very long text.
        return read_json(None if source == "-" else Path(source))
    if source.lstrip().startswith(("{", "[")):
        return parse_json(source, option)
    raise InvalidInput(
        f"""{option} is neither a file nor JSON. For example: --input '{{"chatInput": "Hi"}}'"""
    )


def _pair(assignment: str, option: str, form: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not name or not equals:
        raise InvalidInput(f"{option} must have the form {form}.")
    return name, value


def _show(graph: WorkflowGraph, results: dict[str, Outlets], execution: Execution) -> None:
    """Each item shows only the fields that no earlier node has shown with that value."""
    seen: dict[str, set[tuple[str, str]]] = {}
    for name, outlets in results.items():
        vertex = graph.vertices[name]
        earlier = {field for ancestor in vertex.ancestors for field in seen[ancestor]}
        seen[name] = {field for items in outlets.values() for item in items for field in _fields(item)}
        stdout.print(plain(name, "bold") + plain(f"  {vertex.configured.node.name}", "dim"))
        for outlet, items in outlets.items():
            if items:
                _show_outlet(outlet, items, vertex.targets.get(outlet, []), earlier)
        if not any(outlets.values()):
            stdout.print("  no items", style="dim")
    _show_footer(execution)


def _show_footer(execution: Execution) -> None:
    say(f"\nExecution {execution.id}. Add --json for everything in full.", "dim")


def _show_outlet(outlet: str, items: list[Item], targets: list[str], earlier: set[tuple[str, str]]) -> None:
    onward = f" → {', '.join(targets)}" if targets else ""
    if not targets and outlet in _ENDINGS:
        onward = f" ({_ENDINGS[outlet]})"
    title = plain(f"  {outlet}", _COLOURS.get(outlet, "yellow"))
    stdout.print(title + plain(f": {counted(len(items), 'item')}{onward}"))
    for item in items[:_SHOWN_ITEMS]:
        new = (field for field in _fields(item) if field not in earlier)
        lines = [plain(f"{name}: ", "cyan") + plain(clipped(value, _SHOWN_CHARS)) for name, value in new]
        lines = lines or [Text("unchanged", "dim")]
        label = Text(f"[{item['pairedItem']['item']}] ", "dim")
        stdout.print(Padding.indent(label + lines[0], 4))
        for line in lines[1:]:
            stdout.print(Padding.indent(line, 4 + len(label)))
    if len(items) > _SHOWN_ITEMS:
        stdout.print(f"    and {len(items) - _SHOWN_ITEMS} more", style="dim")


def _fields(item: Item) -> list[tuple[str, str]]:
    """The item's fields as text. An object is shown field by field, so that a long one can't hide the others."""
    fields = []
    for name, value in to_json_value(item["json"]).items():
        if name in ("temboryTurn", "temboryClaim"):
            fields.append((name, "…"))
        elif isinstance(value, dict) and value:
            fields += [(f"{name}.{key}", compact(child)) for key, child in value.items()]
        else:
            fields.append((name, compact(value)))
    return fields
