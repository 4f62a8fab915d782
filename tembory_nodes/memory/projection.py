"""The pure function from a window of stored state to a context under a budget.

The essentials, which are the facts and the new turns, come first and are never cut. Then come open actions and the
stable part. Finished actions and recalled passages take what is left, and any rest goes to earlier turns.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from tembory_nodes.background.cache import Cache
from tembory_nodes.contract.actions import Action
from tembory_nodes.contract.context import (
    ActionEntry,
    Consolidation,
    Context,
    EvidenceEntry,
    FactEntry,
    Omitted,
    Time,
)
from tembory_nodes.contract.errors import BudgetExceeded
from tembory_nodes.contract.turns import turn_id
from tembory_nodes.contract.values import in_zone, sendable
from tembory_nodes.memory import clock, evidence, open_actions
from tembory_nodes.memory.formats import Layout, empty_context
from tembory_nodes.memory.shares import Shares
from tembory_nodes.memory.shown import (
    action_entry,
    clip,
    holders,
    least_chars,
    still_waiting,
    with_shorter_reasons,
)
from tembory_nodes.memory.stable import Chooser, Rendered, Stable, chooser_for, elements_of, statement_entry
from tembory_nodes.store.packing import pack_fact
from tembory_nodes.store.search.passages import passages_of
from tembory_nodes.store.types import Fact, Origin, Recalled, Window


class Wanted(NamedTuple):
    """The options of a read that shape the context but not the window."""

    layout: Layout
    query: str | None
    objective: str | None
    now: datetime
    speaker: str | None


def project(
    window: Window, wanted: Wanted, consolidation: Consolidation, cache: Cache | None = None
) -> Context[Any]:
    """Raises BudgetExceeded if the essentials don't fit. The cache only saves work, and changes no result."""
    chooser = chooser_for(window, wanted.layout, wanted.query is not None, cache)
    return _Projection(window, wanted, chooser).build(consolidation)


