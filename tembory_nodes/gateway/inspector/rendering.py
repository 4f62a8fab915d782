"""Templates, and the filters that keep users' text as text."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from babel.dates import format_date, format_timedelta
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tembory_nodes.contract.context import Diagnostics
from tembory_nodes.contract.values import as_text, counted, in_zone
from tembory_nodes.messages.codecs import read_messages

_LOADER = PackageLoader(__name__.rpartition(".")[0])
_STYLE = _LOADER.get_source(Environment(), "style.css")[0]
_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# No script runs, nothing is fetched, and the one style sheet is known by its hash.
CONTENT_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_HASH}'; img-src data:; form-action 'self'; base-uri 'none'"
)
_ONE_LINE_CHARS = 72
# What UTF-8 or HTML can't carry, and what would reorder the text that someone is about to approve.
_HIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_HYPHENATED = re.compile(r"(?<![\w-])(?=[\w-]{3,20}(?![\w-]))(?=[\w-]*\d)\w+(?:-\w+)+")
_KEY_IN_SIGNATURE = re.compile(r"(?:, with (?:.* \()?| \()key [0-9a-f]{12}\)?$")


@dataclass(frozen=True)
class Clock:
    """Formats times in the project's zone, as briefly as is clear today."""

    now: datetime

    def day(self, moment: datetime) -> str:
        return self.date(self._local(moment).date())

    def date(self, day: date) -> str:
        if (ago := (self.now.date() - day).days) in (0, 1):
            return ("Today", "Yesterday")[ago]
        return format_date(day, "EEE d MMM" if day.year == self.now.year else "d MMM y", "en")

    def time(self, moment: datetime) -> Markup:
        return self._marked(moment, f"{self._local(moment):%H:%M}")

    def at(self, moment: datetime) -> Markup:
        return self._marked(moment, f"{self.day(moment)}, {self._local(moment):%H:%M}")

    def ago(self, moment: datetime) -> Markup:
        if not timedelta(0) <= (age := self.now - moment) < timedelta(hours=12):
            return self.at(moment)
        said = format_timedelta(-age, "minute", 1, add_direction=True, format="short", locale="en_GB")
        return self._marked(moment, "just now" if age.seconds < 60 else said)

    def _local(self, moment: datetime) -> datetime:
        return in_zone(moment, self.now.tzinfo or UTC)

    def _marked(self, moment: datetime, text: str) -> Markup:
        local = self._local(moment)
        whole = f"{local:%Y-%m-%d %H:%M:%S %Z}"
        return Markup('<time datetime="{}" title="{}">{}</time>').format(local.isoformat(), whole, text)


def person(signature: str) -> str:
    """The name in a ledger's signature, without the key."""
    return _KEY_IN_SIGNATURE.sub("", signature)


def left_out(diagnostics: Diagnostics) -> int:
    """How many turns the context neither shows nor recalls. Those of other conversations have a slash."""
    recalled = {turn for turn in diagnostics["evidence"] if "/" not in turn} - {*diagnostics["turns"]}
    return diagnostics["omitted"]["turns"] - len(recalled)


def shares(diagnostics: Diagnostics) -> list[tuple[str, int, float, float]]:
    """Each section with its characters, and with its start and width as percentages of the budget.

    They add up to the payload's size. What no section accounts for is the format's own.
    """
    sizes = dict(diagnostics["section_chars"])
    sizes["formatting"] = sizes.get("formatting", 0) + diagnostics["payload_chars"] - sum(sizes.values())
    percent, used, found = 100 / diagnostics["budget_chars"], 0, []
    for section, chars in sizes.items():
        if chars > 0:
            found.append((section, chars, round(used * percent, 2), round(chars * percent, 2)))
            used += chars
    return found


def pretty(value: Any) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= _ONE_LINE_CHARS else json.dumps(value, ensure_ascii=False, indent=2)


def gist(value: Any) -> str:
    """The start of a value, on one line."""
    text = as_text(value)
    return " ".join(text[:160].split()) + ("…" if len(text) > 160 else "")


def summed_up(arguments: Any) -> str:
    """A call's arguments on one line, without the marks of JSON."""
    if isinstance(arguments, dict):
        return gist(" · ".join(f"{name} {as_text(value)}" for name, value in arguments.items()))
    return gist(arguments)


def when(moment: datetime) -> Markup:
    moment = moment.astimezone(UTC)
    return Markup('<time datetime="{}">{}</time>').format(moment.isoformat(), f"{moment:%Y-%m-%d %H:%M} UTC")


def link(path: str = "", /, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, True)
    return f"/inspector{path}?{given}" if given else f"/inspector{path}"


def stamp(text: str | None) -> str:
    """A short hash that stands for a text in a form, since a browser would change the text's line breaks."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]


def unbroken(text: str) -> Markup:
    """The text as HTML, marked so that no line breaks at the hyphen of an order number."""
    return Markup(_HYPHENATED.sub(r'<span class="unbroken">\g<0></span>', str(escape(_visible(text)))))


def _visible(value: Any) -> Any:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], value)


templates = Environment(
    loader=_LOADER,
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(pretty=pretty, gist=gist, when=when, counted=counted, shares=shares)
templates.filters.update(number="{:,}".format, as_text=as_text, messages=read_messages)
templates.filters.update(
    person=person, left_out=left_out, summed_up=summed_up, stamp=stamp, unbroken=unbroken
)
templates.globals.update(link=link, style=Markup(_STYLE), content_policy=CONTENT_POLICY)
