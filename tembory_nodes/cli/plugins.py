"""`tembory plugins`"""

from functools import partial
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from tembory_nodes.cli.options import AsJson, Yes, command_group
from tembory_nodes.cli.output import ask_yes_or_no, note, print_error, print_list, say
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.marketplace import authoring
from tembory_nodes.marketplace import install as installing
from tembory_nodes.marketplace.index import load_index
from tembory_nodes.marketplace.trial import examine
from tembory_nodes.plugins.hooks import PLUGIN_API

IndexOption = Annotated[
    str | None,
    typer.Option(
        "--index", help="An index's path or URL, if not TEMBORY_PLUGIN_INDEX or the one that ships."
    ),
]

app = command_group("Search, install and write plugins.")


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="With none, every plugin is listed.")] = None,
    index: IndexOption = None,
    as_json: AsJson = False,
) -> None:
    """Search the index by name and description."""
    entries = load_index(index).search(" ".join(words or []))
    present = {name: found.version for name, found in installing.installed_plugins().items()}
    values = [entry.model_dump(by_alias=True) | {"installed": present.get(entry.name)} for entry in entries]
    rows = []
    for entry in entries:
        misfit = "" if entry.plugin_api == PLUGIN_API else f" (needs plugin API {entry.plugin_api})"
        rows.append([entry.name, entry.version, present.get(entry.name), entry.description + misfit])
    print_list(values, as_json, ["Name", "Version", "Installed", "Description"], rows, "No plugin matches.")


@app.command()
def install(
    plugin: Annotated[
        str, typer.Argument(help="NAME or NAME==VERSION from the index, a path, or a git URL.")
    ],
    index: IndexOption = None,
    yes: Yes = False,
) -> None:
    """Install a plugin. If it does not load, nothing changes."""
    name, version, report = installing.install(plugin, load_index(index), partial(_approve, yes=yes))
    if report is None:
        say(f"{name} {version} is installed already. A changed release needs a new version.")
    else:
        say(f"Installed {name} {version}: {', '.join(report.offers()) or 'it offers nothing'}.")


@app.command("list")
def list_plugins(as_json: AsJson = False) -> None:
    """List the installed plugins, with what they offer and what is wrong with them."""
    values, rows, problems = [], [], []
    for name, found in installing.installed_plugins().items():
        report = examine(name)
        values.append({"name": name, "version": found.version, **report.model_dump(exclude={"notes"})})
        rows.append([name, found.version, "broken" if report.problems else "ok", ", ".join(report.offers())])
        problems += [f"{name}: {problem.message}" for problem in report.problems]
    empty = "No plugins. Try `tembory plugins search`."
    print_list(values, as_json, ["Name", "Version", "State", "Offers"], rows, empty)
    for problem in () if as_json else problems:
        note(problem, "yellow")


@app.command()
def uninstall(plugin: Annotated[str, typer.Argument(help="Its name.")], yes: Yes = False) -> None:
    """Uninstall a plugin, even one that does not load."""
    say(f"Uninstalled {installing.uninstall(plugin, partial(_approve, yes=yes))}.")


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="The folder to create, which names the package.")],
) -> None:
    """Start a plugin, with a node, a test and a workflow."""
    node = authoring.scaffold(folder.absolute())
    say(f"Created {folder} with the node {node}. Next:\n")
    # `install` would look a bare name up in the index first.
    path = quote(str(folder) if folder.is_absolute() else f"./{folder}")
    say(f"  tembory plugins check {path}\n  tembory plugins install {path}")
    say(f"""  tembory run {quote(str(folder / "workflow.json"))} --input '{{"text": "one two three"}}'""")


@app.command()
def check(
    plugin: Annotated[str, typer.Argument(help="A project folder, a wheel or an installed plugin.")] = ".",
) -> None:
    """Check that a plugin keeps the promises that engines rely on. This runs its code."""
    name, report = authoring.check(plugin)
    for remark in report.notes:
        say(remark, "yellow")
    for problem in report.problems:
        print_error(problem.message, problem.code)
    if report.problems:
        note(f"{name} does not conform.")
        raise typer.Exit(1)
    say(f"{name} conforms: {', '.join(report.offers())}.")


@app.command("index")
def build_index(
    sources: Annotated[list[Path], typer.Argument(help="Project folders, wheels, or folders of those.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The index to write or add to.")] = Path(
        "index.json"
    ),
    in_place: Annotated[
        bool, typer.Option("--in-place", help="List the sources where they are, and copy no wheels.")
    ] = False,
) -> None:
    """Add plugins to an index, with their wheels beside it."""
    for entry in authoring.build_index(sources, output, in_place=in_place):
        say(f"Listed {entry.name} {entry.version} in {output}, as {entry.source}.")


def _approve(plan: installing.Plan, yes: bool) -> None:
    note(plan.subject, "bold")
    if plan.source:
        note(f"  from      {plan.source}")
        note(f"  checksum  {f'{plan.checksum} (verified)' if plan.checksum else 'none'}")
    for command in plan.commands:
        note(f"  runs      {command}", "dim")
    if plan.source:
        note("A plugin runs with your rights, and can read every conversation.")
    if not (yes or ask_yes_or_no("Go ahead?")):
        raise InvalidInput("Nothing was changed. Answer y, or pass --yes.", code="not_approved")
