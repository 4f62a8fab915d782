"""Cuts a turn into passages, the unit of recall. The index keeps their sizes, so the parts are a stored format."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text, compact, one_line, sendable
from tembory_nodes.messages.quoting import as_name
from tembory_nodes.messages.turns import author_of, outcome_text, shown_name

USER, ASSISTANT = "user: ", "assistant: "
WHOLE_CHARS = 500
"""A message, a sentence or a record of up to this length is never cut."""
_USUAL_CHARS = 300
_LEAD_CHARS = 100

# A text may be cut where a pattern's match ends. The next pattern is for a piece that is still too long.
_PROSE = (
    re.compile(
        r"[.!?…।؟。！？\n](?:(?<=[。！？\n])\s*|(?<=[^.])\s+"
        # No sentence ends at an initial, a title or a list's number, or before a small letter or a digit.
        r"|(?<!\b\w.)(?<!\b[A-Z\d][a-z\d].)(?<!\b(?:Mrs|Sra|Dra).)\s++(?![a-z\d]))"
    ),
    re.compile(r"\.\s+(?=[A-Z])"),
    re.compile(r"[.,;:]\s+|[，、；]|\\n"),
    re.compile(rf"(?s).{{1,{_USUAL_CHARS - 1}}}[\s,]|.{{{_USUAL_CHARS}}}"),
)
_STRING = r'"(?>[^"\\]++|\\.?)*+"?'
_JSON = (
    re.compile(rf'(?s)(?>{_STRING}|[^"}}]++|\}}(?!,))*+(?:\}},)?'),  # Records
    re.compile(rf'(?s)(?>{_STRING}|[^",]++)*+,?'),  # Values
    *_PROSE,
)


class Passage(NamedTuple):
    lead: str
    """What goes before the text, to say whose it is."""
    text: str
    is_first: bool
    """True if this passage begins a message, document or record, which runs up to the next `is_last`."""
    is_last: bool


class Part(NamedTuple):
    """A message, document or tool record of a turn, before it is cut into passages."""

    lead: str
    text: str
    subject: str = ""
    """The words of the lead that a search should find."""

    def passages(self, sizes: Iterator[int] | None = None) -> list[Passage]:
        lead, text = storable(self.lead), storable(self.text)
        sizes, passages, end = sizes or iter(_sizes(text)), [], 0
        while (start := end) < len(text):
            end += next(sizes)
            passages.append(Passage(lead, text[start:end], start == 0, end >= len(text)))
        return passages


def parts_of(turn: Turn) -> list[Part]:
    """Split a turn into parts. Tool calls are worded as records, so that no model takes them for call syntax."""
    parts = [Part(USER, turn.input)]
    for attachment in turn.attachments:
        name = as_name(attachment.name[:_LEAD_CHARS])
        parts.append(Part(f"document {name}: ", attachment.text or "(no text)", name))
    for call in turn.tools:
        name, arguments = as_name(call.name[:_LEAD_CHARS]), as_text(call.arguments)
        if len(arguments) <= _LEAD_CHARS:  # Then every passage of the result can say what was asked.
            lead, subject = f"record of {name}: given {one_line(arguments)}, got ", f"{name} {arguments}"
        else:
            parts.append(Part(f"record of {name}: given ", arguments, name))
            lead, subject = f"record of {name}: got ", ""
        outcome = outcome_text(call)
        parts.append(Part(lead, outcome if outcome.strip() else compact(outcome), subject))
    parts.append(Part(f"{answerer_of(turn)}: ", turn.output, (turn.role == "staff" and turn.author) or ""))
    return [part for part in parts if part.text and not part.text.isspace()]


def passages_of(turn: Turn, sizes: Iterable[int] | None = None) -> list[Passage]:
    """Cut a turn into passages. Pass the `sizes` from the index to cut it as it was cut when indexed."""
    known = None if sizes is None else iter(sizes)
    return [passage for part in parts_of(turn) for passage in part.passages(known)]


def searched_texts(part: Part, passages: list[Passage]) -> list[str]:
    """The passages as they are indexed and embedded."""
    first, *rest = (passage.text for passage in passages)
    return [f"{storable(part.subject)} {first}" if part.subject else first, *rest]


def speaker_of(turn: Turn) -> str | None:
    """The name under which a group's context shows the turn's user."""
    name = turn.metadata.get("speaker") or turn.user
    return storable(shown_name(as_text(name))) if name else None


def answerer_of(turn: Turn) -> str:
    """Whose words the output is."""
    return f"colleague {author_of(turn) or ''}".rstrip() if turn.role == "staff" else "assistant"


def storable(text: str) -> str:
    return (text if text.isascii() else str(sendable(text))).replace("\0", "\ufffd")


def _sizes(text: str) -> list[int]:
    if len(text) <= WHOLE_CHARS:
        return [len(text)]
    sizes = [0]
    for size in _piece_sizes(text, _JSON if text.startswith(("{", '["', "[{", "[[", "[\n")) else _PROSE):
        if sizes[-1] and sizes[-1] + size > _USUAL_CHARS:
            sizes.append(0)
        sizes[-1] += size
    return sizes


def _piece_sizes(text: str, patterns: tuple[re.Pattern[str], ...]) -> Iterator[int]:
    for start, end in pairwise([0, *map(re.Match.end, patterns[0].finditer(text)), len(text)]):
        if end - start > WHOLE_CHARS:
            yield from _piece_sizes(text[start:end], patterns[1:])
        elif end > start:
            yield end - start
