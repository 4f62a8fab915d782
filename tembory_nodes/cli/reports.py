"""What `tembory replay` and `tembory audit` share: their sources, the drafted policy and the report's layout."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from tembory_nodes.cli.operating import progress_bar
from tembory_nodes.cli.output import json_text, plain, stderr, stdout
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text, counted
from tembory_nodes.n8n.sources.documents import Scanner
from tembory_nodes.n8n.sources.readers import File, N8n, find_files
from tembory_nodes.replay.timeline import Skipped

Exports = Annotated[
    list[Path] | None, typer.Argument(metavar="PATH...", help="Files that n8n exported, or folders of them.")
]
WritePolicy = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draft a policy file for the tools that were found.")
]
N8nAddress = Annotated[
    str | None, typer.Option(metavar="URL", help="Read from this n8n, with the key in N8N_API_KEY.")
]

_FEWEST_FOR_A_BAR = 20
_MAX_PATHS = 3
_MAX_CHARS = 240


def sources_of(
    paths: list[Path], n8n: str | None, scanner: type[Scanner], workflow: str | None = None
) -> list[File | N8n]:
    if not paths and not n8n:
        raise InvalidInput(f"Name a file or folder of exported n8n {scanner.subject}s, or pass --n8n URL.")
    live = [N8n(n8n, os.environ.get("N8N_API_KEY", "").strip(), workflow, scanner)] if n8n else []
    return [*find_files(paths, scanner), *live]


def check_writable(path: Path | None) -> None:
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InvalidInput(f"Cannot write {path}. Name a file in a folder that exists.")


def check_draft(path: Path | None) -> None:
    check_writable(path)
    if path and path.is_file() and path.stat().st_size:
        raise InvalidInput(f"{path} exists, and may hold your edits. Name a new file, or remove it.")


def track(values: Iterable[Any], label: str, total: int | None) -> Iterable[Any]:
    if not stderr.is_terminal or (total is not None and total < _FEWEST_FOR_A_BAR):
        yield from values
        return
    with progress_bar() as bar:
        yield from bar.track(values, total, description=label)


def print_json_lists(lists: Mapping[str, Iterable[Any]]) -> None:
    """Print an object of lists with one entry per line, so that a long report is never in memory whole."""
    for number, (name, entries) in enumerate(lists.items()):
        print("\n], " if number else "{", f'"{name}": [', sep="", end="")
        for position, entry in enumerate(entries):
            print("," * bool(position), json_text(entry), sep="\n", end="")
    print("\n]}")


def skipped_lines(skipped: list[Skipped]) -> Iterator[str]:
    paths = defaultdict(list)
    for entry in skipped:
        paths[entry.reason].append(entry.path)
    for reason, names in paths.items():
        more = f" and {len(names) - _MAX_PATHS:,} more" if len(names) > _MAX_PATHS else ""
        yield f"{', '.join(names[:_MAX_PATHS])}{more}: {reason}"


def skipped_summary(skipped: list[Skipped]) -> Iterator[Text]:
    if files := len({entry.path for entry in skipped}):
        yield Text(f"Skipped all or part of {counted(files, 'file')}, listed at the end.", "yellow")


def why_nothing(skipped: list[Skipped]) -> str:
    return "\n".join(skipped_lines(skipped)) or "The folder holds no files."


def heading(title: str) -> Text:
    return Text("\n") + short(title, "bold underline") + "\n"


def rows(labelled: Iterable[tuple[str, Text]], label_width: int = 7) -> Iterator[Text]:
    for label, text in labelled:
        for position, line in enumerate(wrapped(text, label_width + 4)):
            yield Text.assemble((f"  {'' if position else label:{label_width}}  ", "dim"), line)


def wrapped(text: Text, margin: int = 0) -> Iterator[Text]:
    """Wrap the text to the terminal. Rich's tables would pad each line with spaces, which end up in saved reports."""
    for line in text.wrap(stdout, max(20, stdout.width - margin)):
        line.rstrip()
        yield line


def short(value: object, style: str = "") -> Text:
    text = as_text(value)
    shown = " ".join(text[:_MAX_CHARS].split())
    return plain(shown, style) + Text(f" … {len(text):,} characters" if len(text) > _MAX_CHARS else "", "dim")
