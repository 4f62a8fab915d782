"""`tembory chat`"""

import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from tembory_nodes.chat.tools.catalogue import import_tool
from tembory_nodes.cli.options import Project, command_group
from tembory_nodes.cli.output import note, plain, print_error, stdout
from tembory_nodes.cli.tools import Credentials, read_credentials
from tembory_nodes.client import Tembory
from tembory_nodes.contract.values import as_text
from tembory_nodes.nodes.chat.node import AiChat
from tembory_nodes.nodes.runtime.stream import Event, stream_node
from tembory_nodes.plugins.node import Outlets
from tembory_nodes.providers.models import connect

app = command_group()


@app.command()
def chat(
    message: Annotated[str | None, typer.Argument(help="Send this one message, and exit.")] = None,
    preset: Annotated[str | None, typer.Option(help="A preset's name, or PROVIDER/MODEL.")] = None,
    conversation: Annotated[str, typer.Option(help="The conversation to continue.")] = "terminal",
    context: Annotated[str, typer.Option(help="The system prompt.")] = "",
    tools: Annotated[
        list[str] | None, typer.Option("--tool", help="A tool's name, or file.py:function. Repeatable.")
    ] = None,
    servers: Annotated[
        list[str] | None, typer.Option("--mcp", help="An MCP server's name or URL. Repeatable.")
    ] = None,
    credentials: Credentials = None,
    project: Project = None,
) -> None:
    """Talk to an agent whose memory survives a restart. Each line of input is one message."""
    named = read_credentials(credentials)
    model = connect(preset, named)
    offered: list[Any] = [import_tool(tool, Path()) if ":" in tool else tool for tool in tools or ()]
    parameters = {
        "preset": preset,
        "context": context,
        "text": "={{ $json.text }}",
        "conversationId": "={{ $json.conversation }}",
        "tools": offered + [{"mcp": server} for server in servers or ()],
        "memory": {"tools": True},
        "dataVariable": "answer",
    }
    failed = False
    _exit_cleanly_on_signals()
    with Tembory(project=project) as tembory:
        for text in (
            [message] if message is not None else _lines(f"{model.name}, conversation {conversation}")
        ):
            item = {"json": {"text": text, "conversation": conversation}}
            events = stream_node(AiChat, parameters, [item], credentials={"temboryApi": tembory, **named})
            with closing(events):
                outlets = _print_events(events)
            _explain_missing_answer(
                next(item for items in outlets.values() for item in items)["json"].get("answer"), conversation
            )
            failed |= bool(outlets["error"])
    if failed and (message is not None or not sys.stdin.isatty()):
        raise typer.Exit(1)


def _exit_cleanly_on_signals() -> None:
    """Make a closed terminal or a `kill` act like Ctrl-C, which stores the turn and frees the conversation."""
    for ending in signal.Signals:
        if ending.name in ("SIGTERM", "SIGHUP") and signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))


def _lines(title: str) -> Iterator[str]:
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401 - Gives input() line editing and history.
        note(f"{title}. Leave with /exit or Ctrl-D.", "dim")
    with suppress(EOFError, KeyboardInterrupt):
        while (line := input("> " if interactive else "").strip()) != "/exit":
            if line:
                yield line


def _print_events(events: Iterator[Event]) -> Outlets:
    """Prints the answer and the calls as they come."""
    is_mid_line = False
    while (event := next(events))["type"] != "done":
        if is_mid_line and event["type"] != "text":
            stdout.print()
        if is_mid_line := event["type"] == "text":
            stdout.print(plain(event["text"]), end="", soft_wrap=True)
        elif event["type"] == "tool_call":
            note(f"  {event['name']} {as_text(event['arguments'])}", "dim")
        elif event["type"] == "reset":
            note("  That was not the answer.", "dim")
    if is_mid_line:
        stdout.print()
    outlets: Outlets = event["outlets"]
    return outlets


def _explain_missing_answer(answer: dict[str, Any], conversation: str) -> None:
    if error := answer.get("error"):
        print_error(error["message"], error["code"])
    elif answer.get("paused"):
        resume = f"tembory conversations resume {shlex.quote(conversation)}"
        note(
            f"The conversation is paused, so your message is stored and not answered. To go on, run: {resume}"
        )
