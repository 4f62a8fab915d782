"""All that the index keeps of one turn. It is a stored format: a change here needs the index rebuilt."""

from collections import Counter
from operator import add
from typing import Any

from tembory_nodes.channels.groups import is_group_id
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.search.passages import (
    USER,
    WHOLE_CHARS,
    Passage,
    parts_of,
    searched_texts,
    speaker_of,
    storable,
)
from tembory_nodes.store.search.ranking import PASSAGES_PER_ROW
from tembory_nodes.store.search.statements import lasting_statements
from tembory_nodes.store.search.typos import long_words
from tembory_nodes.store.terms import analyzer

# The passages of a longer turn are stored, so that a read never has to load all of it.
_READ_WHOLE_CHARS = 2000
_USUAL_TERMS = 25


def index_of(turn: Turn, conversation: str, language: str) -> dict[str, Any]:
    """The turn's index, as `index_turn` in sql/ takes it."""
    passages: list[Passage] = []
    priors: list[int] = []
    searched: list[str] = []
    for part in parts_of(turn):
        passages += (own := part.passages())
        priors += [_prior(len(part.text))] * len(own)
        searched += searched_texts(part, own)
    sizes = [len(passage.text) for passage in passages]
    is_long = sum(sizes) > _READ_WHOLE_CHARS or len(sizes) > PASSAGES_PER_ROW
    rows = []
    for first in range(0, len(passages) or 1, PASSAGES_PER_ROW):
        row = slice(first, first + PASSAGES_PER_ROW)
        rows.append(
            {
                "first": first,
                "sizes": sizes[row],
                "priors": priors[row],
                "terms": _tsvector(searched[row], priors[row], language),
                "long_words": " ".join(long_words(" ".join(searched[row]))),
                "texts": passages[row] if is_long else None,
            }
        )
    return {
        "language": language,
        "total": len(passages),
        "said": sum(passage.lead == USER for passage in passages),
        "speaker": speaker_of(turn),
        "is_group": bool(turn.metadata.get("speaker")) or is_group_id(conversation),
        "rows": rows,
        "statements": list(map(storable, lasting_statements(turn.input))),
    }


def _prior(message_chars: int) -> int:
    """A passage's weight in hundredths. A passage of a long message counts for less than a short message does."""
    return max(25, round(100 * max(1.0, message_chars / WHOLE_CHARS) ** -0.4))


def _tsvector(texts: list[str], priors: list[int], language: str) -> str:
    """Each position encodes a passage and a weight. PostgreSQL merges the positions of a repeated term."""
    listed: list[str] = []
    for number, (text, prior) in enumerate(zip(texts, priors, strict=True)):
        counts = Counter(analyzer(language).terms(text))
        # BM25's frequency factor, with k1 = 1.2 and b = 0.4. It stays under 2.2, so the weight fits a byte.
        damping = 0.72 + 0.48 * counts.total() / _USUAL_TERMS
        position = {
            count: f"':{256 * number + max(1, round(prior * 2.2 * count / (count + damping)))}"
            for count in set(counts.values())
        }
        listed += map(add, counts, map(position.__getitem__, counts.values()))
    # No term holds a quote, a backslash or a space, so nothing needs escaping.
    return "'" + " '".join(listed) if listed else ""
