"""The notes of a summary that needs no model. Every word of them comes from a turn."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tembory_nodes.contract.turns import Turn, turn_id
from tembory_nodes.contract.values import in_zone, sendable
from tembory_nodes.memory.identifiers import ids_in_text, ids_in_value
from tembory_nodes.messages.quoting import as_name
from tembory_nodes.store.search.passages import answerer_of, speaker_of
from tembory_nodes.store.search.statements import lasting_statements
from tembory_nodes.store.types import Note, StoredTurn

_SENTENCE_CHARS = 160
_IDS_PER_NOTE = 200
_FEWEST_IDS = 6
# A context shows only the notes of turns that it lacks, so more are kept than any one context has room for.
_SHARES_KEPT = 2
_GREETING = re.compile(
    r"\W*(hi|hello|hey|thanks|thank you|ok|bye|oi|ol[aá]|bom dia|obrigad[oa]|hallo|guten tag|danke)?\W*", re.I
)
_SHOUTING = re.compile(r"\b[A-Z]{2,}(?: [A-Z]{2,}\b){2,}")
_NUMBERED = re.compile(r"(?<!\S)[^\s\d]*+\d\S*")
_NO_BARS = str.maketrans("|\uff5c", "//")  # A bar begins the next speaker's part of a line.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def notes_after(turns: list[StoredTurn], earlier: list[Note], summary_chars: int) -> list[Note]:
    """The summary's notes once these turns have been added to it."""
    new = [note for stored in turns for note in _notes_of(stored)]
    for_sentences = summary_chars // 2
    room = summary_chars * _SHARES_KEPT + for_sentences
    return shrink(_without_repeats([*earlier, *new]), room, for_sentences)


