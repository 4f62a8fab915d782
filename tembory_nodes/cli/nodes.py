"""`tembory nodes`"""

import logging
from typing import Annotated

import typer

from tembory_nodes.cli.options import AsJson, command_group
from tembory_nodes.cli.output import note, print_json, print_list
from tembory_nodes.plugins.registry import registry

app = command_group("List nodes and print their schemas.")


@app.command("list")
def list_nodes(as_json: AsJson = False) -> None:
    """List the built-in nodes and those of installed plugins."""
    logging.getLogger("tembory_nodes.plugins").setLevel(logging.ERROR)  # The problems are printed below.
    nodes = [{**node.describe(), "plugin": plugin} for plugin, node in registry().nodes()]
    rows = ([n["name"], n["displayName"], n["version"], n["plugin"], ", ".join(n["outlets"])] for n in nodes)
    print_list(nodes, as_json, ["Name", "Display name", "Version", "Plugin", "Outlets"], rows, "No nodes.")
    problems = registry().problems()
    for problem in problems:
        note(problem, "yellow")
    if any(problem.code == "name_conflict" for problem in problems):
        raise typer.Exit(1)


@app.command()
def schema(name: Annotated[str, typer.Argument(help="A node's name or alias.")]) -> None:
    """Print the JSON Schema of a node's parameters."""
    print_json(registry().node(name).schema())
