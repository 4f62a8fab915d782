"""Turns recalled passages into entries of a context: one for each turn, with its passages in their order."""

from collections.abc import Container, Iterable, Mapping
from functools import partial

from tembory_nodes.contract.context import EvidenceEntry, SearchResult
from tembory_nodes.contract.turns import Turn, turn_id
from tembory_nodes.contract.values import one_line
from tembory_nodes.memory.formats import Layout
from tembory_nodes.memory.shown import ShownTurn
from tembory_nodes.messages.quoting import IN_A_TRANSCRIPT, quoted
from tembory_nodes.store.search.passages import ASSISTANT, USER, Passage, passages_of
from tembory_nodes.store.types import Origin, Recalled

Words = tuple[str | None, str]
"""Who said something, and what."""

# A passage up to this length, such as "Done.", may be shown again, since it completes its turn's meaning.
_REPEATED_CHARS = 60
LEAST_ROOM = 40
"""No passage is worth trying in less room than this."""
_MOST_MISSES = 12


def whole_text(turn: Turn) -> str:
    return _text(dict(enumerate(passages_of(turn))), None)


def _text(passages: Mapping[int, Passage], speaker: str | None) -> str:
    """A line for each message or record, with an ellipsis wherever passages of it are left out."""
    lines: list[list[str]] = []
    for number, (lead, text, is_first, is_last) in sorted(passages.items()):
        if is_first or not lines or lines[-1][0] != lead:
            lines.append([lead, "" if is_first else "… "])
        elif number - 1 not in passages:
            lines[-1][1] += " "
        lines[-1][1] += text if is_last or number + 1 in passages else f"{text.rstrip()} …"
    return "\n".join([_line(lead, text, speaker) for lead, text in lines])


def _line(lead: str, text: str, speaker: str | None) -> str:
    # Printable text has no line break, and so needs no quoting.
    if not text.isprintable():
        text = quoted(text, IN_A_TRANSCRIPT, is_led=True) if lead in (USER, ASSISTANT) else one_line(text)
    return (f"user {speaker}: " if speaker and lead == USER else lead) + text


def _entry(origin: Origin, passages: Mapping[int, Passage]) -> EvidenceEntry:
    entry: EvidenceEntry = {
        "turn": turn_id(origin.revision),
        "at": origin.at.date().isoformat(),
        "text": _text(passages, origin.speaker),
    }
    if origin.conversation is not None:
        entry["conversation"] = origin.conversation
    if len(passages) < origin.passages:
        entry["partial"] = True
    return entry


def _by_turn(recalled: Iterable[Recalled]) -> dict[Origin, dict[int, Passage]]:
    turns: dict[Origin, dict[int, Passage]] = {}
    for each in recalled:
        turns.setdefault(each.origin, {})[each.number] = each.passage
    return turns


def best_matches(recalled: Iterable[Recalled]) -> list[EvidenceEntry]:
    return [_entry(origin, passages) for origin, passages in _by_turn(recalled).items()]


def search_results(recalled: Iterable[Recalled]) -> list[SearchResult]:
    return [
        {
            "conversation": origin.conversation or "",
            "turn": turn_id(origin.revision),
            "at": origin.at.isoformat(timespec="seconds"),
            "text": _text(passages, origin.speaker),
        }
        for origin, passages in _by_turn(recalled).items()
    ]


class Costs:
    """What evidence costs in one section of a layout."""

    def __init__(self, layout: Layout, section: str) -> None:
        self.of_entries = partial(layout.entry_chars, section)
        self._of_text = layout.text_chars
        self._of_frames: dict[tuple[object, ...], int] = {}

    def added(self, origin: Origin, number: int, passage: Passage, beside: Container[int]) -> int:
        """Estimate what a passage adds to its turn's entry. `beside` holds the numbers of the entry's passages."""
        lead, text, is_first, is_last = passage
        chars = self._of_text(_line(lead, text, origin.speaker)) + (2 if beside else self._of_frame(origin))
        # A passage is joined to its neighbour in the same message, or gets an ellipsis if that is not shown.
        if not is_first:
            chars += -len(lead) - 2 if number - 1 in beside else 2
        if not is_last:
            chars += -len(lead) - 2 if number + 1 in beside else 2
        return chars

    def _of_frame(self, origin: Origin) -> int:
        """The cost of an entry with no text. It is cached, since it is the same for most turns."""
        shape = (origin.conversation, len(str(origin.revision)), origin.passages > 1)
        if shape not in self._of_frames:
            self._of_frames[shape] = self.of_entries(_entry(origin, {0: Passage("", "", True, True)}))
        return self._of_frames[shape]


def pack(
    recalled: Iterable[Recalled], room: int, costs: Costs, said: set[Words]
) -> tuple[dict[Origin, EvidenceEntry], int]:
    """The best passages that fit, oldest turn first, and what they cost.

    `said` holds the speaker and text of each passage that the context has already, and gains the new ones.
    """
    picks: list[tuple[Origin, int, int]] = []
    turns: dict[Origin, dict[int, Passage]] = {}
    used = misses = 0
    for origin, number, passage, _ in recalled:
        words, beside = words_of(passage, origin.speaker), turns.get(origin) or {}
        if words in said and (not beside or len(passage.text) > _REPEATED_CHARS):
            continue
        if used + (chars := costs.added(origin, number, passage, beside)) <= room:
            picks.append((origin, number, chars))
            turns.setdefault(origin, beside)[number] = passage
            used += chars
            said.add(words)
        else:
            misses += 1
        if room - used < LEAST_ROOM or misses > _MOST_MISSES:
            break
    order = sorted(turns, key=lambda one: (one.conversation is None, one.conversation, one.revision))
    while True:
        entries = {origin: _entry(origin, turns[origin]) for origin in order if turns[origin]}
        if (excess := (used := costs.of_entries(*entries.values())) - room) <= 0 or not picks:
            return entries, used
        # The estimate was too low. That happens where one line break makes a whole record quoted.
        while excess > 0 and picks:
            origin, number, chars = picks.pop()
            del turns[origin][number]
            excess -= chars


def said_in(shown: ShownTurn) -> set[Words]:
    return {words_of(passage, shown.speaker) for passage in passages_of(shown.turn)}


def words_of(passage: Passage, speaker: str | None) -> Words:
    """Identify a passage. The same text counts as new if another person or another tool call gave it."""
    return (speaker if passage.lead == USER else passage.lead), passage.text.strip()
