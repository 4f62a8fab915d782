"""What the commands that look after stored data share."""

import getpass
import sys
from datetime import UTC, datetime

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from tembory_nodes.cli.output import ask_yes_or_no, note, stderr
from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.values import as_text
from tembory_nodes.store.types import ConversationInfo


def existing(tembory: Tembory, conversation: str) -> ConversationInfo:
    if info := tembory.store.conversation(tembory.conversation(conversation).id):
        return info
    raise NotFound(
        f"There is no conversation {conversation} in the project '{tembory.project}'. "
        "See `tembory conversations list`."
    )


def confirm(consequence: str, yes: bool) -> None:
    """Ask before a destructive step. Only a person at a terminal can agree, so piped input is refused."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidInput(f"{consequence} There is no terminal to ask at, so nothing was done. Pass --yes.")
    if not ask_yes_or_no(f"{consequence} Go on?"):
        note("Nothing was done.")
        raise typer.Exit(1)


def progress_bar() -> Progress:
    """A progress bar that shows only at a terminal, and disappears when the work is done."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)


def when(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if moment else ""


def clipped(value: object, chars: int = 200) -> str:
    """The value, cut short and with its line breaks escaped, so that it can't forge a line of the listing."""
    text = as_text(value)
    shown = text[:chars].replace("\n", "\\n")
    return shown if len(text) <= chars else f"{shown}… ({len(text):,} characters)"


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's account may have no name.
        return "operator"
