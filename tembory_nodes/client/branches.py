"""Compares the history that a client keeps for itself with the log, to notice an edit or a regeneration.

Each turn records, as a *mark*, the turn at which its client's history ended. If a later history ends at that same
turn, the client has dropped whatever followed it. Turns with another mark are left alone, because this client may
never have seen them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from tembory_nodes.client import people
from tembory_nodes.client.memory import Memory
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import Rewind, StoredTurn

FOLLOWS = "tembory_follows"
"""The key in a turn's metadata that holds the mark of the turn before it."""
BY_AN_EDIT = "an edit in the client"
COMPARED = 8
"""How many of the client's last exchanges are compared with the log."""
# A shorter answer, such as "Done.", says nothing about which turn it ended.
TELLING_CHARS = 20
_USUAL_REACH, _FULL_REACH = 8, 200
_WAIT_SECONDS = 30
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # A redactor might take digits for a phone number.


@dataclass(frozen=True)
class Branch:
    """The place in the log from which a new turn continues, and the changes that are needed to get there."""

    metadata: dict[str, str] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    """The revisions of the turns that the client has dropped."""
    revived: list[Turn] = field(default_factory=list)
    """Copies of turns that the client dropped earlier and has now gone back to."""

    def enter(self, memory: Memory, turn: OpenTurn) -> None:
        """Apply the changes. Call this after the turn has opened and before it reads its context."""
        if turn.duplicate or turn.merged:
            return
        if self.dropped:
            # The keys stay used, or a late redelivery of a dropped message would undo the edit.
            rewind = Rewind(self.dropped[0], BY_AN_EDIT, self.dropped, frees_keys=False)
            if turn.paused:
                people.set_aside(memory, rewind, _WAIT_SECONDS)
            else:
                turn.rewind(rewind)
        for copy in self.revived:
            memory.write(copy, f"revived:{_mark(copy)}")


class Recent:
    """The last turns of the log when a message arrives.

    Use it before waiting for the lease. Otherwise a turn that was still running would look dropped by the client.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def count_known(self, texts: Sequence[str]) -> int:
        """How many of the first texts are already stored. A client resends unanswered messages before a new one."""
        if len(texts) < 2:
            return 0
        kept = [stored.turn for stored in _kept(self._latest)]
        unanswered = [turn for turn in kept if turn.role == "user" or turn.status == "failed"]
        waiting = [message.turn for message in self._memory.store.inbox(self._memory.id)]
        known = [turn.input for turn in (*unanswered, *waiting, *kept[-1:])]
        for count, text in enumerate(texts[:-1]):
            if not any(is_part(self._as_stored(text), whole) for whole in known):
                return count
        return len(texts) - 1

    def is_rewound(self, exchange: Turn) -> bool:
        """Whether someone has rewound this exchange. The client can't know that, and still sends it."""
        rewound = [one for one in self._latest if one.set_aside and one.set_aside.by != BY_AN_EDIT]
        if not rewound:
            return False
        said = self._memory.redacted(exchange)
        return any(_matching(said, rewound)) and not any(_matching(said, _kept(self._further)))

    def branch(self, history: Sequence[Turn], text: str, may_be_edit: bool) -> Branch:
        """Find where a new message with this text continues. `history` is the client's exchanges before it."""
        if not history:
            return Branch()
        said, turns = list(map(self._memory.redacted, history[-COMPARED:])), self._latest
        place = _Place.of(said, turns)
        if (
            place is None
            and any(FOLLOWS in one.turn.metadata for one in turns)
            and len(turns) >= _USUAL_REACH
        ):
            place = _Place.of(said, turns := self._further)
        if place is None:
            return Branch()
        if not (may_be_edit and place.is_direct):
            return Branch({} if place.gone_back_to else {FOLLOWS: _mark(place.last.turn)})
        mark, revived = _mark(place.last.turn), []
        for gone in place.gone_back_to:
            assert gone.turn.at is not None  # The store fills it in.
            # Marks derive from the time, so a slightly later one tells the copy from its original.
            at = gone.turn.at + timedelta(microseconds=1)
            revived.append(
                gone.turn.model_copy(update={"at": at, "metadata": gone.turn.metadata | {FOLLOWS: mark}})
            )
            mark = _mark(revived[-1])
        return Branch({FOLLOWS: mark}, self._dropped(place.last, _kept(turns), said, text), revived)

    def with_descendants(self, revision: int) -> list[int]:
        turns = _kept(self._further)
        later = (one for root in turns if root.revision == revision for one in _descendants(root, turns))
        return [revision, *(one.revision for one in later)]

    def _dropped(self, last: StoredTurn, turns: list[StoredTurn], said: list[Turn], text: str) -> list[int]:
        later = [one for one in turns if one.revision > last.revision]
        own = [one for one in later if one.turn.user == self._memory.user or one.turn.user is None]
        if not (dropped := [one.revision for one in _descendants(last, own)]):
            return []
        # A retry comes with the history of its first try, whatever has been answered since.
        failed = [one.turn for one in later if one.turn.status == "failed" and one.revision not in dropped]
        is_retry = any(is_part(self._as_stored(text), turn.input) for turn in failed)
        matches = ({one.revision for one in _matching(exchange, turns)} for exchange in said)
        is_only_reordered = any(found and found <= set(dropped) for found in matches)
        return [] if is_retry or is_only_reordered else dropped

    def _as_stored(self, text: str) -> str:
        return self._memory.redacted(Turn(input=text)).input

    @cached_property
    def _latest(self) -> list[StoredTurn]:
        return self._memory.store.latest_turns(self._memory.id, _USUAL_REACH)

    @cached_property
    def _further(self) -> list[StoredTurn]:
        return self._memory.store.latest_turns(self._memory.id, _FULL_REACH)


