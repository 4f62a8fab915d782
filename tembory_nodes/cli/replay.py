"""`tembory replay`"""

import os
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

from tembory_nodes.cli.common import AsJson, Project, command_group, json_text, note, stderr
from tembory_nodes.cli.operating import progress_bar
from tembory_nodes.cli.replay_view import print_report, skipped_lines
from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.api import N8n
from tembory_nodes.n8n.sources.files import File, find_files
from tembory_nodes.providers.models import connect
from tembory_nodes.replay.policies import Policies, draft_policy_file, inferred_kinds, read_policy_file
from tembory_nodes.replay.report import ReplayReport
from tembory_nodes.replay.session import collect, replay
from tembory_nodes.replay.timeline import Timeline

app = command_group()
_FEW = 20


@app.command()
def main(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files or folders of exported executions.")
    ] = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as one web page.")
    ] = None,
    store: Annotated[bool, typer.Option("--store", help="Also import the turns and actions.")] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tool policies, as TOML or JSON.")
    ] = None,
    write_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a policy file from the recorded tools.")
    ] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="The most characters in a context.")] = None,
    summary_model: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Summarize with this model, not extractively.")
    ] = None,
    n8n: Annotated[
        str | None, typer.Option(metavar="URL", help="Read from this n8n, with the key in N8N_API_KEY.")
    ] = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="ID", help="With --n8n: only this workflow.")
    ] = None,
    project: Project = None,
) -> None:
    """Replay recorded n8n executions through memory and the guard, and show which actions were repeated."""
    sources = _sources(paths or [], n8n, workflow)
    _check_outputs(html, write_policy)
    if summary_model:
        connect(summary_model)  # A wrong preset should not wait until all files have been read.
    from_file = read_policy_file(policy) if policy else {}
    policies = Policies(Settings.load().policies, from_file)
    tembory = Tembory(project=project, policies=policies.all_declared())
    with tembory, collect(sources, tembory.settings, _track) as timeline:
        if from_file and len(timeline):
            _warn_of_unused(from_file, inferred_kinds(timeline))
        if write_policy and len(timeline):
            _write_policy(write_policy, timeline, policies)
        with replay(
            timeline, tembory, policies, _track, store=store, budget_chars=budget, summary_model=summary_model
        ) as report:
            if html and report.summary.turns:
                _write_html(html, report)
            _show(report, as_json)


def _sources(paths: list[Path], n8n: str | None, workflow: str | None) -> list[File | N8n]:
    if workflow and not n8n:
        raise InvalidInput(
            "--workflow chooses among the executions of --n8n. Add --n8n URL, or leave it out."
        )
    if not paths and not n8n:
        raise InvalidInput("Name a file or folder of exported n8n executions, or pass --n8n URL.")
    live = [N8n(n8n, os.environ.get("N8N_API_KEY", "").strip(), workflow)] if n8n else []
    return [*find_files(paths), *live]


def _check_outputs(html: Path | None, policy: Path | None) -> None:
    for path in filter(None, (html, policy)):
        if path.is_dir() or not path.parent.is_dir():
            raise InvalidInput(f"Cannot write {path}. Name a file in a folder that exists.")
    # `--html *.json` would take the first recording for the page.
    if html and html.is_file() and html.stat().st_size and html.suffix.lower() in (".json", ".jsonl", ".txt"):
        raise InvalidInput(
            f"{html} exists, and may be a recording. Name the page first, as in --html report.html."
        )
    if policy and policy.is_file() and policy.stat().st_size:
        raise InvalidInput(f"{policy} exists, and may hold your edits. Name a new file, or remove it.")


def _track(values: Iterable[Any], label: str, total: int | None) -> Iterable[Any]:
    if not stderr.is_terminal or (total is not None and total < _FEW):
        yield from values
        return
    with progress_bar() as bar:
        yield from bar.track(values, total, description=label)


def _warn_of_unused(declared: Iterable[str], recorded: Collection[str]) -> None:
    for tool in (tool for tool in declared if tool not in recorded):
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(tool, recorded, n=1))
        note(f"The policy for {tool} matches no recorded call.{hint}", "yellow")


def _write_policy(path: Path, timeline: Timeline, policies: Policies) -> None:
    kinds = inferred_kinds(timeline)
    path.write_text(draft_policy_file(kinds, policies, as_json=path.suffix.lower() == ".json"), "utf-8")
    note(f"Drafted {path}. Check each tool's kind, then pass it with --policy.")


def _write_html(path: Path, report: ReplayReport) -> None:
    from tembory_nodes.gateway.inspector.rendering import templates

    # The page needs no other file, and only one conversation is in memory at a time.
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(templates().get_template("replay.html").generate(report=report))
    note(f"Wrote {path}.")


def _show(report: ReplayReport, as_json: bool) -> None:
    if as_json:
        _print_json(report)
    elif report.summary.turns:
        print_report(report)
    if not report.summary.turns:
        reasons = "\n".join(skipped_lines(report.skipped)) or "The folder holds no files."
        raise InvalidInput(f"Nothing to replay.\n{reasons}", code="nothing_to_replay")
    if report.stored and (failed := report.stored.failed):
        raise InvalidInput(
            f"{failed.total():,} of the turns could not be stored. {' '.join(list(failed)[:3])}"
        )


def _print_json(report: ReplayReport) -> None:
    """One turn per line, so that a long report is never in memory whole."""
    _print_entries('{"turns": [', (turn.to_json() for turn in report.turns()))
    _print_entries('], "skipped": [', map(vars, report.skipped))
    print("]}")


def _print_entries(opening: str, entries: Iterable[Any]) -> None:
    print(opening, end="")
    for position, entry in enumerate(entries):
        print("," * bool(position), json_text(entry), sep="\n", end="")
    print()
