"""A replay's report for the terminal: the summary, then the repeats, then each conversation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from babel.dates import format_timedelta
from rich.text import Text

from tembory_nodes.cli.common import plain, stdout
from tembory_nodes.cli.operating import counted, when
from tembory_nodes.contract.values import as_text
from tembory_nodes.replay.driver import bare_result
from tembory_nodes.replay.report import Repeat, ReplayedCall, ReplayedTurn, ReplayReport, Skipped, Stored

_MAX_REPEATS = 20
_MAX_TURNS = 100
_MAX_PATHS = 3
_MAX_CHARS = 240
_QUOTE_CHARS = 56
_ALARM = "bold red"


def print_report(report: ReplayReport) -> None:
    for part in chain(_summary(report), _repeats(report), _conversations(report), _notes(report)):
        stdout.print(part, soft_wrap=True)


def skipped_lines(skipped: list[Skipped]) -> Iterator[str]:
    paths = defaultdict(list)
    for entry in skipped:
        paths[entry.reason].append(entry.path)
    for reason, names in paths.items():
        more = f" and {len(names) - _MAX_PATHS:,} more" if len(names) > _MAX_PATHS else ""
        yield f"{', '.join(names[:_MAX_PATHS])}{more}: {reason}"


def _summary(report: ReplayReport) -> Iterator[Text]:
    summary = report.summary
    yield Text(
        f"Replayed {_count(summary.turns, 'turn', summary.failed_turns)} in "
        f"{_count(report.conversation_count, 'conversation')}, "
        f"with {_count(summary.calls, 'tool call', summary.failed_calls)}.",
        "bold",
    )
    if repeats := summary.repeats.total():
        tools = ", ".join(f"{name} ({count:,})" for name, count in summary.repeats.most_common(5))
        tools += ", and others" * (len(summary.repeats) > 5)
        yield plain(f"The guard would have stopped {_count(repeats, 'repeated action')}: {tools}.", _ALARM)
    else:
        yield Text("No action was repeated.", "green")
    if files := len({entry.path for entry in report.skipped}):
        yield Text(f"Skipped all or part of {_count(files, 'file')}, listed at the end.", "yellow")
    yield from _stored(report.stored)


def _stored(stored: Stored | None) -> Iterator[Text]:
    if stored is None:
        yield Text("This was a dry run. Add --store to import the history.", "dim")
        return
    known = f"; {stored.known:,} had been stored before" if stored.known else ""
    yield plain(f"Stored {_count(stored.new, 'new turn')} in project {stored.project}{known}.")


def _repeats(report: ReplayReport) -> Iterator[Text]:
    total = report.summary.repeats.total()
    if not total:
        return
    yield _heading("Repeated actions")
    found = ((turn, each, each.repeat) for turn in report.turns() for each in turn.calls if each.repeat)
    for position, (turn, each, repeat) in enumerate(islice(found, min(total, _MAX_REPEATS))):
        title = f"Turn {turn.number} repeats {_earlier(repeat)} {each.call.name}"
        yield Text("\n" * bool(position)) + plain(title, _ALARM) + plain(f" · {_place(turn)}", "dim")
        yield from _rows(_evidence(turn, each, repeat), label_width=13)
    if total > _MAX_REPEATS:
        yield Text(f"\n{total - _MAX_REPEATS:,} more are in --json and --html.", "dim")


def _evidence(turn: ReplayedTurn, each: ReplayedCall, repeat: Repeat) -> Iterator[tuple[str, Text]]:
    yield "Arguments", _short(_readable(each.call.arguments))
    yield "First result", _short(_readable(repeat.result))
    yield "Second result", _outcome(each)
    if repeat.same_turn:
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
            yield _heading(f"Conversation {turn.conversation}" if turn.conversation else "No conversation")
        yield Text("\n" * bool(position)) + _title(turn)
        yield from _rows(_lines(turn))
    if report.summary.turns > _MAX_TURNS:
        yield Text(f"\n{report.summary.turns - _MAX_TURNS:,} more turns are in --json and --html.", "dim")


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
    yield "Input", Text("not recorded", "yellow") if turn.input is None else _short(turn.input)
    for each in turn.calls:
        arguments = _short("" if each.call.arguments == {} else _readable(each.call.arguments))
        yield "Call", _short(each.call.name, _ALARM if each.repeat else "cyan") + "(" + arguments + ")"
        yield "", Text("→ ", "dim") + _outcome(each, "dim")
        if each.repeat:
            yield "", Text(f"Repeats {_earlier(each.repeat)} call{_gap(turn, each.repeat)}", _ALARM)
    if turn.output is not None:
        yield "Output", _short(turn.output)
    if turn.error is not None:
        yield "Failed", _short(turn.error, "red")
    if turn.flags:
        yield "Flags", Text(", ".join(turn.flags), "yellow")


def _gap(turn: ReplayedTurn, repeat: Repeat) -> str:
    gap = turn.at - repeat.at
    return f", {format_timedelta(gap, threshold=1, locale='en')} later" if gap.total_seconds() >= 60 else ""


def _outcome(each: ReplayedCall, style: str = "") -> Text:
    if each.call.error is not None:
        return _short(f"failed: {each.call.error}", "red")
    return _short(_readable(each.call.result), style) if each.call.has_result else Text("no result", "yellow")


def _notes(report: ReplayReport) -> Iterator[Text]:
    if report.summary.flags:
        yield _heading("Flags")
    for (code, sentence), count in report.summary.flags.most_common(20):
        yield plain(code, "yellow") + plain(f" ({_count(count, 'turn')}): {sentence}")
    if report.skipped:
        yield _heading("Skipped")
    yield from map(plain, skipped_lines(report.skipped))


def _heading(title: str) -> Text:
    return Text("\n") + _short(title, "bold underline") + "\n"


def _rows(rows: Iterable[tuple[str, Text]], label_width: int = 7) -> Iterator[Text]:
    """Wrapped here, since a table would pad each line with spaces that end up in saved reports."""
    for label, text in rows:
        for position, line in enumerate(text.wrap(stdout, max(20, stdout.width - label_width - 4))):
            line.rstrip()
            yield Text.assemble((f"  {'' if position else label:{label_width}}  ", "dim"), line)


def _readable(value: Any) -> str:
    """An object as `name: value` pairs, which wrap and read better than JSON."""
    value = bare_result(value)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, dict) and value:
        return ", ".join(f"{name}: {as_text(entry)}" for name, entry in value.items())
    return as_text(value)


def _short(value: object, style: str = "") -> Text:
    text = as_text(value)
    shown = " ".join(text[:_MAX_CHARS].split())
    return plain(shown, style) + Text(f" … {len(text):,} characters" if len(text) > _MAX_CHARS else "", "dim")


def _count(number: int, noun: str, failed: int = 0) -> str:
    return counted(number, noun) + (f" ({failed:,} failed)" if failed else "")
