"""`tembory tools`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tembory_nodes.chat.tools import catalogue
from tembory_nodes.chat.tools.catalogue import AnyTool
from tembory_nodes.chat.tools.mcp_tools import McpTool, mcp_tools
from tembory_nodes.chat.tools.tool_list import ToolEntry, tool_list
from tembory_nodes.cli.options import AsJson, command_group
from tembory_nodes.cli.output import note, print_list, say
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.engines.workflows.graph import flattened, parse_json, read_json
from tembory_nodes.providers.models import connect

app = command_group("Search, suggest and validate the chat node's tools.")

Credentials = Annotated[Path | None, typer.Option(help="A JSON file of credentials by name.")]
_NONE = "No tool matches. Tools come from plugins, and from tool_functions and mcp_servers in tembory.toml."


@app.command()
def search(
    keywords: Annotated[list[str] | None, typer.Argument(help="Leave out to list every tool.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find tools by words in their name or description."""
    _print([(tool, None) for tool in catalogue.search(_every_tool(), " ".join(keywords or ()))], as_json)


@app.command()
def suggest(
    purpose: Annotated[str, typer.Argument(help="What the agent is to do.")],
    preset: Annotated[str | None, typer.Option(help="A preset's name, or PROVIDER/MODEL.")] = None,
    credentials: Credentials = None,
    as_json: AsJson = False,
) -> None:
    """Ask a model which tools suit a purpose."""
    model = connect(preset, read_credentials(credentials))
    _print(list(catalogue.suggest(_every_tool(), purpose, model)), as_json)


@app.command()
def validate(
    target: Annotated[str, typer.Argument(help="A tool's name, or a JSON file with a node's list of tools.")],
    settings: Annotated[str, typer.Option(help="The named tool's settings, as JSON.")] = "{}",
    credential: Annotated[str | None, typer.Option(help="The credential with its secret settings.")] = None,
    credentials: Credentials = None,
) -> None:
    """Check that tools exist and that their settings are valid. No tool runs."""
    if Path(target).suffix == ".json":
        listed = flattened(read_json(Path(target)))
    else:
        listed = [
            {"name": target, "settings": parse_json(settings, "--settings")[0], "credential": credential}
        ]
    entries = [
        entry if isinstance(entry, str) else ToolEntry.parse(entry, f"tool entry {index}")
        for index, entry in enumerate(listed)
    ]
    with tool_list(entries, read_credentials(credentials)) as tools:
        for name in [ready.spec.name for ready in tools.ready.values()]:
            say(f"{name}: valid")
        for name in sorted(tools.switched_off):
            say(f"{name}: disabled, not checked")


def read_credentials(path: Path | None) -> dict[str, Any]:
    named, *rest = read_json(path) if path else [{}]
    if rest or not isinstance(named, dict):
        raise InvalidInput(f"{path} must hold one object, which maps each credential's name to its value.")
    return named


def _every_tool() -> list[AnyTool]:
    tools: list[AnyTool] = [*catalogue.catalogue()]
    for name, server in catalogue.ToolSettings.load().mcp_servers.items():
        try:
            with mcp_tools(name, server) as offered:
                tools += offered
        except TemboryError as error:
            note(f"Skipped: {error}", "yellow")
    return tools


def _print(found: list[tuple[AnyTool, str | None]], as_json: bool) -> None:
    values = [_described(tool) | ({} if reason is None else {"reason": reason}) for tool, reason in found]
    rows = ([v["name"], v["mcp"], v.get("reason") or v["description"].partition("\n")[0]] for v in values)
    print_list(values, as_json, ["Tool", "MCP server", "What for"], rows, _NONE)


def _described(tool: AnyTool) -> dict[str, Any]:
    return {
        "name": tool.name,
        "mcp": tool.server if isinstance(tool, McpTool) else None,
        "description": tool.description,
        "parameters": tool.parameters,
        "settings": tool.settings_model.model_json_schema() if tool.settings_model else None,
    }
