"""The part of a context that stays byte-identical until the next consolidation.

The choice ignores the new turns and the query's words. Lasting statements come first. The older turns and
the summary share the rest, and each takes the room that the other leaves.
"""

import marshal
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from tembory_nodes.background.cache import Cache
from tembory_nodes.contract.context import StatementEntry
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.contract.values import sendable
from tembory_nodes.memory import extractive
from tembory_nodes.memory.evidence import Words, said_in
from tembory_nodes.memory.formats import Layout
from tembory_nodes.memory.shares import Shares
from tembory_nodes.memory.shown import ShownTurn, clip, cut_to_fit, shown_turns
from tembory_nodes.store.types import Statement, StoredTurn, Summary, Window

_BYTES_PER_CHAR = 4  # Estimates a chooser's size in the cache, per character of the budget.


class Rendered:
    """A turn as elements of a payload, and what they cost."""

    def __init__(self, shown: ShownTurn, layout: Layout) -> None:
        self.shown = shown
        self.elements, self.chars = layout.render(shown)

    @cached_property
    def said(self) -> set[Words]:
        return said_in(self.shown)


def elements_of(turns: list[Rendered]) -> list[Any]:
    """A deep copy, since callers may change a payload whose parts later reads share. `deepcopy` is far slower."""
    shared = [element for turn in turns for element in turn.elements]
    elements: list[Any] = marshal.loads(marshal.dumps(shared, 2))
    return elements


@dataclass
class Stable:
    turns: list[Rendered] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    """Oldest first."""
    statements_chars: int = 0
    summary: list[str] = field(default_factory=list)
    summary_chars: int = 0
    summary_is_cut: bool = False

    @property
    def chars(self) -> int:
        return self.statements_chars + self.summary_chars + sum(turn.chars for turn in self.turns)

    @property
    def whole_turns(self) -> set[int]:
        return {turn.shown.revision for turn in self.turns if not turn.shown.partial}

    @cached_property
    def said(self) -> set[Words]:
        of_statements = {(statement.origin.speaker, statement.text) for statement in self.statements}
        return of_statements.union(*(turn.said for turn in self.turns))


def statement_entry(statement: Statement) -> StatementEntry:
    origin = statement.origin
    entry: StatementEntry = {
        "turn": turn_id(origin.revision),
        "at": origin.at.date().isoformat(),
        "text": statement.text,
    }
    if origin.speaker:
        entry["speaker"] = origin.speaker
    if origin.conversation is not None:
        entry["conversation"] = origin.conversation
    return entry


class Basis(NamedTuple):
    """All that the stable part depends on. It stays the same from one consolidation to the next."""

    summary: Summary
    turns: list[StoredTurn]
    """The latest consolidated turns."""
    statements: list[Statement]
    has_every_turn: bool
    timezone: str
    is_group: bool
    budget_chars: int
    layout: Layout
    has_query: bool

    @classmethod
    def of(cls, window: Window, layout: Layout, has_query: bool) -> Self:
        through = window.summary.through
        return cls(
            window.summary,
            [stored for stored in window.turns if stored.revision <= through],
            [one for one in window.statements if one.origin.conversation or one.origin.revision <= through],
            len(window.turns) >= window.turn_count,
            window.timezone,
            window.is_group,
            window.budget_chars,
            layout,
            has_query,
        )


def chooser_for(window: Window, layout: Layout, has_query: bool, cache: Cache | None) -> "Chooser":
    """Reuse the last read's chooser, with all that it has worked out, if the basis has not changed."""
    basis = Basis.of(window, layout, has_query)
    key = (Chooser, window.id, layout, window.budget_chars, has_query)
    chooser: Chooser | None = cache.get(key) if cache else None
    if chooser is None or chooser.basis != basis:
        chooser = Chooser(basis)
    if cache:
        cache.put(key, chooser, 2 * window.turns_bytes + _BYTES_PER_CHAR * window.budget_chars)
    return chooser


