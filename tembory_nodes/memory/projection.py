"""The pure function from a window of stored state to a context under a budget.

Essentials come first and are never cut. Then the stable part (summary and older turns) is chosen without
a look at the new turns or the query, so that it stays byte-identical until the next consolidation. Actions
and evidence take what is left.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tembory_nodes.contract.context import Consolidation, Context, EvidenceEntry, FactEntry, Omitted
from tembory_nodes.contract.errors import BudgetExceeded
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.contract.values import sendable
from tembory_nodes.memory import evidence, extractive
from tembory_nodes.memory.formats import Layout, empty_context
from tembory_nodes.memory.shown import (
    ShownTurn,
    action_entry,
    clip,
    cut_to_fit,
    holders,
    still_waiting,
    with_call_ids,
)
from tembory_nodes.store.types import Fact, StoredTurn, Window

TRIGGER_TURNS = 8
_SMALLEST_EXCERPT = 220


class Shares:
    """How a budget is shared out."""

    def __init__(self, budget_chars: int) -> None:
        self.budget_chars = budget_chars
        # Unconsolidated turns of this size, as text, are consolidated.
        self.trigger = max(1000, min(12_000, budget_chars * 30 // 100))
        self.objective = self.summary = budget_chars * 10 // 100
        self.older_beside_evidence = budget_chars * 15 // 100
        self.actions = max(500, budget_chars * 8 // 100)

    def reserve(self, turn_overhead_chars: int) -> int:
        """What the stable part leaves free, so that new turns can follow it until the next consolidation."""
        return min(self.trigger + (TRIGGER_TURNS - 1) * turn_overhead_chars, self.budget_chars * 55 // 100)


def is_due(window: Window) -> bool:
    turns = window.unconsolidated
    chars = sum(stored.chars for stored in turns)
    return len(turns) >= TRIGGER_TURNS or chars >= Shares(window.budget_chars).trigger


class Rendered(NamedTuple):
    shown: ShownTurn
    elements: list[Any]
    chars: int


@dataclass
class Stable:
    turns: list[Rendered] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    summary_chars: int = 0
    summary_is_cut: bool = False

    @property
    def chars(self) -> int:
        return self.summary_chars + sum(turn.chars for turn in self.turns)


def project(
    window: Window, layout: Layout, consolidation: Consolidation, query: str | None, objective: str | None
) -> Context[Any]:
    """Raises BudgetExceeded if the essentials don't fit."""
    return _Projection(window, layout, query).build(consolidation, objective)


