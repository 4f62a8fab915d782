"""Recognizes one exchange in n8n's chat table and in a recorded execution, which share no id."""

from collections import defaultdict

from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text, json_or
from tembory_nodes.n8n.shapes import object_at
from tembory_nodes.plugins.node import digest
from tembory_nodes.store import Store


def is_replayed(turn: Turn) -> bool:
    return "execution" in object_at(turn.metadata, "n8n")


def words_of(turn: Turn) -> str:
    """Under an output parser, the table keeps the answer inside `output`, and the execution bare."""
    answer = json_or(turn.output, turn.output)
    answer = answer["output"] if object_at(answer).keys() == {"output"} else answer
    return digest(turn.input.strip(), as_text(answer).strip())


class Twins:
    """A conversation's answered turns that came by the other way. Each is the twin of at most one."""

    def __init__(self, store: Store, conversation: str, *, replayed: bool) -> None:
        self._revisions: defaultdict[str, list[int]] = defaultdict(list)
        after = 0
        while page := store.turns(conversation, after, with_set_aside=True):
            for stored in page:
                if stored.turn.status == "completed" and is_replayed(stored.turn) == replayed:
                    self._revisions[words_of(stored.turn)].append(stored.revision)
            after = page[-1].revision

    def take(self, turn: Turn) -> int | None:
        """The revision of the next twin of this turn, which must be redacted like those in the store."""
        found = self._revisions.get(words_of(turn))
        return found.pop(0) if found else None
