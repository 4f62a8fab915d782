"""The notes of a summary that needs no model. Every word of them comes from a turn."""

import re
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.turns import Turn, turn_id
from tembory_nodes.contract.values import json_or, sendable
from tembory_nodes.store.types import Note, StoredTurn

_SENTENCE_CHARS = 160
_IDS_PER_NOTE = 200
_FEWEST_IDS = 6
# A context shows only the notes of turns that it lacks, so more are kept than any one context has room for.
_SHARES_KEPT = 2
_GREETING = re.compile(
    r"\W*(hi|hello|hey|thanks|thank you|ok|bye|oi|ol[aá]|bom dia|obrigad[oa]|hallo|guten tag|danke)?\W*", re.I
)
_MAX_ID_CHARS = 100
# A token with a digit or an @, or a code of five or more capitals. The look-behind keeps this linear.
_CANDIDATE = re.compile(
    r"(?<![\w.+@:/#-])[#:/.+-]*((?=[\w.+-]{0,64}[\d@])\w+(?:[.+@:/-]\w+)*|[A-Z]{5,12}\b)", re.ASCII
)
_QUANTITY = re.compile(
    r"\d{1,3}|(19|20)\d\d|\d+[.,]\d+|\d+(st|nd|rd|th|s|am|pm|[a-z]{1,2})|\d{1,2}(:\d\d)+[\w+]{0,3}"
    r"|\d{1,4}[-./]\d\d?[-./]\d{1,4}(T.*)?"
)
_ID_FIELD = re.compile(
    r"(^|[_ -])(id|ref|reference|code|number|no|sku|key)s?$|[a-z](Id|ID|Ref|Code|Number)s?$"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")


def notes_after(turns: list[StoredTurn], earlier: list[Note], summary_chars: int) -> list[Note]:
    new = [note for stored in turns for note in _notes_of(stored)]
    return shrink(_without_repeats([*earlier, *new]), summary_chars * _SHARES_KEPT)


def _notes_of(stored: StoredTurn) -> Iterator[Note]:
    revision, turn = stored.revision, stored.turn
    ids = _ids_by_source(turn)
    if not ids and not turn.tools and len(turn.input) < 40 and _GREETING.fullmatch(turn.input):
        return
    sentences = [
        ("user", turn.input),
        *((f"{_label(call.name)} failed", call.error) for call in turn.tools if call.error),
        ("assistant", turn.output),
    ]
    yield from (Note(revision, "text", label, _opening(text)) for label, text in sentences if text.strip())
    yield from (Note(revision, "ids", label, " ".join(found[:_IDS_PER_NOTE])) for label, found in ids.items())


def _ids_by_source(turn: Turn) -> dict[str, list[str]]:
    """Each identifier once. Those that a call was given lead its list: they are already in use."""
    sources = [("user", ids_in_text(turn.input))]
    sources += [(item.name, ids_in_text(item.text or "")) for item in turn.attachments]
    sources += [(call.name, ids_in_value(call.arguments)) for call in turn.tools]
    sources += [(call.name, ids_in_value(call.result)) for call in turn.tools]
    sources.append(("assistant", ids_in_text(turn.output)))
    first_source: dict[str, str] = {}
    for source, found in sources:
        for one in found:
            first_source.setdefault(one, source)
    ids: dict[str, list[str]] = {}
    for one, source in first_source.items():
        ids.setdefault(_label(source), []).append(one)
    return ids


def _label(name: str) -> str:
    return " ".join(sendable(name[:64]).split())


def _opening(text: str) -> str:
    line = " ".join(sendable(text[: 4 * _SENTENCE_CHARS]).split())
    return line if len(line) <= _SENTENCE_CHARS else line[:_SENTENCE_CHARS].rpartition(" ")[0] + "…"


def _without_repeats(notes: list[Note]) -> list[Note]:
    """An identifier stays with its latest mention, so one that is still in use never ages out."""
    seen: set[str] = set()
    kept = []
    for note in reversed(notes):
        words = note.text.split() if note.kind == "ids" else [f"{note.label}: {note.text}"]
        if new := [word for word in words if word not in seen]:
            seen.update(new)
            kept.append(note if len(new) == len(words) else note._replace(text=" ".join(new)))
    return kept[::-1]


def note_chars(note: Note) -> int:
    return len(note.label) + len(note.text) + 16


def shrink(notes: list[Note], room: int) -> list[Note]:
    """Replies go first, then what the user said, then the ends of long lists, then old identifiers."""
    kept, left = _newest_ids(notes, room)
    if left < 0:
        return kept
    ids = [note for note in notes if note.kind == "ids"]
    if (left := room - sum(map(note_chars, ids))) < 0:
        return _shorten_lists(ids, -left)
    texts = [note for note in notes if note.kind == "text"]
    said = [note for note in texts if note.label == "user"]
    chosen = set()
    # A user's first words usually say what the conversation is for.
    for note in [*said[:1], *reversed(said[1:]), *(note for note in reversed(texts) if note.label != "user")]:
        if (left := left - note_chars(note)) < 0:
            break
        chosen.add(note)
    return [note for note in notes if note.kind == "ids" or note in chosen]


def _newest_ids(notes: list[Note], room: int) -> tuple[list[Note], int]:
    """The newest lists that fit when cut to their shortest, and the room left: negative if some didn't fit."""
    kept = []
    for note in reversed(notes):
        if note.kind == "ids":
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


def lines(notes: list[Note]) -> list[str]:
    """The notes as a context shows them. An identifier that a kept sentence holds is not listed again."""
    sentences: dict[int, str] = {}
    for note in notes:
        if note.kind == "text":
            sentences[note.revision] = f"{sentences.get(note.revision, '')} {note.text}"
    shown = []
    for revision, kind, label, text in notes:
        if kind == "ids" and revision in sentences:
            quoted = set(ids_in_text(sentences[revision]))
            text = " ".join(one for one in text.split() if one not in quoted)
        if text:
            shown.append(f"{turn_id(revision)} {label}{' ids' if kind == 'ids' else ''}: {text}")
    return shown


def ids_in_text(text: str) -> Iterator[str]:
    """What a later tool call may need word for word: order numbers, codes, e-mail addresses."""
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    # Most words are plain ones, and the pattern is slow to pass them by.
    unusual = " ".join([word for word in text.split() if not (word.isalpha() and word.islower())])
    for token in _CANDIDATE.findall(unusual):
        if 3 <= len(token) <= _MAX_ID_CHARS and not _QUANTITY.fullmatch(token):
            yield token


def ids_in_value(value: Any) -> Iterator[str]:
    """Outer fields come first, since they name the record itself and inner ones only its details."""
    level: list[tuple[str, Any]] = [("", value)]
    while level:
        deeper: list[tuple[str, Any]] = []
        for field, item in level:
            if isinstance(item, str) and item.startswith(("{", "[")):
                item = json_or(item, item)
            if isinstance(item, dict):
                # A map of records is often keyed by their ids.
                yield from ids_in_text(
                    " ".join(key for key, inner in item.items() if isinstance(inner, dict))
                )
                deeper += item.items()
            elif isinstance(item, list):
                deeper += ((field, inner) for inner in item)
            else:
                yield from _ids_in_field(field, item)
        level = deeper


def _ids_in_field(field: str, value: Any) -> Iterator[str]:
    """In a field that is named like an id, any one word counts. Elsewhere, a short number is an amount."""
    if type(value) not in (str, int):
        return
    text = str(value)
    if (
        len(text) <= _MAX_ID_CHARS
        and text.split() == [text]
        and text.isprintable()
        and _ID_FIELD.search(field)
    ):
        yield text
    elif isinstance(value, str) or len(text) > 4:
        yield from ids_in_text(text)
