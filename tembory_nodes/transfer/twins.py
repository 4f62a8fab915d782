"""Matches a turn from n8n's chat table with its twin: the same turn from a recorded execution.

The two share no id, so they are matched by their text.
"""

from collections import defaultdict

from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text, json_or
from tembory_nodes.n8n.shapes import object_at
from tembory_nodes.plugins.node import digest
from tembory_nodes.store import Store


def _is_replayed(turn: Turn) -> bool:
    return "execution" in object_at(turn.metadata, "n8n")


def _text_digest(turn: Turn) -> str:
    """A digest of the turn's text. With an output parser, the table wraps the answer in `output`, which is
    removed.
    """
    answer = json_or(turn.output, turn.output)
    answer = answer["output"] if object_at(answer).keys() == {"output"} else answer
    return digest(turn.input.strip(), as_text(answer).strip())


class Twins:
    """A conversation's completed turns that came from a replay, or that did not. Each can be matched only
    once.
    """

    def __init__(self, store: Store, conversation: str, *, replayed: bool) -> None:
        self._revisions: defaultdict[str, list[int]] = defaultdict(list)
        after = 0
        while page := store.turns(conversation, after, with_set_aside=True):
            for stored in page:
                if stored.turn.status == "completed" and _is_replayed(stored.turn) == replayed:
                    self._revisions[_text_digest(stored.turn)].append(stored.revision)
            after = page[-1].revision

    def take(self, turn: Turn) -> int | None:
        """The revision of the next twin of this turn, which must be redacted like those in the store."""
        found = self._revisions.get(_text_digest(turn))
        return found.pop(0) if found else None
