"""`tembory stats`"""

from datetime import date, datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer
from rich.table import Column, Table

from tembory_nodes.cli.operating import clipped, existing
from tembory_nodes.cli.options import AsJson, Project, command_group
from tembory_nodes.cli.output import plain, print_json, say, stdout
from tembory_nodes.client import Tembory
from tembory_nodes.client.stats import figures_json, last_days, start_of
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import check_name, counted
from tembory_nodes.store.postgres.figures import Figures
from tembory_nodes.store.remote import RemoteStore

app = command_group()


@app.command()
def stats(
    days: Annotated[
        int | None, typer.Option(min=1, max=36_500, help="The last so many days, with today.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="From this day or time, such as 2026-03-01.")] = None,
    until: Annotated[str | None, typer.Option(help="To the end of this day, or until this time.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user.")] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Show turns, tokens by model, and per tool what ran, was stopped as a repeat, failed or is unknown.

    Without a period it covers all that is stored. Days and times are in the project's time zone.
    """
    tembory = Tembory(project=project)
    zone = ZoneInfo(tembory.store.settings().timezone)
    start, end = _period(days, since, until, zone)
    name = None if conversation is None else existing(tembory, conversation).id
    figures = tembory.store.figures(start, end, name, None if user is None else check_name(user, "user"))
    # Behind a gateway, the API key decides the project, and the client never learns its name.
    known = None if isinstance(tembory.store, RemoteStore) else tembory.project
    if as_json:
        asked = {"project": known, "since": start, "until": end, "conversation": name, "user": user}
        print_json(figures_json(figures) | asked)
        return
    scope = [
        f"Project {known}" if known else "The key's project",
        name and f"conversation {name}",
        user and f"user {user}",
    ]
    period = [f"{word} {at:%Y-%m-%d %H:%M}" for word, at in (("from", start), ("until", end)) if at]
    when = f"{' '.join(period)} ({zone.key})" if start or end else "all that is stored"
    say(clipped(", ".join(filter(None, [*scope, when])), 1000), "bold")
    _show(figures)


def _period(
    days: int | None, since: str | None, until: str | None, zone: ZoneInfo
) -> tuple[datetime | None, datetime | None]:
    if days and (since or until):
        raise InvalidInput("--days is a period of its own. Leave it out, or leave out --since and --until.")
    if days:
        first, *_, last = last_days(days, datetime.now(zone))
        return first, last
    start, end = _moment("--since", since, zone), _moment("--until", until, zone, is_end=True)
    if start and end and start >= end:
        raise InvalidInput("The period is empty. --since must come before --until.")
    return start, end


def _moment(option: str, text: str | None, zone: ZoneInfo, is_end: bool = False) -> datetime | None:
    """The time that an option names, or None if the period is open on that side."""
    if text is None:
        return None
    try:
        is_whole_day = len(text) <= len("2026-03-01")
        moment = start_of(date.fromisoformat(text), zone) if is_whole_day else datetime.fromisoformat(text)
        if (
            is_end and moment.date() == date.max
        ):  # People write 9999-12-31 for "no end", and no day follows it.
            return None
        if is_end and is_whole_day:
            moment += timedelta(days=1)
        return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"{option} is no day or time. Write it like 2026-03-01, 2026-03-01T09:30 or 2026-03-01T09:30Z."
        ) from None


def _show(figures: Figures) -> None:
    rewound = f", and {figures.rewound_turns:,} more rewound" if figures.rewound_turns else ""
    turns = f"{counted(figures.turns, 'turn')} ({figures.failed_turns:,} failed{rewound})"
    say(f"{turns} in {counted(figures.conversations, 'conversation')}\n")
    models = [*figures.models.items()]
    models += [("All models", figures.tokens)] if len(models) > 1 else []
    models += [("Of that, summaries", figures.summary_tokens)] if figures.summary_tokens.calls else []
    headers = ["Model", "Calls", "Input", "Output", "Cached input", "Cache writes"]
    _table(headers, [(name, *tokens) for name, tokens in models], "No model call was counted.")
    say("")
    tools = [
        (one.tool, one.ran, one.repeats_stopped, one.failed, one.unknown, one.running)
        for one in figures.tools
    ]
    _table(["Tool", "Ran", "Repeats stopped", "Failed", "Unknown", "Running"], tools, "No action was taken.")
    say("Tools that are declared as reads are not counted.", "dim")


def _table(headers: list[str], rows: list[tuple[Any, ...]], empty: str) -> None:
    if not rows:
        say(empty)
        return
    numbers = (Column(header, justify="right", overflow="fold") for header in headers[1:])
    table = Table(Column(headers[0], overflow="fold"), *numbers, box=None, pad_edge=False)
    for name, *counts in rows:
        table.add_row(plain(clipped(name)), *(f"{count:,}" for count in counts))
    stdout.print(table)
