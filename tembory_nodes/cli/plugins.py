"""`tembory plugins`"""

import sys
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from tembory_nodes.cli.common import (
    AsJson,
    Yes,
    command_group,
    plain,
    print_json,
    print_table,
    stderr,
    stdout,
)
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.marketplace import authoring, environment
from tembory_nodes.marketplace import install as installing
from tembory_nodes.marketplace.index import load_index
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
    present = {name: found.version for name, found in environment.installed_plugins().items()}
    if as_json:
        print_json(
            [entry.model_dump(by_alias=True) | {"installed": present.get(entry.name)} for entry in entries]
        )
        return
    rows: list[list[object]] = []
    for entry in entries:
        misfit = "" if entry.plugin_api == PLUGIN_API else f" (needs plugin API {entry.plugin_api})"
        rows.append([entry.name, entry.version, present.get(entry.name), entry.description + misfit])
    print_table(["Name", "Version", "Installed", "Description"], rows, empty="No plugin matches.")


@app.command()
def install(
    plugin: Annotated[
        str, typer.Argument(help="NAME or NAME==VERSION from the index, a path, or a git URL.")
    ],
    index: IndexOption = None,
    yes: Yes = False,
) -> None:
    """Install a plugin. If it does not load, nothing changes."""
    done = installing.install(plugin, load_index(index), partial(_approve, yes=yes))
    if done.report is None:
        _say(f"{done.name} {done.version} is installed already. A changed release needs a new version.")
    else:
        _say(
            f"Installed {done.name} {done.version}: {', '.join(done.report.offers()) or 'it offers nothing'}."
        )


@app.command("list")
def list_plugins(as_json: AsJson = False) -> None:
    """List the installed plugins, with what they offer and what is wrong with them."""
    from tembory_nodes.marketplace.probe import examine

    plugins = [
        (name, found.version, examine(name)) for name, found in environment.installed_plugins().items()
    ]
    if as_json:
        print_json(
            [
                {"name": name, "version": version, **report.model_dump(exclude={"notes"})}
                for name, version, report in plugins
            ]
        )
        return
    rows: list[list[object]] = [
        [name, version, "broken" if report.problems else "ok", ", ".join(report.offers())]
        for name, version, report in plugins
    ]
    print_table(
        ["Name", "Version", "State", "Offers"], rows, empty="No plugins. Try `tembory plugins search`."
    )
    for name, _, report in plugins:
        for problem in report.problems:
            stderr.print(plain(f"{name}: {problem.message}", "yellow"))


@app.command()
def uninstall(plugin: Annotated[str, typer.Argument(help="Its name.")], yes: Yes = False) -> None:
    """Uninstall a plugin, even one that does not load."""
    _say(f"Uninstalled {installing.uninstall(plugin, partial(_approve, yes=yes))}.")


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="The folder to create, which names the package.")],
) -> None:
    """Start a plugin, with a node, a test and a workflow."""
    node = authoring.scaffold(folder.absolute())
    _say(f"Created {folder} with the node {node}. Next:\n")
    path = quote(str(folder) if folder.is_absolute() else f"./{folder}")  # A bare name is the index's first.
    _say(f"  tembory plugins check {path}\n  tembory plugins install {path}")
    _say(f"""  tembory run {quote(str(folder / "workflow.json"))} --input '{{"text": "one two three"}}'""")


@app.command()
def check(
    plugin: Annotated[str, typer.Argument(help="A project folder, a wheel or an installed plugin.")] = ".",
) -> None:
    """Check that a plugin keeps the promises that engines rely on. This runs its code."""
    name, report = authoring.check(plugin)
    for note in report.notes:
        _say(note, "yellow")
    for problem in report.problems:
        stderr.print(plain(problem.message, "red"))
    if report.problems:
        stderr.print(plain(f"{name} does not conform."))
        raise typer.Exit(1)
    _say(f"{name} conforms: {', '.join(report.offers())}.")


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
        _say(f"Listed {entry.name} {entry.version} in {output}, as {entry.source}.")


def _approve(plan: installing.Plan, yes: bool) -> None:
    stderr.print(plain(plan.subject, "bold"))
    if plan.source:
        stderr.print(plain(f"  from      {plan.source}"))
        stderr.print(plain(f"  checksum  {f'{plan.checksum} (verified)' if plan.checksum else 'none'}"))
    for command in plan.commands:
        stderr.print(plain(f"  runs      {command}", "dim"))
    if plan.source:
        stderr.print("A plugin runs with your rights, and can read every conversation.")
    if not yes:
        stderr.print("Go ahead? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InvalidInput("Nothing was changed. Answer y, or pass --yes.", code="not_approved")


def _say(text: str, style: str = "") -> None:
    stdout.print(plain(text, style), soft_wrap=True)