class Chooser:
    """Chooses the stable part for one basis. Reads share a chooser, so nothing that it returns may be changed."""

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        self.layout = basis.layout
        self.shares = Shares(basis.budget_chars)
        self.older = shown_turns(basis.turns, ZoneInfo(basis.timezone), basis.is_group)
        self._last: tuple[int, Stable] | None = None
        self._new: tuple[list[StoredTurn], list[Rendered]] = [], []

    def render_new(self, turns: list[StoredTurn]) -> list[Rendered]:
        """Render the unconsolidated turns, reusing those that the last read rendered."""
        known, rendered = self._new
        if turns[: len(known)] != known:
            known, rendered = [], []
        before = [*self.older, *(turn.shown for turn in rendered)]
        added = shown_turns(turns[len(known) :], ZoneInfo(self.basis.timezone), self.basis.is_group, before)
        rendered = rendered + [Rendered(shown, self.layout) for shown in added]
        self._new = turns, rendered
        return rendered

    def choose(self, room: int) -> Stable:
        last = self._last
        if last is None or last[0] != room:
            last = self._last = room, self._choose(room)
        return last[1]

    def _choose(self, room: int) -> Stable:
        if room <= 0:
            return Stable()
        if whole := self._whole_conversation(room):
            return whole
        stable = Stable()
        self._place_statements(stable, min(self.shares.statements, room // 2))
        left = room - stable.statements_chars
        share = min(self._summary_share(), left // 3)
        stable.turns = self._older_turns(left - share)
        # Place the statements again, without those that a shown turn holds.
        self._place_statements(stable, stable.statements_chars)
        left = room - stable.chars
        self._summarize(stable, min(self._summary_share(), left) if self.basis.has_query else left)
        return stable

    def _whole_conversation(self, room: int) -> Stable | None:
        """Show every turn if they all fit. There is then nothing to summarize or recall."""
        if self.basis.summary.text or not self.basis.has_every_turn:
            return None
        stable = Stable([Rendered(shown, self.layout) for shown in self.older])
        self._place_statements(stable, min(self.shares.statements, room // 2))
        return stable if stable.chars <= room else None

    def _place_statements(self, stable: Stable, room: int) -> None:
        """If the statements don't all fit, the newer ones win."""
        whole = stable.whole_turns
        chosen, used = [], self.layout.opening_chars["statements"]
        for statement in self.basis.statements:
            origin = statement.origin
            if origin.conversation is None and origin.revision in whole:
                continue
            # Stop at the first that does not fit. Skipping it could show an older statement that it took back.
            if used + (chars := self.layout.entry_chars("statements", statement_entry(statement))) > room:
                break
            chosen.append(statement)
            used += chars
        stable.statements, stable.statements_chars = chosen[::-1], used if chosen else 0

    def _summary_share(self) -> int:
        summary, shares = self.basis.summary, self.shares
        if summary.text:  # Models overshoot the length that they are given.
            noted = shares.summary if summary.notes else 0
            return min(2 * shares.summary, len(summary.text) * 11 // 10 + 150 + noted)
        ids = sum(extractive.note_chars(note) for note in summary.notes if note.kind == "ids")
        sentences = sum(map(extractive.note_chars, summary.notes)) - ids
        # Recall can find sentences, so with a query the summary grows only for identifiers.
        for_sentences = shares.sentences
        if not self.basis.has_query:
            for_sentences = max(shares.sentences, shares.summary - ids)
        return min(ids, shares.summary) + min(sentences, for_sentences) + self.layout.opening_chars["summary"]

    def _older_turns(self, room: int) -> list[Rendered]:
        """Fill the room from the newest turn back. An outsized turn is cut, so that it does not crowd out the rest."""
        newest_room = cut_room = room
        if self.basis.has_query:  # Recall brings back the relevant passages of a cut turn.
            newest_room, cut_room = min(room, self.shares.newest_whole), min(room, self.shares.newest_cut)
            room = min(room, self.shares.older_beside_evidence)
        turns: list[Rendered] = []
        for shown in reversed(self.older):
            turn = Rendered(shown, self.layout)
            if turn.chars > (room if turns else newest_room):
                if turns and turn.chars < self.shares.trigger:
                    break
                cut = cut_to_fit(shown, self.layout.render, room // 2 if turns else cut_room)
                if cut is None:
                    break
                turn = Rendered(cut, self.layout)
            turns.append(turn)
            room -= turn.chars
        return turns[::-1]

    def _summarize(self, stable: Stable, room: int) -> None:
        opening = self.layout.opening_chars["summary"]
        lines = self._written_summary(stable, room - opening)
        lines += self._noted(stable, room - opening - self.layout.entry_chars("summary", *lines))
        stable.summary = lines
        stable.summary_chars = opening + self.layout.entry_chars("summary", *lines) if lines else 0

    def _written_summary(self, stable: Stable, room: int) -> list[str]:
        if not (text := sendable(" ".join(self.basis.summary.text.split()))):
            return []
        limit = room
        while limit > 0 and (excess := self.layout.entry_chars("summary", clip(text, limit)) - room) > 0:
            limit = min(limit, len(text)) - excess
        stable.summary_is_cut = limit <= 0 or clip(text, limit) != text
        return [clip(text, limit)] if limit > 0 else []

    def _noted(self, stable: Stable, room: int) -> list[str]:
        basis, whole = self.basis, stable.whole_turns
        # Without a query, nothing else would use the room that the summary leaves.
        limit = room if self.basis.has_query else 2 * room
        notes = [note for note in basis.summary.notes if note.revision not in whole]
        for turn in stable.turns:
            if turn.shown.partial:
                shown = " ".join(turn.shown.turn.texts())
                notes = extractive.without_shown(notes, turn.shown.revision, shown)
        while limit > 0:
            notes = extractive.shrink(notes, limit, min(self.shares.sentences, limit // 2))
            lines = extractive.lines(notes, ZoneInfo(basis.timezone), basis.is_group)
            # Shared lines are shorter than their notes, and dates, names and escapes make them longer.
            if (chars := self.layout.entry_chars("summary", *lines)) <= max(room, 0):
                return lines
            limit = min(limit, sum(map(extractive.note_chars, notes))) * room // chars
        return []