@dataclass(frozen=True)
class _Place:
    """Where a client's history ends."""

    last: StoredTurn
    """The last turn that the history shares with the log."""
    gone_back_to: list[StoredTurn]
    """The turns that follow in the history, and that an earlier edit had set aside."""
    is_direct: bool
    """Whether nothing else follows in the history, such as a message with no answer."""

    @classmethod
    def of(cls, said: list[Turn], turns: list[StoredTurn]) -> "_Place | None":
        answered = [stored for stored in reversed(turns) if _is_answered(stored.turn)]
        lone = [one.turn.output for one in turns if one.turn.role and one.turn.output]
        gone_back_to: list[StoredTurn] = []
        is_direct = True
        for number, exchange in reversed(list(enumerate(said))):
            same = list(_matching(exchange, answered))
            if kept := _kept(same):
                # If several turns have these words, prefer the latest that follows the previous exchange.
                before = {_mark(one.turn) for one in _matching(said[number - 1], answered) if number}
                fitting = (one for one in kept if str(one.turn.metadata.get(FOLLOWS)) in before)
                return cls(next(fitting, kept[0]), gone_back_to, is_direct)
            if same and same[0].set_aside and same[0].set_aside.by == BY_AN_EDIT:
                gone_back_to.insert(0, same[0])
            elif same or not exchange.output.strip():
                is_direct = False
            elif not any(is_part(text, exchange.output) for text in lone):
                break
        return None


def is_part(text: str, whole: str) -> bool:
    """Whether the text is a whole input, or some of the messages that were joined into that input."""
    return _as_lines(text) in _as_lines(whole)


def _as_lines(text: str) -> str:
    return "\n".join(["", *filter(None, map(str.strip, text.splitlines())), ""]) if text.strip() else "\n\n"


def _descendants(root: StoredTurn, turns: list[StoredTurn]) -> Iterator[StoredTurn]:
    """The turns that follow from `root`, by their marks.

    An unanswered turn right after it does not count, because it never entered the client's history.
    """
    first, marks = _mark(root.turn), set()
    for stored in turns:
        follows = str(stored.turn.metadata.get(FOLLOWS))
        if follows in marks or (follows == first and _is_answered(stored.turn)):
            marks.add(_mark(stored.turn))
            yield stored


def _kept(turns: list[StoredTurn]) -> list[StoredTurn]:
    return [stored for stored in turns if not stored.set_aside]


def _is_answered(turn: Turn) -> bool:
    return turn.role is None and turn.status == "completed"


def _matching(said: Turn, turns: list[StoredTurn]) -> Iterator[StoredTurn]:
    """The turns that match an exchange. A long answer is enough, since a client may keep the input in another form."""
    asked, answer = _as_lines(said.input), _as_lines(said.output)
    for stored in turns:
        if answer in _as_lines(stored.turn.output) if said.output.strip() else said.tools:
            its_input = _as_lines(stored.turn.input)
            if len(said.output.strip()) >= TELLING_CHARS or asked in its_input or its_input in asked:
                yield stored


def _mark(turn: Turn) -> str:
    """Identify a turn by its time. Its revision would change when conversations are linked."""
    return key_hash(str(turn.at and turn.at.timestamp())).hex()[:12].translate(_AS_LETTERS)
