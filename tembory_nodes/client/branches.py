"""Compares the history that a client keeps for itself with the log, to notice an edit or a regeneration.

A turn notes which turn its client's history ended in. If a later history ends in that same turn, the client has
dropped what followed. A turn that followed something else proves nothing: this client may never have seen it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tembory_nodes.client.memory import Memory
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import StoredTurn

FOLLOWS = "tembory_follows"
"""The key in a turn's metadata."""
BY_AN_EDIT = "an edit in the client"
COMPARED = 8
"""So many of the client's last exchanges are looked at."""
_USUAL_REACH, _FULL_REACH = 8, 200
# A shorter answer, such as "Done.", says nothing about which turn it ended.
TELLING_CHARS = 20
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # A redactor might take digits for a phone number.


@dataclass(frozen=True)
class Branch:
    """Where a new turn goes on from."""

    metadata: dict[str, str] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    """The revisions of the turns that the client has dropped."""

    def enter(self, turn: OpenTurn) -> None:
        """Call it once the turn holds the conversation, and before it reads."""
        if self.dropped and turn.should_answer:
            turn.rewind(self.dropped[0], BY_AN_EDIT, self.dropped)


class Recent:
    """The end of the log as a message finds it. Look before waiting: a turn that is still running is no edit's."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def count_known(self, texts: Sequence[str]) -> int:
        """A client keeps unanswered messages in front of its next one. So many of them are stored already."""
        if len(texts) < 2:
            return 0
        latest = [stored.turn for stored in self._latest]
        unanswered = [turn for turn in latest if turn.role == "user" or turn.status == "failed"]
        waiting = [message.turn for message in self._memory.store.inbox(self._memory.id)]
        known = [turn.input for turn in (*unanswered, *waiting, *latest[-1:])]
        for count, text in enumerate(texts[:-1]):
            if not any(is_part(self._memory.redacted(Turn(input=text)).input, whole) for whole in known):
                return count
        return len(texts) - 1

    def branch(self, history: Sequence[Turn], may_be_edit: bool) -> Branch:
        """`history` is the client's exchanges before its new message."""
        if not history:
            return Branch()
        said, turns = list(map(self._memory.redacted, history[-COMPARED:])), self._latest
        last, is_direct = _last_shared(said, turns)
        if last is None and len(turns) == _USUAL_REACH and any(FOLLOWS in one.turn.metadata for one in turns):
            turns = self._memory.store.latest_turns(self._memory.id, _FULL_REACH)
            last, is_direct = _last_shared(said, turns)
        if last is None:
            return Branch()
        dropped = [one.revision for one in descendants(last, turns)] if may_be_edit and is_direct else []
        matches = ({one.revision for one in turns if _is_same(exchange, one.turn)} for exchange in said)
        if dropped and any(found and found <= set(dropped) for found in matches):
            dropped = []  # The client has it still, in another order.
        return Branch({FOLLOWS: _mark(last.turn)}, dropped)

    def with_descendants(self, revision: int) -> list[int]:
        turns = self._memory.store.latest_turns(self._memory.id, _FULL_REACH)
        later = (one for root in turns if root.revision == revision for one in descendants(root, turns))
        return [revision, *(one.revision for one in later)]

    @cached_property
    def _latest(self) -> list[StoredTurn]:
        return self._memory.store.latest_turns(self._memory.id, _USUAL_REACH)


def is_part(text: str, whole: str) -> bool:
    """Whether it is that input, or one of the messages that were joined into it."""
    return f"\n{text.strip()}\n" in f"\n{whole.strip()}\n"


def descendants(root: StoredTurn, turns: list[StoredTurn]) -> Iterator[StoredTurn]:
    """A turn that got no answer never entered the client's history, so its absence there means nothing."""
    marks: set[str] = set()
    for stored in turns:
        follows = stored.turn.metadata.get(FOLLOWS)
        if (follows == _mark(root.turn) and _is_answered(stored.turn)) or (
            isinstance(follows, str) and follows in marks
        ):
            marks.add(_mark(stored.turn))
            yield stored


def _last_shared(said: list[Turn], turns: list[StoredTurn]) -> tuple[StoredTurn | None, bool]:
    """The stored turn that the history ends in, and whether no unanswered message stands after it."""
    answered, is_direct = [stored for stored in reversed(turns) if _is_answered(stored.turn)], True
    for place, exchange in reversed(list(enumerate(said))):
        if same := [stored for stored in answered if _is_same(exchange, stored.turn)]:
            # Of turns with the same words, it is the latest that came after the right one.
            before = {_mark(one.turn) for one in answered if place and _is_same(said[place - 1], one.turn)}
            fitting = (one for one in same if str(one.turn.metadata.get(FOLLOWS)) in before)
            return next(fitting, same[0]), is_direct
        if not exchange.output.strip():
            is_direct = False
        elif not any(
            one.turn.role and one.turn.output and is_part(one.turn.output, exchange.output) for one in turns
        ):
            break
    return None, False


def _is_answered(turn: Turn) -> bool:
    return turn.role is None and turn.status == "completed"


def _is_same(said: Turn, stored: Turn) -> bool:
    """A client may keep the input in another form than it sent it, and the text of a turn's rounds too."""
    output, has_input = (
        said.output.strip(),
        is_part(said.input, stored.input) or is_part(stored.input, said.input),
    )
    if not output:
        return has_input and bool(said.tools)
    return is_part(output, stored.output) and (has_input or len(output) >= TELLING_CHARS)


def _mark(turn: Turn) -> str:
    """By its time, which unlike its revision survives a link."""
    return key_hash(str(turn.at and turn.at.timestamp())).hex()[:12].translate(_AS_LETTERS)
