"""`tembory db`"""

import math
import re
from typing import Annotated
from urllib.parse import quote, urlencode

import typer

from tembory_nodes.cli.operating import confirm
from tembory_nodes.cli.options import AsJson, Project, Yes, command_group
from tembory_nodes.cli.output import note, plain, print_json, print_result, say, stdout
from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import counted
from tembory_nodes.store.embedded import EmbeddedServer
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.store.postgres.migrations import latest_version
from tembory_nodes.store.status import examine
from tembory_nodes.store.types import Language

app = command_group("Inspect, configure and maintain the database.")

AnyProject = Annotated[str | None, typer.Option(help="Makes no difference: this covers every project.")]

_STYLES = {"ok": "green", "warning": "bold yellow", "problem": "bold red"}
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_DURATION = re.compile(r"(\d{1,10}(?:\.\d\d?)?) ?(d|days?|h|hours?|min|minutes?|s|seconds?)")


def _postgres(project: str | None) -> PostgresStore:
    if isinstance(store := Tembory(project=project).store, PostgresStore):
        return store
    raise InvalidInput(
        "TEMBORY_URL names a gateway, and this needs the database. Run it where the gateway runs."
    )


@app.command()
def url(project: AnyProject = None, as_json: AsJson = False) -> None:
    """Print the database's URL, without a password. The embedded server is started if need be."""
    database = _postgres(project).database
    address = database.embedded.start() if database.embedded else _without_secrets(database.address.parts)
    print_result({"url": address, "embedded": database.embedded is not None}, address, as_json)
    if "password" in database.address.parts:
        note("The password in TEMBORY_URL is left out.")


def _without_secrets(parts: dict[str, str]) -> str:
    rest = {name: value for name, value in parts.items() if not re.search("password|secret|scram", name)}
    user = f"{quote(rest.pop('user'), safe='')}@" if "user" in rest else ""
    host = rest.pop("host") if re.fullmatch(r"[\w.-]+", rest.get("host", "")) else ""
    port = f":{rest.pop('port')}" if host and "port" in rest else ""
    name = quote(rest.pop("dbname", ""), safe="")
    return f"postgresql://{user}{host}{port}/{name}?{urlencode(rest, safe='/', quote_via=quote)}".rstrip("?")


@app.command()
def status(project: Project = None, as_json: AsJson = False) -> None:
    """Say what is wrong and how to mend it. It changes nothing, and exits with 1 on a problem."""
    tembory = Tembory(project=project)
    findings = examine(tembory.store, tembory.settings)
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        print_json({"healthy": healthy, "findings": findings})
    else:
        for finding in findings:
            level = plain(f"{finding.level:9}", _STYLES[finding.level])
            stdout.print(level, plain(f"{finding.check:15}{finding.message}"), sep="", soft_wrap=True)
            if finding.remedy:
                say(f"{'':24}{finding.remedy}")
    raise typer.Exit(0 if healthy else 1)


@app.command()
def migrate(project: AnyProject = None, as_json: AsJson = False) -> None:
    """Bring the schema and the search index up to date. It resumes. Stop workers of an older version first."""
    store = _postgres(project)
    applied = store.database.migrate()
    if indexed := store.update_index(everywhere=True):
        note(f"Indexed {counted(indexed, 'turn')} for search.")
    sentence = f"Applied {counted(applied, 'migration')}. The schema has version {latest_version()}."
    print_result({"applied": applied, "version": latest_version()}, sentence, as_json)


@app.command()
def maintain(project: AnyProject = None, as_json: AsJson = False) -> None:
    """Delete what has expired, and other leftovers, now.

    Processes that use the database do this in the background. Schedule it only if all of yours are
    short-lived.
    """
    swept = _postgres(project).maintain()
    print_result({"swept": swept}, f"Deleted what had expired in {counted(swept, 'conversation')}.", as_json)


@app.command()
def configure(
    budget: Annotated[int | None, typer.Option(help="The most characters in a context.")] = None,
    language: Annotated[
        Language | None, typer.Option(help="How search stems words. A change rebuilds the index.")
    ] = None,
    retention: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long turns are kept: 90d, 12h, 30min or off.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="For dates in contexts and queries: Europe/Berlin.")
    ] = None,
    yes: Yes = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Show or change the project's settings, which hold for every client. A shorter retention asks first."""
    tembory = Tembory(project=project)
    given = {"budget_chars": budget, "language": language, "timezone": timezone}
    changes: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if retention is not None:
        changes["retention_seconds"] = seconds = _seconds(retention)
        if seconds and seconds < (tembory.configure().retention_seconds or math.inf):
            confirm(
                f"This deletes all turns of '{tembory.project}' that are over {_in_words(seconds)} old.", yes
            )
    settings = tembory.configure(**changes)
    if as_json:
        print_json({"project": tembory.project, **vars(settings)})
        return
    say(f"Project    {tembory.project}")
    say(f"Budget     {settings.budget_chars:,} characters")
    say(f"Language   {settings.language}")
    say(f"Time zone  {settings.timezone}")
    say(f"Retention  {_in_words(settings.retention_seconds) if settings.retention_seconds else 'off'}")


def _seconds(duration: str) -> int | None:
    """Parse a retention. The forms 90, 5m and 1.000d are refused, because misreading one would delete data."""
    if (text := duration.strip().lower()) == "off":
        return None
    if found := _DURATION.fullmatch(text):
        unit = next(seconds for name, seconds in _UNITS.items() if name[0] == found[2][0])
        if seconds := round(float(found[1]) * unit):
            return seconds
    raise InvalidInput(
        f"{duration!r} is no retention. Write it as 90d, 12h, 30min or 45s, or off to keep all."
    )


def _in_words(seconds: float) -> str:
    unit = next((name for name, size in _UNITS.items() if seconds % size == 0), "second")
    return counted(math.ceil(seconds / _UNITS[unit]), unit)


@app.command()
def stop(project: AnyProject = None, as_json: AsJson = False) -> None:
    """Stop the embedded server. Its next use starts it again. No other server is ever stopped."""
    server = EmbeddedServer(Settings.load().home)
    stopped = server.stop()
    state = "is stopped" if stopped else "was not running"
    print_result({"stopped": stopped}, f"The embedded database in {server.home} {state}.", as_json)
