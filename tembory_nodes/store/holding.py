"""Holds a probable repeat back once, and lets it run when the model asks again."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from tembory_nodes.contract.actions import Action
from tembory_nodes.store.claims import ClaimRequest, Likeness
from tembory_nodes.store.compared import compared_part
from tembory_nodes.store.likeness import is_probable_repeat
from tembory_nodes.store.packing import key_hash

# This gives the model time to ask the user. After that, the same call is more likely a new slip than meant.
_REMEMBERED_SECONDS = 15 * 60


@dataclass(frozen=True)
class Hold:
    """A call that was held. It is kept with the action that the call was like."""

    conversation: str
    """A hash of its id."""
    at: float
    call_hash: str
    token: str
    turn: str | None
    occurrence: int
    round: int | None

    @classmethod
    def of(cls, call: ClaimRequest, conversation: str, now: datetime) -> "Hold":
        turn = None if call.turn_key is None else key_hash(call.turn_key).hex()[:32]
        round = call.likeness.round if call.likeness else None
        return cls(
            key_hash(conversation).hex()[:32],
            (call.at or now).timestamp(),
            call.call_hash,
            call.token,
            turn,
            call.occurrence,
            round,
        )


@dataclass(frozen=True)
class Candidate:
    """Another call of the tool that has had its effect, or may have. Its result is left out."""

    action: Action
    same_values: bool
    holds: list[Hold]


def held_for(call: ClaimRequest, this: Hold, candidates: Iterable[Candidate]) -> Action | None:
    """The newest action that the call probably repeats, unless the model has been told and asks again."""
    if (likeness := call.likeness) is None:
        return None
    arguments = compared_part(call.arguments, call.policy)
    for candidate in candidates:
        earlier = compared_part(candidate.action.arguments, call.policy)
        if (candidate.same_values or not likeness.is_redacted) and is_probable_repeat(earlier, arguments):
            is_meant = any(_asks_again(this, hold, likeness) for hold in candidate.holds)
            return None if is_meant else candidate.action
    return None


def _asks_again(this: Hold, hold: Hold, likeness: Likeness) -> bool:
    if this.token == hold.token:  # The same request, whose answer was lost.
        return False
    if this.conversation != hold.conversation:
        return False
    if this.turn is None or this.turn != hold.turn:
        return this.call_hash == hold.call_hash and this.at - hold.at < _REMEMBERED_SECONDS
    # A retried turn starts its counts anew, and calls of one round are made before any of them is answered.
    was_told = likeness.turn_counts.get(hold.call_hash, 0) > hold.occurrence
    if this.round is None or hold.round is None:
        return was_told and this.call_hash == hold.call_hash
    return was_told and this.round != hold.round
