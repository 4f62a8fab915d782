"""What people do to a conversation besides writing to it: taking it over, and taking turns back."""

from tembory_nodes.client.enclosing import underway
from tembory_nodes.client.memory import Memory
from tembory_nodes.client.open_turn import OpenTurn
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.turns import Pause, Turn, revision_of
from tembory_nodes.contract.values import as_text, check_name
from tembory_nodes.guard.decorator import current_guard
from tembory_nodes.memory.shown import clip
from tembory_nodes.memory.snapshots import changing

_MOST_PAUSE_SECONDS = 366 * 86_400
_REASON_CHARS = 2000


def pause(memory: Memory, by: str | None, seconds: float | None, reason: str | None = None) -> Pause:
    """With no `by`, the agent asks for a person."""
    if reason is not None:
        reason = clip(memory.redacted(Turn(input=as_text(reason))).input, _REASON_CHARS)
    with changing(memory.settings.project):
        return memory.store.pause(
            memory.id, by, check_pause_seconds(seconds), reason, memory.user, underway()
        )


def rewind(
    memory: Memory, turn_id: str | int, by: str, wait_seconds: float, only: list[int] | None = None
) -> int:
    if (revision := revision_of(turn_id)) is None:
        raise InvalidInput("A turn's id looks like t12. Take it from the turn's receipt, or from a search.")
    check_name(by, "name")
    around = current_guard.get()
    if around and around._conversation == memory.id and underway().token:
        raise InvalidInput(
            "A turn has read its context, so it can't rewind. Rewind first, then open the turn."
        )
    if memory.store.conversation(memory.id) is None:
        raise NotFound(f"There is no conversation {memory.id}. See `tembory conversations list`.")
    # A turn that is running has read what is to go, so it ends first and goes too.
    holder = OpenTurn(memory, has_message=False)
    holder.open(wait_seconds)
    try:
        return holder.rewind(revision, by, only)
    finally:
        holder.leave()


def check_pause_seconds(seconds: float | None) -> float | None:
    if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds <= _MOST_PAUSE_SECONDS):
        raise InvalidInput("A pause's seconds must be more than 0, and at most a year. Pass none for no end.")
    return seconds
