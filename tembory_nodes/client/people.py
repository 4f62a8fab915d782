"""What people do to a conversation: taking it over, writing in between, and taking turns back."""

from datetime import UTC, datetime

from tembory_nodes.client.enclosing import underway
from tembory_nodes.client.memory import Memory, write_key
from tembory_nodes.client.open_turn import NO_ANSWER, OpenTurn, fail_abandoned_bursts
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.turns import Pause, Receipt, Turn, revision_of
from tembory_nodes.contract.values import as_text, check_name
from tembory_nodes.guard.decorator import current_guard
from tembory_nodes.memory.shown import clip
from tembory_nodes.memory.snapshots import changing
from tembory_nodes.store.types import Rewind

_MOST_PAUSE_SECONDS = 366 * 86_400
_REASON_CHARS = 2000


def pause(memory: Memory, by: str | None, seconds: float | None, reason: str | None = None) -> Pause:
    """Pause the conversation. Without `by`, it is the agent that asks for a person."""
    if reason is not None:
        reason = clip(memory.redacted(Turn(input=as_text(reason))).input, _REASON_CHARS)
    with changing(memory.settings.project):
        return memory.store.pause(
            memory.id, by, check_pause_seconds(seconds), reason, memory.user, underway()
        )


def append(
    memory: Memory, text: str, role: str, author: str | None, key: str | None, notify: bool = False
) -> Receipt:
    """Store one side's message. With `notify`, a notice tells the host program to send it to the customer."""
    if role not in ("staff", "user", "assistant"):
        raise InvalidInput(f"There is no role {role!r}. Use 'staff', 'user' or 'assistant'.")
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput("A message must be text that is not blank.")
    message = Turn.parse(
        {"input" if role == "user" else "output": text, "role": role, "author": author}, "message"
    )
    fail_abandoned_bursts(memory)  # The message may answer those bursts, so they are stored first.
    return memory.write(message, write_key(key), notify=notify)


def rewind(memory: Memory, turn_id: str | int, by: str, wait_seconds: float) -> int:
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
    return set_aside(memory, Rewind(revision, by), wait_seconds)


def set_aside(memory: Memory, rewind: Rewind, wait_seconds: float) -> int:
    """Rewind once the running turn has ended, since it has read the turns that go. Waiting messages stay."""
    holder = OpenTurn(memory, has_message=False, fails_abandoned=False)
    holder.open(wait_seconds)
    try:
        if rewind.only is None:
            _end_suspended_turns(memory, rewind.revision)
        return holder.rewind(rewind)
    finally:
        holder.leave()


def _end_suspended_turns(memory: Memory, revision: int) -> None:
    """Store as failed the suspended turns that are newer than this revision, so that the rewind takes them too."""
    suspended = [draft for draft in memory.store.drafts(memory.id, []) if draft.status == "paused"]
    found = memory.store.turns(memory.id, revision - 1, 1) if suspended else []
    if not (found and found[0].revision == revision and found[0].turn.at):
        return
    age_seconds = (datetime.now(UTC) - found[0].turn.at).total_seconds()
    for draft in reversed(suspended):
        if draft.age_seconds < age_seconds and (turn := OpenTurn.from_draft(memory, draft)).seize():
            turn.give_up(NO_ANSWER)


def check_pause_seconds(seconds: float | None) -> float | None:
    if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds <= _MOST_PAUSE_SECONDS):
        raise InvalidInput("A pause's seconds must be more than 0, and at most a year. Pass none for no end.")
    return seconds
