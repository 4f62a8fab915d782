"""`tembory replay`"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer
from babel.dates import format_timedelta
from rich.text import Text

from tembory_nodes.cli.operating import when
from tembory_nodes.cli.options import AsJson, Project, command_group
from tembory_nodes.cli.output import note, plain, stdout
from tembory_nodes.cli.reports import (
    Exports,
    N8nAddress,
    WritePolicy,
    check_draft,
    check_writable,
    heading,
    print_json_lists,
    rows,
    short,
    skipped_lines,
    skipped_summary,
    sources_of,
    track,
    why_nothing,
)
from tembory_nodes.client import Tembory
from tembory_nodes.contract.actions import EVERY_TOOL
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import as_text, counted
from tembory_nodes.n8n.sources.documents import Scanner
from tembory_nodes.n8n.sources.readers import File, N8n
from tembory_nodes.providers.models import connect
from tembory_nodes.replay import player
from tembory_nodes.replay.player import bare_result
from tembory_nodes.replay.policies import Policies, PolicyDraft, combined, read_policy_file
from tembory_nodes.replay.report import Repeat, ReplayedCall, ReplayedTurn, ReplayReport
from tembory_nodes.replay.timeline import Timeline

app = command_group()

_MAX_REPEATS = 20
_MAX_TURNS = 100
_QUOTE_CHARS = 56
_ALARM = "bold red"
_DOUBT = "bold yellow"
_UNKNOWN = "unknown: it may have taken effect"


@app.command()
def main(
    paths: Exports = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as one web page.")
    ] = None,
    store: Annotated[bool, typer.Option("--store", help="Also import the turns and actions.")] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tool policies, as TOML or JSON.")
    ] = None,
    write_policy: WritePolicy = None,
    budget: Annotated[int | None, typer.Option(min=1, help="The most characters in a context.")] = None,
    summary_model: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Summarize with this model, not extractively.")
    ] = None,
    n8n: N8nAddress = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="ID", help="With --n8n: only this workflow.")
    ] = None,
    project: Project = None,
) -> None:
    """Replay recorded n8n executions through memory and the guard, and show which actions were repeated."""
    if workflow and not n8n:
        raise InvalidInput(
            "--workflow chooses among the executions of --n8n. Add --n8n URL, or leave it out."
        )
    sources = sources_of(paths or [], n8n, Scanner, workflow)
    _check_page(html)
    check_draft(write_policy)
    if summary_model:
        connect(summary_model)  # This reports a wrong preset before all the files are read.
    from_file = read_policy_file(policy) if policy else {}
    tembory = Tembory(project=project, policies=combined(Settings.load().policies, from_file))
    with closing(Timeline(tembory.settings)) as timeline:
        draft = PolicyDraft() if from_file or write_policy else None
        _collect(sources, tembory.settings, timeline, draft)
        count = len(timeline)
        if count and draft:
            draft.add_recorded(timeline)
            _review_policies(draft, from_file, tembory.settings.policies, write_policy)
        with closing(ReplayReport(timeline.skipped())) as report:
            if count:
                options = {
                    "advanced": {"format": "text", "budgetChars": budget},
                    "summaryModel": summary_model,
                }
                repeats = player.dry_run(track(timeline, "Replaying turns", count), tembory, report, options)
                if store:
                    report.stored = player.store(track(timeline, "Storing turns", count), tembory, repeats)
                if html:
                    _write_html(html, report)
            _show(report, as_json)


def _check_page(html: Path | None) -> None:
    check_writable(html)
    # With `--html *.json`, the shell would name the first recording as the page to overwrite.
    if html and html.is_file() and html.stat().st_size and html.suffix.lower() in (".json", ".jsonl", ".txt"):
        raise InvalidInput(
            f"{html} exists, and may be a recording. Name the page first, as in --html report.html."
        )


def _collect(
    sources: list[File | N8n], settings: Settings, timeline: Timeline, draft: PolicyDraft | None
) -> None:
    several = len(sources) > 1
    for source in track(sources, "Reading files", len(sources)):
        entries = source.read(settings)
        for found in entries if several else track(entries, "Reading executions", None):
            timeline.add(source.name, found)
            if draft:
                draft.add_workflow_of(found)
    timeline.finish()


def _review_policies(draft: PolicyDraft, from_file: Policies, policies: Policies, path: Path | None) -> None:
    for tool in (tool for tool in from_file if tool not in draft.kinds and tool != EVERY_TOOL):
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(tool, draft.kinds, n=1))
        note(f"The policy for {tool} matches no recorded call.{hint}", "yellow")
    if path:
        draft.write(path, policies)
        note(f"Drafted {path}. Check each tool's kind, then pass it with --policy.")


def _write_html(path: Path, report: ReplayReport) -> None:
    from tembory_nodes.gateway.inspector.rendering import templates

    # The page needs no other file, and only one conversation is in memory at a time.
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(templates.get_template("replay.html").generate(report=report))
    note(f"Wrote {path}.")


def _show(report: ReplayReport, as_json: bool) -> None:
    if as_json:
        turns = (turn.to_json() for turn in report.turns())
        print_json_lists({"turns": turns, "skipped": map(vars, report.skipped)})
    elif report.turn_count:
        for part in chain(_summary(report), _repeats(report), _conversations(report), _notes(report)):
            stdout.print(part, soft_wrap=True)
    if not report.turn_count:
        raise InvalidInput(f"Nothing to replay.\n{why_nothing(report.skipped)}", code="nothing_to_replay")
    if report.stored and (failed := report.stored.failed):
        raise InvalidInput(
            f"{failed.total():,} of the turns could not be stored. {' '.join(list(failed)[:3])}"
        )


def _summary(report: ReplayReport) -> Iterator[Text]:
    yield Text(
        f"Replayed {_count(report.turn_count, 'turn', report.failed_turns)} in "
        f"{_count(report.conversation_count, 'conversation')}, "
        f"with {_count(report.call_count, 'tool call', report.failed_calls)}.",
        "bold",
    )
    if repeats := report.repeats.total():
        stopped = _count(repeats, "repeated action")
        yield plain(f"The guard would have stopped {stopped}: {_by_tool(report.repeats)}.", _ALARM)
    elif not report.probable_repeats:
        yield Text("No action was repeated.", "green")
    if probable := report.probable_repeats.total():
        held = _count(probable, "probable repeat")
        yield plain(
            f'With similar = "ask" it would have held {held}: {_by_tool(report.probable_repeats)}.', _DOUBT
        )
    yield from skipped_summary(report.skipped)
    if stored := report.stored:
        known = f"; {stored.known:,} had been stored before" if stored.known else ""
        yield plain(f"Stored {_count(stored.new, 'new turn')} in project {stored.project}{known}.")
    else:
        yield Text("This was a dry run. Add --store to import the history.", "dim")


def _by_tool(counts: Counter[str]) -> str:
    tools = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(5))
    return tools + ", and others" * (len(counts) > 5)


def _repeats(report: ReplayReport) -> Iterator[Text]:
    if total := report.repeats.total():
        yield heading("Repeated actions")
        yield from _listed(report, lambda each: each.repeat, total, "repeats", _ALARM)
    if total := report.probable_repeats.total():
        yield heading("Probable repeats, in other words")
        yield from _listed(report, lambda each: each.probable_repeat, total, "probably repeats", _DOUBT)


def _listed(
    report: ReplayReport, earlier: Callable[[ReplayedCall], Repeat | None], total: int, verb: str, style: str
) -> Iterator[Text]:
    found = (
        (turn, each, repeat) for turn in report.turns() for each in turn.calls if (repeat := earlier(each))
    )
    for position, (turn, each, repeat) in enumerate(islice(found, min(total, _MAX_REPEATS))):
        title = f"Turn {turn.number} {verb} {_earlier(repeat)} {each.call.name}"
        yield Text("\n" * bool(position)) + plain(title, style) + plain(f" · {_place(turn)}", "dim")
        yield from rows(_evidence(turn, each, repeat), label_width=13)
    if total > _MAX_REPEATS:
        yield Text(f"\n{total - _MAX_REPEATS:,} more are in --json and --html.", "dim")


def _evidence(turn: ReplayedTurn, each: ReplayedCall, repeat: Repeat) -> Iterator[tuple[str, Text]]:
    if each.probable_repeat:
        yield "First call", short(_readable(repeat.arguments))
    yield "Second call" if each.probable_repeat else "Arguments", short(_readable(each.call.arguments))
    yield "First result", short(_UNKNOWN if repeat.was_unknown else _readable(repeat.result))
    yield "Second result", _outcome(each)
    if repeat.same_turn or repeat.was_unknown:
        return
    if repeat.shown_by_n8n is not None:
        shown = "was" if repeat.shown_by_n8n else "was not"
        yield "In n8n", Text(f"The first result {shown} in the prompt of turn {turn.number}.")
    held = "is" if repeat.in_context else "is not"
    style = "green" if repeat.in_context else "yellow"
    yield "With memory", Text(f"The first result {held} in the context of turn {turn.number}.", style)
    if repeat.in_context and (quoted := as_text(repeat.result)[:_QUOTE_CHARS]) in (turn.context or ""):
        yield "", plain(f"… {' '.join(quoted.split())} …", "dim")


def _earlier(repeat: Repeat) -> str:
    return "its own" if repeat.same_turn else f"turn {repeat.turn}'s"


def _place(turn: ReplayedTurn) -> str:
    places = [("conversation", turn.conversation), ("execution", turn.execution)]
    return ", ".join(f"{name} {value}" for name, value in places if value) or turn.agent


def _conversations(report: ReplayReport) -> Iterator[Text]:
    turns = (numbered for conversation in report.conversations() for numbered in enumerate(conversation))
    for position, turn in islice(turns, _MAX_TURNS):
        if position == 0:
            yield heading(f"Conversation {turn.conversation}" if turn.conversation else "No conversation")
        yield Text("\n" * bool(position)) + _title(turn)
        yield from rows(_lines(turn))
    if report.turn_count > _MAX_TURNS:
        yield Text(f"\n{report.turn_count - _MAX_TURNS:,} more turns are in --json and --html.", "dim")


def _title(turn: ReplayedTurn) -> Text:
    details = [
        None if turn.parent_agent else turn.agent,
        turn.execution and f"execution {turn.execution}",
        turn.run and f"run {turn.run}",
        turn.item and f"item {turn.item}",
        when(turn.at),
    ]
    name = f"{turn.agent}, called by {turn.parent_agent}" if turn.parent_agent else f"Turn {turn.number}"
    return plain(name, "bold") + plain("".join(f" · {detail}" for detail in details if detail), "dim")


def _lines(turn: ReplayedTurn) -> Iterator[tuple[str, Text]]:
    if turn.context and turn.diagnostics:
        shown = _count(len(turn.diagnostics["turns"]), "earlier turn")
        yield "Context", Text(f"{shown}, {len(turn.context):,} characters", "dim")
    yield "Input", Text("not recorded", "yellow") if turn.input is None else short(turn.input)
    for each in turn.calls:
        arguments = short("" if each.call.arguments == {} else _readable(each.call.arguments))
        yield "Call", short(each.call.name, _ALARM if each.repeat else "cyan") + "(" + arguments + ")"
        yield "", Text("→ ", "dim") + _outcome(each, "dim")
        if each.repeat:
            yield "", Text(f"Repeats {_earlier(each.repeat)} call{_gap(turn, each.repeat)}", _ALARM)
        if like := each.probable_repeat:
            yield "", Text(f"Probably repeats {_earlier(like)} call{_gap(turn, like)}", _DOUBT)
    if turn.output is not None:
        yield "Output", short(turn.output)
    if turn.error is not None:
        yield "Failed", short(turn.error, "red")
    if turn.flags:
        yield "Flags", Text(", ".join(turn.flags), "yellow")


def _gap(turn: ReplayedTurn, repeat: Repeat) -> str:
    gap = turn.at - repeat.at
    return f", {format_timedelta(gap, threshold=1, locale='en')} later" if gap.total_seconds() >= 60 else ""


def _outcome(each: ReplayedCall, style: str = "") -> Text:
    if each.call.error is not None:
        return short(f"failed: {each.call.error}", "red")
    return short(_readable(each.call.result), style) if each.call.has_result else Text("no result", "yellow")


def _notes(report: ReplayReport) -> Iterator[Text]:
    if report.flags:
        yield heading("Flags")
    for (code, sentence), count in report.flags.most_common(20):
        yield plain(code, "yellow") + plain(f" ({_count(count, 'turn')}): {sentence}")
    if report.skipped:
        yield heading("Skipped")
    yield from map(plain, skipped_lines(report.skipped))


def _readable(value: Any) -> str:
    """An object as `name: value` pairs, which wrap and read better than JSON."""
    value = bare_result(value)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, dict) and value:
        return ", ".join(f"{name}: {as_text(entry)}" for name, entry in value.items())
    return as_text(value)


def _count(number: int, noun: str, failed: int = 0) -> str:
    return counted(number, noun) + (f" ({failed:,} failed)" if failed else "")
