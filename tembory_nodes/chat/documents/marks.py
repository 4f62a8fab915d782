"""How text shows what a person sees on the page. Every format uses the same marks."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

MERGED_LEFT = "[merged with left]"
MERGED_UP = "[merged with above]"
NOT_FILLED_IN = "[not filled in]"


class Look(NamedTuple):
    """The formatting that changes what a text means."""

    raised: bool = False
    lowered: bool = False
    struck: bool = False
    address: str = ""


PLAIN = Look()
Span = tuple[str, Look]


def marked(text: str, look: Look) -> str:
    if look == PLAIN or not (core := text.strip()):
        return text
    before, _, after = text.partition(core)
    if look.raised or look.lowered:
        core = f"{'^' if look.raised else '_'}({core})"
    if look.struck:
        core = f"[struck out: {core}]"
    return before + linked(core, look.address) + after


def joined(spans: Iterable[Span]) -> str:
    """Editors cut text into runs anywhere, so neighbours that look alike share one mark."""
    runs = groupby((span for span in spans if span[0]), key=lambda span: span[1])
    return "".join(marked("".join(text for text, _ in run), look) for look, run in runs)


def linked(text: str, address: str) -> str:
    is_shown = address.removeprefix("mailto:").rstrip("/") == text.strip().rstrip("/")
    return text if not address or is_shown else f"{text} <{address}>"


def tick(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def comment(author: str | None, text: str, about: str = "") -> str:
    heading = "Comment" + (f" by {author}" if author else "") + (f' on "{about}"' if about else "")
    return f"[{heading}: {' '.join(text.split())}]"


def row(cells: Iterable[str]) -> str:
    """A row is one line, on which every cell ends in a bar."""
    return "".join(f"{_cell(text)} | " for text in cells)


def _cell(text: str) -> str:
    return "<br>".join(filter(None, map(str.strip, text.replace("|", r"\|").splitlines())))
