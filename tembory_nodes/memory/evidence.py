"""Old turns as evidence: whole if they are small, and otherwise the passages that match."""

import re
from collections import Counter
from collections.abc import Iterator

from tembory_nodes.contract.context import EvidenceEntry
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn, turn_id
from tembory_nodes.contract.values import sendable
from tembory_nodes.memory.formats import one_line
from tembory_nodes.messages.turns import outcome_text
from tembory_nodes.store.terms import analyzer, query_terms
from tembory_nodes.store.types import StoredTurn, Window

_MATCH_CHARS = 1200
# About 160 characters, ending where a word or a JSON value does.
_PASSAGE = re.compile(r".{1,160}(?:[\s,]|\Z)|.{1,160}", re.DOTALL)


def _parts(turn: Turn) -> Iterator[tuple[str, str]]:
    """Tools are reported as what they returned, in no syntax that a model could take for a way to call one."""
    yield "user", turn.input
    for attachment in turn.attachments:
        yield f"document {one_line(attachment.name)}", one_line(attachment.text or "")
    for call in turn.tools:
        yield (
            f"record of {one_line(call.name)}",
            f"given {one_line(call.arguments)}, got {outcome_text(call, one_line)}",
        )
    yield "assistant", turn.output


def whole_text(turn: Turn) -> str:
    return "\n".join(f"{label}: {text}" for label, text in _parts(turn) if text)


def evidence_entry(stored: StoredTurn, text: str, *, partial: bool = False) -> EvidenceEntry:
    at = stored.turn.at.date().isoformat() if stored.turn.at else ""
    entry: EvidenceEntry = {"turn": turn_id(stored.revision), "at": at, "text": sendable(text)}
    if partial:
        entry["partial"] = True
    return entry


def excerpt(stored: StoredTurn, query: str, language: str, limit: int) -> EvidenceEntry:
    """The passages with the rarest words of the query, then their neighbours, in their own order."""
    passages = [(label, passage) for label, text in _parts(stored.turn) for passage in _PASSAGE.findall(text)]
    wanted = set(query_terms(query, language))
    matches = [wanted.intersection(analyzer(language).terms(passage)) for _, passage in passages]
    frequency = Counter(term for terms in matches for term in terms)
    own = [0.0, *(sum(1 / frequency[term] for term in terms) for terms in matches), 0.0]
    best_first = sorted(range(len(passages)), key=lambda i: -(own[i + 1] + 0.3 * (own[i] + own[i + 2])))

    chosen: list[int] = []
    room = limit - len(" [partial]")
    for index in best_first:
        room -= len(passages[index][0]) + len(passages[index][1]) + 5
        if room < 0 and chosen:
            break
        chosen.append(index)
    text, previous = "", -1
    for index in sorted(chosen):
        label, passage = passages[index]
        if previous < 0 or passages[previous][0] != label:
            text += f"\n{label}: "
        text += passage if index == previous + 1 else f"… {passage}"
        previous = index
    return evidence_entry(stored, f"{text.strip()} [partial]", partial=True)


def search_budget(limit: int) -> int:
    """A budget whose window holds that many matches, with their neighbours."""
    if not 1 <= limit <= 100:
        raise InvalidInput("A search returns 1 to 100 turns.")
    return 20_000 * limit


def best_matches(window: Window, query: str, limit: int) -> list[EvidenceEntry]:
    loaded = {stored.revision: stored for stored in (*window.turns, *window.recalled)}
    matches = [loaded[revision] for revision in window.matching if revision in loaded][:limit]
    return [
        evidence_entry(stored, whole_text(stored.turn))
        if stored.chars <= _MATCH_CHARS
        else excerpt(stored, query, window.language, _MATCH_CHARS)
        for stored in matches
    ]
