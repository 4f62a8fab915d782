"""The `tembory` command. Each module here parses and prints for one command, and nothing more."""

import sys
from importlib import import_module

import typer

# Only the module of the command that was asked for is imported, which keeps `--help` quick.
COMMANDS = {
    "audit": "Tell what will go wrong with the agents in n8n workflows.",
    "replay": "Replay recorded n8n executions through memory and the guard.",
    "run": "Run a workflow file.",
    "chat": "Talk to an agent whose memory survives a restart.",
    "serve": "Start the gateway: HTTP API, model proxy and inspector.",
    "conversations": "Show, export, import, link and erase conversations.",
    "facts": "List, set, correct and forget facts.",
    "actions": "List, approve and settle guarded actions.",
    "stats": "Show turns, tokens, and what the guard let run or stopped.",
    "nodes": "List nodes and print their schemas.",
    "tools": "Search, suggest and validate tools.",
    "plugins": "Search, install and write plugins.",
    "keys": "Create and revoke the gateway's keys.",
    "reindex": "Embed the turns that have no vectors yet.",
    "db": "Inspect, configure and maintain the database.",
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("tembory-nodes"))
        raise typer.Exit


def _overview() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

    @app.callback(help="Agent memory, an action guard and AI chat, on PostgreSQL.")
    def root(
        version: bool = typer.Option(False, "--version", callback=_show_version, help="Print the version."),
    ) -> None: ...

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in COMMANDS:
        _overview()(arguments, prog_name="tembory")
        return

    from tembory_nodes.cli.output import reporting_errors

    name, *rest = arguments
    with reporting_errors():
        import_module(f"{__name__}.{name}").app(rest, prog_name=f"tembory {name}")
