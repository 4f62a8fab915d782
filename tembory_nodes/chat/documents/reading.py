"""What the readers of all formats share: the limits, the list of what was not read, and the errors."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded

Measure = Literal[
    "characters",
    "pages",
    "paragraphs",
    "cells",
    "stored cells",
    "XML elements",
    "drawn objects",
    "parts",
    "bytes of memory",
]

_MOST: dict[Measure, int] = {
    "characters": 16_000_000,
    "pages": 5_000,
    "paragraphs": 1_000_000,
    "cells": 2_000_000,
    "stored cells": 2_000_000,
    "XML elements": 6_000_000,
    "drawn objects": 2_000_000,
    "parts": 1_000,
    "bytes of memory": 350_000_000,
}
_LISTED = 20


@dataclass
class Limits:
    """What one document may take, with all its attachments."""

    max_bytes: int
    scale: float = 1
    """By how much `max_bytes` was raised above its default. Every limit grows with it."""
    spent: Counter[Measure] = field(default_factory=Counter)

    def most(self, measure: Measure) -> int:
        most = int(_MOST[measure] * self.scale)
        return min(most, self.max_bytes) if measure == "characters" else most

    def seconds(self, size: int) -> int:
        """The limit of processor time for a file of this size in bytes."""
        return round(min(120, 10 + 20 * size / 1_000_000) * self.scale)


@dataclass
class Reading:
    """One file that is being read."""

    name: str
    limits: Limits
    skip_scanned_pages: bool = False
    depth: int = 0
    """How many mails enclose this file."""
    place: str = ""
    """Where the reader is, such as "page 3"."""
    _skipped: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)

    def attachment(self, name: str) -> "Reading":
        """The reading of an attachment. It shares the mail's limits and its list of what was not read."""
        return replace(self, name=f"{name} in {self.name}", skip_scanned_pages=True, depth=self.depth + 1)

    def spend(self, measure: Measure, amount: int = 1) -> None:
        self.limits.spent[measure] += amount
        if self.limits.spent[measure] > (most := self.limits.most(measure)):
            raise too_large(self.name, f"holds more than {most:,} {measure}")

    def counted(self, text: str) -> str:
        """Count the text against the limit of characters, and return it."""
        self.spend("characters", len(text))
        return text

    def skip(self, what: str, description: str = "") -> str:
        """Notes for the user that something was not read. Returns the mark that tells the model."""
        self._skipped.setdefault(("Not read", self.name, what), []).append(self.place)
        description = " ".join(description.split())
        return f'[Not read: {what}, described as "{description}"]' if description else f"[Not read: {what}]"

    def doubt(self, what: str) -> str:
        """Like `skip`, for what was read by a guess."""
        self._skipped.setdefault(("Uncertain", self.name, what), []).append(self.place)
        return f"[Uncertain: {what}]"

    def unread(self) -> tuple[str, ...]:
        """One sentence for each kind of gap."""
        sentences = []
        for (kind, name, what), places in self._skipped.items():
            details = [f"{len(places):,} times"] if len(places) > 1 else []
            if named := [place for place in dict.fromkeys(places) if place]:
                details.append(listed(named))
            sentences.append(f"{kind} in {name}: {what}" + (f" ({'; '.join(details)})." if details else "."))
        if len(sentences) > _LISTED:
            sentences[_LISTED:] = [f"Not read in {self.name}: more, as marked in its text."]
        return tuple(sentences)


def listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (" and more" if len(items) > _LISTED else "")


def unreadable(name: str, problem: str) -> InvalidInput:
    return InvalidInput(f"{name} {problem}.", code="document_unreadable")


def damaged(name: str) -> InvalidInput:
    return unreadable(name, "is damaged or cut off. Export it again")


def encrypted(name: str) -> InvalidInput:
    return InvalidInput(f"{name} is encrypted. Save a copy without a password.", code="document_encrypted")


def too_large(name: str, problem: str) -> LimitExceeded:
    message = f"{name} {problem}. Split it, or raise max_document_bytes, with which this limit grows."
    return LimitExceeded(message, limit="max_document_bytes")


def too_deep(name: str, what: str, levels: int) -> LimitExceeded:
    message = f"{name} nests {what} more than {levels} deep. Send the inner content on its own."
    return LimitExceeded(message, limit="document_depth")