class _Projection:
    def __init__(self, window: Window, layout: Layout, query: str | None) -> None:
        self.window = window
        self.layout = layout
        self.query = query
        self.shares = Shares(window.budget_chars)
        turns = with_call_ids(window.turns)
        self.older = [shown for shown in turns if shown.revision <= window.summary.through]
        self.new = [self._render(shown) for shown in turns[len(self.older) :]]
        self.context = empty_context()
        self.section_chars = {"objective": 0}

    def build(self, consolidation: Consolidation, objective: str | None) -> Context[Any]:
        window, context = self.window, self.context
        head_chars, room = self._place_essentials(consolidation)
        if objective:
            added = self._place_objective(objective, room)
            head_chars, room = head_chars + added, room - added

        reserve = self.shares.reserve(self.layout.turn_overhead_chars)
        stable = self._stable(window.budget_chars - head_chars - reserve)
        if stable.chars > room:  # Consolidation is overdue, so the room that was left for it is used up.
            stable = self._stable(room - (min(self.shares.actions, room // 4) if window.done else 0))
        context["summary"] = stable.summary
        turns = [*stable.turns, *self.new]
        room -= stable.chars
        room, omitted_actions = self._place_done_actions(turns, room)
        omitted_evidence = self._place_evidence(turns, room)
        omitted = self._omit(window.turn_count - len(turns), omitted_actions, omitted_evidence)
        self.section_chars.update(summary=stable.summary_chars, turns=sum(turn.chars for turn in turns))

        payload = self.layout.assemble(context, [element for turn in turns for element in turn.elements])
        partial = [turn_id(turn.shown.revision) for turn in turns if turn.shown.partial]
        partial += [entry["turn"] for entry in context["evidence"] if "partial" in entry]
        return Context(
            payload,
            {
                "revision": window.revision,
                "budget_chars": window.budget_chars,
                "payload_chars": self.layout.payload_chars(context, self.section_chars["turns"]),
                "section_chars": self.section_chars,
                "turns": [turn_id(turn.shown.revision) for turn in turns],
                "evidence": [entry["turn"] for entry in context["evidence"]],
                "unconsolidated": len(self.new),
                "partial": partial + ["summary"] * stable.summary_is_cut,
                "omitted": omitted,
                "consolidation": consolidation,
            },
        )

    def _render(self, shown: ShownTurn) -> Rendered:
        return Rendered(shown, *self.layout.render(shown))

    def _omit(self, turns: int, actions: int, evidence: int) -> Omitted:
        self.context["diagnostics"] = {"omitted": {"turns": turns, "actions": actions, "evidence": evidence}}
        return self.context["diagnostics"]["omitted"]

    def _frame_chars(self) -> int:
        return self.layout.payload_chars(self.context, 0)

    def _place_essentials(self, consolidation: Consolidation) -> tuple[int, int]:
        """Returns the size of the stable essentials, and the room that all of them leave."""
        window, context = self.window, self.context
        for fact in _newest_per_key(window.facts):
            context["facts" if fact.kind == "fact" else "pending"].append(_fact_entry(fact))
            if fact.previous is not None:
                context["corrections"].append({"key": fact.key, "previous": sendable(fact.previous)})
        head_chars = self._frame_chars()

        held = holders(window.unsettled, (turn.shown for turn in self.new))
        context["actions"] = [action_entry(action, held.get(action.id)) for action in window.unsettled]
        context["state"] = {"revision": window.revision, "unconsolidated": len(self.new)}
        # The largest that these counts can be, since their digits take room too.
        self._omit(window.turn_count, len(window.done) + len(window.paused), len(window.matching))
        entries: Any = context
        for section in ("facts", "corrections", "pending", "actions"):
            self.section_chars[section] = self.layout.entry_chars(section, *entries[section])
        self.section_chars["turns"] = sum(turn.chars for turn in self.new)
        needed = self._frame_chars() + self.section_chars["turns"]
        if needed > window.budget_chars or window.backlog:
            raise _over_budget(needed, window.budget_chars, self.section_chars, consolidation)
        return head_chars, window.budget_chars - needed

    def _place_objective(self, objective: str, room: int) -> int:
        before = self._frame_chars()
        self.context["objective"] = sendable(clip(objective, self.shares.objective))
        added = self._frame_chars() - before + 1
        if added > room:
            self.context["objective"], added = None, 0
        self.section_chars["objective"] = added
        return added

    def _stable(self, room: int) -> Stable:
        stable, summary = Stable(), self.window.summary
        if room <= 0:
            return stable
        if not summary.text and (everything := self._every_older_turn(room)) is not None:
            return Stable(everything)
        share = min(self._summary_share(), room // 3)
        beside_evidence = room if self.query is None else self.shares.older_beside_evidence
        stable.turns = self._older_turns(min(room - share, beside_evidence), room - share)
        self._summarize(stable, min(self._summary_share(), room - stable.chars))
        return stable

    def _summary_share(self) -> int:
        summary, share = self.window.summary, self.shares.summary
        if summary.text:  # Models overshoot the length that they are given.
            return min(2 * share, len(summary.text) * 11 // 10 + 150 + (share if summary.notes else 0))
        if self.query is None:
            return share
        # Recall finds sentences, so beside evidence the summary grows past half only for identifiers.
        ids_chars = sum(extractive.note_chars(note) for note in summary.notes if note.kind == "ids")
        return min(share, share // 2 + ids_chars)

    def _every_older_turn(self, room: int) -> list[Rendered] | None:
        """If the whole conversation fits, there is nothing to summarize or to recall."""
        if len(self.window.turns) < self.window.turn_count:
            return None
        turns = list(map(self._render, self.older))
        return turns if sum(turn.chars for turn in turns) <= room else None

    def _older_turns(self, room: int, newest_room: int) -> list[Rendered]:
        """The newest has first call on the room. An outsized one is cut, so that it hides no other."""
        turns: list[Rendered] = []
        for shown in reversed(self.older):
            turn = self._render(shown)
            if turn.chars > (room if turns else newest_room):
                if turns and turn.chars < self.shares.trigger:
                    break
                cut = cut_to_fit(shown, self.layout.render, room // 2 if turns else newest_room)
                if cut is None:
                    break
                turn = self._render(cut)
            turns.append(turn)
            room -= turn.chars
        return turns[::-1]

    def _summarize(self, stable: Stable, room: int) -> None:
        summary, opening = self.window.summary, self.layout.opening_chars["summary"]
        room -= opening
        lines = []
        if summary.text:
            text = sendable(" ".join(summary.text.split()))
            limit = room
            while limit > 0 and (excess := self.layout.entry_chars("summary", clip(text, limit)) - room) > 0:
                limit = min(limit, len(text)) - excess
            stable.summary_is_cut = limit <= 0 or clip(text, limit) != text
            lines = [clip(text, limit)] if limit > 0 else []
        used = self.layout.entry_chars("summary", *lines)
        whole = {turn.shown.revision for turn in stable.turns if not turn.shown.partial}
        notes = extractive.shrink([note for note in summary.notes if note.revision not in whole], room - used)
        noted = extractive.lines(notes)
        # Escapes can make the lines longer than their notes. Then the oldest go.
        excess = used + (chars := self.layout.entry_chars("summary", *noted)) - room
        while excess > 0 and noted:
            dropped = self.layout.entry_chars("summary", noted.pop(0))
            excess, chars = excess - dropped, chars - dropped
        stable.summary = [*lines, *noted]
        stable.summary_chars = used + chars + opening if stable.summary else 0

    def _place_done_actions(self, turns: list[Rendered], room: int) -> tuple[int, int]:
        """Returns the room that is left, and how many actions found none."""
        window, context = self.window, self.context
        if not (window.done or window.unsettled or window.paused):
            return room, 0
        revisions = {turn.shown.revision: len(turn.shown.call_ids) for turn in turns}
        uncut = [
            shown
            for shown in (*self.older, *(turn.shown for turn in self.new))
            if revisions.get(shown.revision) == len(shown.call_ids)
        ]
        held = holders([*window.unsettled, *window.done], uncut)
        for index, action in enumerate(window.unsettled):
            context["actions"][index] = min(
                (context["actions"][index], action_entry(action, held.get(action.id))),
                key=lambda entry: self.layout.entry_chars("actions", entry),
            )
        unheld = still_waiting(window.paused, window.done)
        unheld += [action_entry(action) for action in window.done if action.id not in held]
        entries, used = [], self.layout.opening_chars["actions"]
        for entry in unheld:
            if used + (chars := self.layout.entry_chars("actions", entry)) <= min(room, self.shares.actions):
                entries.append(entry)
                used += chars
        context["actions"][:0] = reversed(entries)
        self.section_chars["actions"] += used if entries else 0
        return room - (used if entries else 0), len(unheld) - len(entries)

    def _place_evidence(self, turns: list[Rendered], room: int) -> int:
        """Returns how many matching turns found no room."""
        window = self.window
        self.section_chars["evidence"] = 0
        if not window.ranked:
            return 0
        loaded = {stored.revision: stored for stored in (*window.turns, *window.recalled)}
        covered = {turn.shown.revision for turn in turns if not turn.shown.partial}
        said = {evidence.whole_text(loaded[revision].turn) for revision in covered}
        matching = set(window.matching)
        entries: dict[int, EvidenceEntry] = {}
        left = room - self.layout.opening_chars["evidence"]
        largest = max(left // 3, 2 * _SMALLEST_EXCERPT)
        for revision in window.ranked:
            if revision in covered or revision not in loaded or left < 40:
                continue
            text = evidence.whole_text(loaded[revision].turn)
            if text in said:
                covered.add(revision)
            elif found := self._evidence(loaded[revision], text, min(left, largest), revision in matching):
                entries[revision], chars = found
                left -= chars
                said.add(text)
        self.context["evidence"] = [entries[revision] for revision in sorted(entries)]
        self.section_chars["evidence"] = room - left if entries else 0
        return len(matching - covered - entries.keys())

    def _evidence(
        self, stored: StoredTurn, text: str, room: int, matches: bool
    ) -> tuple[EvidenceEntry, int] | None:
        if len(text) < room:
            entry = evidence.evidence_entry(stored, text)
            if (chars := self.layout.entry_chars("evidence", entry)) <= room:
                return entry, chars
        if not matches or room < _SMALLEST_EXCERPT:
            return None
        # JSON in a tool's result grows by about a quarter when it is escaped.
        entry = evidence.excerpt(stored, self.query or "", self.window.language, room * 3 // 4 - 60)
        chars = self.layout.entry_chars("evidence", entry)
        return (entry, chars) if chars <= room else None


def _newest_per_key(facts: list[Fact]) -> list[Fact]:
    """A user's fact and a conversation's may share a key."""
    newest = {(fact.kind, fact.key): fact for fact in sorted(facts, key=lambda fact: fact.at)}
    return [newest[key] for key in sorted(newest)]


def _fact_entry(fact: Fact) -> FactEntry:
    turn = turn_id(fact.revision) if fact.revision and fact.user is None else None
    return {"key": fact.key, "value": sendable(fact.value or ""), "source": fact.source, "turn": turn}


def _over_budget(
    needed: int, budget: int, sections: dict[str, int], consolidation: Consolidation
) -> BudgetExceeded:
    sizes = {name: chars for name, chars in sections.items() if chars}
    remedies = ["raise the budget"]
    if "turns" in sizes:
        remedies.append("run `tembory conversations consolidate`")
    if sizes.keys() & {"facts", "pending"}:
        remedies.append("forget some facts")
    if "actions" in sizes:
        remedies.append("settle the open actions")
    listed = ", ".join(f"{name} {chars:,}" for name, chars in sizes.items()) or "the format's own frame"
    failure = f" Consolidation failed: {consolidation['error']}" if "error" in consolidation else ""
    return BudgetExceeded(
        f"The essential context needs {needed:,} characters ({listed}), and the budget is {budget:,}. "
        f"To mend it, {', or '.join(remedies)}.{failure}",
        needed_chars=needed,
        budget_chars=budget,
        section_chars=sizes,
    )