def _notes_of(stored: StoredTurn) -> Iterator[Note]:
    turn = stored.turn
    ids = _ids_by_source(turn)
    if not ids and not turn.tools and len(turn.input) < 40 and _GREETING.fullmatch(turn.input):
        return
    note = partial(Note, stored.revision, at=(turn.at - _EPOCH) // timedelta(seconds=1) if turn.at else None)
    if said := _without_statements(turn.input):
        yield note("text", "user", _opening(said), speaker=speaker_of(turn))
    yield from (note("ids", label, " ".join(found[:_IDS_PER_NOTE])) for label, found in ids.items())
    for call in turn.tools:
        if call.error and call.error.strip():
            yield note("text", f"{_label(call.name)} failed", _opening(call.error))
    if turn.output.strip():
        yield note("text", answerer_of(turn), _opening(turn.output))


def _without_statements(message: str) -> str:
    """Lasting statements have their own section, which keeps them out of the system message."""
    for statement in lasting_statements(message):
        message = message.replace(statement, "…", 1)
    return message if message.replace("…", "").strip() else ""


def _ids_by_source(turn: Turn) -> dict[str, list[str]]:
    """List each identifier once, under its first source. A call's arguments come before its result."""
    sources = [("user", ids_in_text(_SHOUTING.sub(" ", turn.input)))]
    sources += [(item.name, ids_in_text(item.text or "")) for item in turn.attachments]
    sources += [(call.name, ids_in_value(call.arguments)) for call in turn.tools]
    sources += [(call.name, ids_in_value(call.result)) for call in turn.tools]
    sources.append((answerer_of(turn), ids_in_text(turn.output)))
    first_source: dict[str, str] = {}
    for source, found in sources:
        for one in found:
            first_source.setdefault(one, source)
    ids: dict[str, list[str]] = {}
    for one, source in first_source.items():
        ids.setdefault(_label(source), []).append(one)
    return ids


def _label(name: str) -> str:
    return as_name(" ".join(sendable(name[:64]).split()))


def _opening(text: str) -> str:
    """As many whole sentences as fit, or else the start of the first."""
    line = " ".join(sendable(text[: 4 * _SENTENCE_CHARS]).split())
    if len(line) <= _SENTENCE_CHARS:
        return line
    start = line[:_SENTENCE_CHARS]
    if (end := max(map(start.rfind, (". ", "! ", "? ", "。")))) >= _SENTENCE_CHARS // 3:
        return f"{start[: end + 1]} …"
    return f"{start.rpartition(' ')[0] or start}…"


def _without_repeats(notes: list[Note]) -> list[Note]:
    """Keep each identifier and sentence only at its latest mention, so that one still in use never ages out.

    Sentences that differ only in their numbers count as the same. The user's first words are always kept.
    """
    first = next((note for note in notes if note.kind == "text" and note.label == "user"), None)
    seen: set[str] = set()
    kept = []
    for note in reversed(notes):
        if note.kind == "ids":
            words = note.text.split()
        else:
            words = [f"{note.label} {note.speaker} {_NUMBERED.sub('0', note.text)}"]
        if new := [word for word in words if word not in seen or note is first]:
            seen.update(new)
            kept.append(note if len(new) == len(words) else note._replace(text=" ".join(new)))
    return kept[::-1]


def without_shown(notes: list[Note], revision: int, shown: str) -> list[Note]:
    """Remove from a cut turn's notes what the context shows of that turn anyway."""
    kept = []
    for note in notes:
        if note.revision == revision and note.kind == "ids":
            note = note._replace(text=" ".join(one for one in note.text.split() if one not in shown))
        if note.text and not (note.revision == revision and note.kind == "text" and note.text[:20] in shown):
            kept.append(note)
    return kept


def note_chars(note: Note) -> int:
    return len(note.label) + len(note.text) + 16


def shrink(notes: list[Note], room: int, for_sentences: int) -> list[Note]:
    """Identifiers may take all of the room but `for_sentences`, and the sentences take what they leave."""
    if sum(map(note_chars, notes := _without_lone_replies(notes))) <= room:
        return notes
    sentences = _best_first([note for note in notes if note.kind == "text"])
    for_ids = room - sum(map(note_chars, _fitting(sentences, for_sentences)))
    ids = _shrink_ids([note for note in notes if note.kind == "ids"], for_ids)
    kept = {note[:3]: note for note in ids}
    chosen = set(_fitting(sentences, room - sum(map(note_chars, ids))))
    return _without_lone_replies(
        [kept.get(note[:3], note) for note in notes if note in chosen or note[:3] in kept]
    )


def _without_lone_replies(notes: list[Note]) -> list[Note]:
    """Without the message that it answers, "Will do" says nothing."""
    known = {note.revision for note in notes if note.label != "assistant" or note.kind == "ids"}
    return [note for note in notes if note.revision in known]


def _best_first(sentences: list[Note]) -> list[Note]:
    """Order them: the user's first words, which state the goal, then their statements, their questions, and replies."""
    said = [note for note in sentences if note.label == "user"]
    later = sorted(said[:0:-1], key=lambda note: note.text.endswith("?") and ". " not in note.text)
    return [*said[:1], *later, *(note for note in reversed(sentences) if note.label != "user")]


def _fitting(notes: list[Note], room: int) -> Iterator[Note]:
    for note in notes:
        if (chars := note_chars(note)) <= room:
            room -= chars
            yield note
        elif note.label != "user":  # A reply says little without the ones that followed it.
            return


def _shrink_ids(notes: list[Note], room: int) -> list[Note]:
    """Shorten the long lists first, and then drop the old ones."""
    kept, left = _newest_ids(notes, room)
    if left < 0:
        return kept
    excess = sum(map(note_chars, notes)) - room
    return _shorten_lists(notes, excess) if excess > 0 else notes


def _newest_ids(notes: list[Note], room: int) -> tuple[list[Note], int]:
    """The newest lists that fit at their shortest, and the room left, which is negative if some did not fit."""
    kept = []
    for note in reversed(notes):
        if note.text.count(" ") >= _FEWEST_IDS:
            note = note._replace(text=" ".join(note.text.split()[:_FEWEST_IDS]))
        if (room := room - note_chars(note)) < 0:
            break
        kept.append(note)
    return kept[::-1], room


def _shorten_lists(notes: list[Note], excess: int) -> list[Note]:
    lists = [note.text.split() for note in notes]
    for length in range(max(map(len, lists)), _FEWEST_IDS, -1):
        for ids in lists:
            if excess > 0 and len(ids) == length:
                excess -= len(ids.pop()) + 1
    return [note._replace(text=" ".join(ids)) for note, ids in zip(notes, lists, strict=True)]


class _Line(NamedTuple):
    revision: int
    day: date | None
    sentences: list[str]
    sources: str
    ids: str


def lines(notes: list[Note], zone: ZoneInfo, is_group: bool) -> list[str]:
    """Make a line for each turn, dated where the day changes. Adjacent turns with only identifiers share a line."""
    of_turns = [
        _line(list(noted), zone, is_group) for _, noted in groupby(notes, key=lambda note: note.revision)
    ]
    shown, last_day = [], None
    for _, together in groupby(of_turns, key=lambda line: line.revision if line.sentences else line.sources):
        run = list(together)
        first, last = run[0], run[-1]
        turns = " to ".join(dict.fromkeys([turn_id(first.revision), turn_id(last.revision)]))
        days = " to ".join(dict.fromkeys(str(line.day) for line in (first, last) if line.day))
        ids = [f"ids from {first.sources}: {'; '.join([line.ids for line in run])}"] if first.ids else []
        dated = f" ({days})" if days and days != last_day else ""
        shown.append(f"{turns}{dated} {' | '.join([*first.sentences, *ids])}")
        last_day = str(last.day)
    return shown


def _line(notes: list[Note], zone: ZoneInfo, is_group: bool) -> _Line:
    """An identifier that a kept sentence holds is not listed again."""
    sentences = [
        (f"{label} {speaker}: " if is_group and speaker else f"{label}: ") + text.translate(_NO_BARS)
        for _, kind, label, text, _, speaker in notes
        if kind == "text"
    ]
    ids = {note.label: note.text for note in notes if note.kind == "ids"}
    said = " ".join(sentences)
    if said and any(one in said for text in ids.values() for one in text.split()):
        quoted = set(ids_in_text(said))
        ids = {
            label: " ".join([one for one in text.split() if one not in quoted]) for label, text in ids.items()
        }
    sources = ", ".join([label for label, text in ids.items() if text])
    day = None if (at := notes[0].at) is None else in_zone(_EPOCH + timedelta(seconds=at), zone).date()
    return _Line(notes[0].revision, day, sentences, sources, ", ".join(filter(None, ids.values())))
