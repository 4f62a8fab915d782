"""`tembory keys`"""

from typing import Annotated

import typer

from tembory_nodes.cli.options import AsJson, Project, command_group
from tembory_nodes.cli.output import note, print_list
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store.postgres.keys import Keys, Role

app = command_group("Create and revoke the gateway's keys.")


@app.command()
def create(
    project: Project = None,
    operator: Annotated[
        bool, typer.Option("--operator", help="A key for people: it can also approve, settle and erase.")
    ] = False,
    label: Annotated[str, typer.Option(help="Whose key it is. The ledger names it beside a decision.")] = "",
    read_only: Annotated[
        bool, typer.Option("--read-only", help="A key that can look at everything, and change nothing.")
    ] = False,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of the gateway's presets, the one that this key reaches."),
    ] = None,
) -> None:
    """Print a new key. Only its hash is kept, so it can't be shown again."""
    if operator and read_only:
        raise InvalidInput("A key is either an operator's or read-only. Leave out --operator or --read-only.")
    settings = Settings.load(project=project)
    role: Role = "operator" if operator else "reader" if read_only else "agent"
    print(Keys(settings).create(settings.project, role, label, preset))
    kind = "A read-only" if read_only else f"An {role}"
    note(f"{kind} key for the project '{settings.project}'. It is shown only this once.")


@app.command("list")
def list_keys(
    project: Annotated[str | None, typer.Option(help="Only this project's keys.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the keys of every project."""
    keys = Keys(Settings.load()).all(project)
    headers = ["ID", "Project", "Role", "Label", "Preset", "Created", "Revoked"]
    rows = (
        [k.id, k.project, k.role, k.label, k.preset, k.created_at.date(), k.revoked_at and "yes"]
        for k in keys
    )
    print_list(keys, as_json, headers, rows, "No keys. Make one with `tembory keys create`.")


@app.command()
def revoke(key: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the whole key.")]) -> None:
    """Revoke a key. Every gateway refuses it from its next request on."""
    revoked = Keys(Settings.load()).revoke(key.strip())
    note(f"Revoked the {revoked.role} key {revoked.id} of the project '{revoked.project}'.")