class _Projection:
    def __init__(self, window: Window, wanted: Wanted, chooser: Chooser) -> None:
        self.window = window
        self.wanted = wanted
        self.layout = wanted.layout
        self.zone = ZoneInfo(window.timezone)
        self.shares = Shares(window.budget_chars)
        self.chooser, self.older = chooser, chooser.older
        self.new = chooser.render_new(window.turns[len(self.older) :])
        self.stable = Stable()
        self.context = empty_context()
        self.paused = list(map(self._rezoned, still_waiting(window.paused, window.done)))
        still_paused = window.paused_count - len(window.paused) + len(self.paused)
        self.open_counts = Counter(window.open_counts) + Counter(needs_approval=still_paused)
        self.open: dict[int, ActionEntry] = {}
        """The open actions that are shown, keyed by their index in the window."""
        self.unshown: Counter[str] = Counter()
        self.section_chars = {"objective": 0, "evidence": 0}

    def build(self, consolidation: Consolidation) -> Context[Any]:
        window, context = self.window, self.context
        head_chars, room = self._place_essentials(consolidation)
        room -= self._place_open_actions(room)
        if objective := self.wanted.objective:
            added = self._add("objective", sendable(clip(objective, self.shares.objective)), room)
            head_chars, room = head_chars + added, room - added
        if window.is_group and self.wanted.speaker:
            room -= self._add("speaker", self.wanted.speaker, room)
        room -= self._place_stable(window.budget_chars - head_chars, room)
        turns = [*self.stable.turns, *self.new]
        if not self._is_fresh(turns):
            room -= self._add("time", self._time(turns), room)
        room, omitted_actions = self._place_done_actions(turns, room)
        omitted_evidence = self._place_evidence(turns, room) if self.wanted.query else 0
        omitted = self._omit(window.turn_count - len(turns), omitted_actions, omitted_evidence)
        self.section_chars["turns"] = sum(turn.chars for turn in turns)

        payload = self.layout.assemble(context, elements_of(turns))
        cut = [turn_id(turn.shown.revision) for turn in turns if turn.shown.partial]
        cut += [_id_of(entry) for entry in context["evidence"] if "partial" in entry]
        made = Context(
            payload,
            {
                "revision": window.revision,
                "budget_chars": window.budget_chars,
                "payload_chars": self.layout.payload_chars(context, self.section_chars["turns"]),
                "section_chars": self.section_chars,
                "turns": [turn_id(turn.shown.revision) for turn in turns],
                "evidence": list(map(_id_of, context["evidence"])),
                "unconsolidated": len(self.new),
                "partial": cut + ["summary"] * self.stable.summary_is_cut,
                "omitted": omitted,
                "consolidation": consolidation,
            },
        )
        if window.is_paused:
            made.diagnostics["paused"] = True
        return made

    def _omit(self, turns: int, actions: int, evidence: int) -> Omitted:
        self.context["diagnostics"] = {"omitted": {"turns": turns, "actions": actions, "evidence": evidence}}
        return self.context["diagnostics"]["omitted"]

    def _frame_chars(self) -> int:
        return self.layout.payload_chars(self.context, 0)

    def _place_essentials(self, consolidation: Consolidation) -> tuple[int, int]:
        """Return the size of the payload with only the facts, and the room left after all essentials."""
        window, context = self.window, self.context
        unshown_facts = self._place_facts()
        head_chars = self._frame_chars()
        # Only the number of open actions is essential. Their entries are placed later, if they fit.
        self._count_unshown(Counter(facts=unshown_facts) + self.open_counts)
        context["state"] = {"revision": window.revision, "unconsolidated": len(self.new)}
        # Reserve room for the digits of the largest counts that can occur.
        self._omit(window.turn_count, len(window.done) + self.open_counts.total(), window.matching)
        entries: Any = context
        for section in ("facts", "corrections", "pending"):
            self.section_chars[section] = self.layout.entry_chars(section, *entries[section])
        self.section_chars["turns"] = sum(turn.chars for turn in self.new)
        needed = self._frame_chars() + self.section_chars["turns"]
        if needed > window.budget_chars or window.backlog:
            raise _over_budget(needed, window.budget_chars, self.section_chars, consolidation)
        return head_chars, window.budget_chars - needed

    def _place_facts(self) -> int:
        """Return how many facts were left out.

        A write never takes the facts past their share, but a link, an import or the users of a group can. If the
        facts would then leave almost no room for turns, the older ones are left out.
        """
        facts, room = _newest_per_key(self.window.facts), self.window.fact_chars
        kept = facts
        if sum(map(_fact_chars, facts)) > max(room, self.window.budget_chars * 9 // 10):
            newest = sorted(facts, key=lambda fact: fact.at, reverse=True)
            totals = accumulate(map(_fact_chars, newest))
            fit = {fact for fact, chars in zip(newest, totals, strict=True) if chars <= room}
            kept = [fact for fact in facts if fact in fit]
        for fact in kept:
            self.context["facts" if fact.kind == "fact" else "pending"].append(_fact_entry(fact))
            if fact.previous is not None:
                self.context["corrections"].append({"key": fact.key, "previous": sendable(fact.previous)})
        return len(facts) - len(kept)

    def _count_unshown(self, counts: Counter[str]) -> None:
        self.unshown = counts
        self.context.pop("unshown", None)
        if counts:
            self.context["unshown"] = dict(sorted(counts.items()))

    def _place_open_actions(self, room: int) -> int:
        """Return the characters used."""
        self.section_chars["actions"] = 0
        if not self.open_counts:
            return 0
        before, unsettled = self._frame_chars(), self.window.unsettled
        held = holders(unsettled, (turn.shown for turn in self.new))
        entries = [self._action(action, held.get(action.id)) for action in unsettled] + self.paused
        left = min(room, self.shares.open_actions) - self.layout.opening_chars["actions"]
        self.open = open_actions.fitting(entries, left, partial(self.layout.entry_chars, "actions"))
        self.context["actions"] = list(reversed(self.open.values()))
        self._count_unshown(self.unshown - Counter(entry["status"] for entry in self.open.values()))
        self.section_chars["actions"] = self.layout.entry_chars("actions", *self.open.values())
        return self._frame_chars() - before

    def _add(self, name: Literal["objective", "speaker", "time"], value: Any, room: int) -> int:
        """Set a field if it fits, and return the characters used."""
        changed: Any = {**self.context, name: value}
        added = self.layout.payload_chars(changed, 0) - self._frame_chars() + 1
        if added > room:
            return 0
        self.context.update(changed)
        self.section_chars[name] = added
        return added

    def _place_stable(self, beside_head: int, room: int) -> int:
        """Return the characters used. Room is left for the line that tells the time."""
        window, for_time = self.window, self.layout.time_chars + len(self.window.timezone)
        choose = self.chooser.choose
        stable = choose(beside_head - for_time - self.shares.reserve(self.layout.turn_overhead_chars))
        if stable.chars > room - for_time:
            # Consolidation is overdue, and the new turns have outgrown their reserve.
            stable = choose(room - for_time - (min(self.shares.actions, room // 4) if window.done else 0))
        self.stable, self.context["summary"] = stable, list(stable.summary)
        self.section_chars["summary"] = stable.summary_chars
        if stable.statements:
            self.context["statements"] = list(map(statement_entry, stable.statements))
            self.section_chars["statements"] = stable.statements_chars
        return stable.chars

    def _is_fresh(self, turns: list[Rendered]) -> bool:
        """Whether the whole conversation is shown and took place today without a pause, so it needs no dates."""
        window, today = self.window, self.wanted.now.astimezone(self.zone).date()
        if window.has_others or window.summary.text or len(turns) < window.turn_count:
            return False
        return all(turn.shown.at.date() == today and not turn.shown.is_after_a_pause for turn in turns)

    def _time(self, turns: list[Rendered]) -> Time:
        time: Time = {
            "today": in_zone(self.wanted.now, self.zone).date().isoformat(),
            "timezone": self.zone.key,
        }
        if turns:
            time["since"] = turns[0].shown.at.isoformat(timespec="seconds")
        return time

    def _action(self, action: Action, revision: int | None = None) -> ActionEntry:
        return self._rezoned(action_entry(action, revision))

    def _rezoned(self, entry: ActionEntry) -> ActionEntry:
        return {**entry, "at": clock.rezoned(entry["at"], self.zone)}

    def _place_done_actions(self, turns: list[Rendered], room: int) -> tuple[int, int]:
        """Return the room that is left, and how many actions did not fit."""
        window, context = self.window, self.context
        if not (window.done or self.open_counts):
            return room, 0
        revisions = {turn.shown.revision: len(turn.shown.call_ids) for turn in turns}
        uncut = [
            shown
            for shown in (*self.older, *(turn.shown for turn in self.new))
            if revisions.get(shown.revision) == len(shown.call_ids)
        ]
        held = holders([*window.unsettled, *window.done], uncut)
        for index, action in enumerate(window.unsettled):
            if index in self.open and action.id in held:
                self.open[index] = min(
                    (self.open[index], self._action(action, held[action.id])),
                    key=lambda entry: self.layout.entry_chars("actions", entry),
                )
        unheld = [action for action in window.done if action.id not in held]
        entries, used = self._fitting_actions(unheld, min(room, self.shares.actions))
        context["actions"] = [*reversed(entries), *reversed(self.open.values())]
        self.section_chars["actions"] += used
        return room - used, len(unheld) - len(entries) + self.open_counts.total() - len(self.open)

    def _fitting_actions(self, actions: list[Action], room: int) -> tuple[list[ActionEntry], int]:
        """Return the entries of the actions that fit, and the characters used."""
        entries, used = [], self.layout.opening_chars["actions"]
        for action in actions:
            if used + least_chars(action) > room:
                continue
            for entry in with_shorter_reasons(self._action(action)):
                if used + (chars := self.layout.entry_chars("actions", entry)) <= room:
                    entries.append(entry)
                    used += chars
                    break
        return entries, used if entries else 0

    def _place_evidence(self, turns: list[Rendered], room: int) -> int:
        """Return how many matching turns did not fit."""
        window = self.window
        whole = {turn.shown.revision for turn in turns if not turn.shown.partial}
        unshown = [
            each for each in window.recalled if each.origin.conversation or each.origin.revision not in whole
        ]
        recalled = self._quote("evidence", unshown, room)
        room -= self.section_chars["evidence"]
        taken = {turn.shown.revision for turn in turns}
        taken |= {one.revision for one in recalled if not one.conversation}
        if len(turns) < len(window.turns):
            self._quote("earlier", self._earlier(taken), room)
        matching = {each.origin for each in window.recalled if each.matches}
        placed = sum(one in recalled or (not one.conversation and one.revision in whole) for one in matching)
        return max(0, window.matching - placed)

    def _quote(
        self, section: Literal["evidence", "earlier"], passages: Iterable[Recalled], room: int
    ) -> set[Origin]:
        opening = self.layout.opening_chars[section]
        if room - opening < evidence.LEAST_ROOM:
            return set()
        costs = evidence.Costs(self.layout, section)
        entries, chars = evidence.pack(passages, room - opening, costs, self._said)
        if entries:
            self.context[section], self.section_chars[section] = list(entries.values()), opening + chars
        return set(entries)

    @cached_property
    def _said(self) -> set[evidence.Words]:
        """The passages that the context holds, so that none is recalled a second time."""
        return self.stable.said.union(*(turn.said for turn in self.new))

    def _earlier(self, taken: set[int]) -> Iterator[Recalled]:
        """Yield the passages of older turns, newest turn first. A turn larger than the budget is left to recall."""
        for stored, shown in reversed(list(zip(self.window.turns, self.older, strict=False))):
            if shown.revision not in taken and stored.chars < self.window.budget_chars:
                passages = passages_of(shown.turn)
                origin = Origin(None, shown.revision, shown.at, shown.speaker, len(passages))
                yield from (Recalled(origin, number, one, False) for number, one in enumerate(passages))


def _id_of(entry: EvidenceEntry) -> str:
    return f"{entry['conversation']}/{entry['turn']}" if "conversation" in entry else entry["turn"]


def _newest_per_key(facts: list[Fact]) -> list[Fact]:
    """A user's fact and a conversation's may share a key."""
    newest = {(fact.kind, fact.key): fact for fact in sorted(facts, key=lambda fact: fact.at)}
    return [newest[key] for key in sorted(newest)]


def _fact_chars(fact: Fact) -> int:
    return sum(pack_fact(fact.key, value)["chars"] for value in (fact.value, fact.previous))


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
    listed = ", ".join(f"{name} {chars:,}" for name, chars in sizes.items()) or "the format's own frame"
    failure = f" Consolidation failed: {consolidation['error']}" if "error" in consolidation else ""
    return BudgetExceeded(
        f"The essential context needs {needed:,} characters ({listed}), and the budget is {budget:,}. "
        f"To mend it, {', or '.join(remedies)}.{failure}",
        needed_chars=needed,
        budget_chars=budget,
        section_chars=sizes,
    )
