"""How the commands print results, notes and errors."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import sendable, to_json_value

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    """A user's text for the terminal: markup and control sequences show as text."""
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text)), style=style)


def say(text: object, style: str = "") -> None:
    stdout.print(plain(text, style), soft_wrap=True)


def note(text: object, style: str = "") -> None:
    stderr.print(plain(text, style))


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON with control characters escaped, and with all non-ASCII escaped if standard output is not UTF-8."""
    escaped = (sys.stdout.encoding or "").lower() != "utf-8"
    text = json.dumps(sendable(value), ensure_ascii=escaped, indent=indent)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    print(json_text(to_json_value(value), indent=2))


def print_result(value: Any, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def print_list(
    values: list[Any], as_json: bool, headers: list[str], rows: Iterable[list[Any]], empty: str = ""
) -> None:
    """The values as JSON, or else the rows as a table."""
    if as_json or not values:
        print_result(values, empty, as_json)
        return
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(plain("" if cell is None else cell) for cell in row))
    stdout.print(table)


def ask_yes_or_no(question: str) -> bool:
    stderr.print(plain(f"{question} [y/N] "), end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_error(message: object, code: str) -> None:
    """Print an error with its code, by which users look it up in the docs and scripts recognize it."""
    stderr.print(Text("Error: ", style="bold red") + plain(message) + plain(f" [{code}]", "dim"))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End the process with a message, not a traceback, on an error that a user can mend."""
    # psycopg's warnings only precede an error of ours that says more.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        yield
    except (TemboryError, OSError) as error:
        print_error(error, getattr(error, "code", "os_error"))
        sys.exit(1)
