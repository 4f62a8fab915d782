"""Passages of old turns as evidence: each turn once, with its passages in their own order."""

from collections.abc import Callable, Iterable, Mapping

from tembory_nodes.contract.context import EvidenceEntry, SearchResult
from tembory_nodes.contract.turns import Turn, turn_id
from tembory_nodes.contract.values import one_line
from tembory_nodes.messages.quoting import IN_A_TRANSCRIPT, quoted
from tembory_nodes.store.search.passages import ASSISTANT, USER, Passage, passages_of
from tembory_nodes.store.types import Origin, Recalled

# A shorter passage, such as "Done.", is shown again with each turn whose meaning it completes.
_REPEATED_CHARS = 60
_LEAST_ROOM = 40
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
    if lead not in (USER, ASSISTANT):
        return lead + one_line(text)
    return (f"user {speaker}: " if lead == USER and speaker else lead) + quoted(
        text, IN_A_TRANSCRIPT, is_led=True
    )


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


def pack(
    recalled: Iterable[Recalled],
    room: int,
    cost: Callable[..., int],
    said: set[tuple[str | None, str]],
) -> tuple[dict[Origin, EvidenceEntry], int]:
    """The best passages that fit, oldest turn first, and what they cost.

    `said` holds the speaker and text of each passage that the context has already, and gains the new ones.
    """
    picks: list[tuple[Recalled, int]] = []
    numbers: dict[Origin, set[int]] = {}
    used = misses = 0
    for each in recalled:
        if room - used < _LEAST_ROOM or misses > _MOST_MISSES:
            break
        words = words_of(each.passage, each.origin.speaker)
        if words in said and (each.origin not in numbers or len(each.passage.text) > _REPEATED_CHARS):
            continue
        if used + (chars := _added_chars(each, numbers.get(each.origin, set()), cost)) > room:
            misses += 1
            continue
        picks.append((each, chars))
        numbers.setdefault(each.origin, set()).add(each.number)
        used += chars
        said.add(words)
    while True:
        turns = _by_turn(each for each, _ in picks)
        order = sorted(
            turns, key=lambda origin: (origin.conversation is None, origin.conversation, origin.revision)
        )
        entries = {origin: _entry(origin, turns[origin]) for origin in order}
        if (excess := (used := cost(*entries.values())) - room) <= 0 or not picks:
            return entries, used
        while (
            excess > 0 and picks
        ):  # One line break makes a whole record quoted, which the estimate can't see.
            excess -= picks.pop()[1]


def _added_chars(new: Recalled, beside: set[int], cost: Callable[..., int]) -> int:
    """About what a passage adds to its turn's entry, without building that anew."""
    origin, number, passage, _ = new
    alone = _entry(origin, {number: passage._replace(is_first=True, is_last=True)})
    chars = cost(alone)
    if beside:
        chars += 2 - cost({**alone, "text": ""})
    for is_end, neighbour in ((passage.is_first, number - 1), (passage.is_last, number + 1)):
        if not is_end:  # It is joined to that neighbour, or else gets an ellipsis.
            chars += -len(passage.lead) - 2 if neighbour in beside else 2
    return chars


def words_of(passage: Passage, speaker: str | None) -> tuple[str | None, str]:
    """The same words are news if another person says them, or a tool does to another question."""
    return (speaker if passage.lead == USER else passage.lead), passage.text.strip()
