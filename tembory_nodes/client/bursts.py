"""Joins the messages of a burst into the one turn that answers them. sql/routines/26_bursts.sql gathers them."""

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import WaitingMessage

MOST_MERGE_SECONDS = 60


def check_merge_seconds(seconds: object) -> float | None:
    """Validate the wait for further messages. 0 turns merging off, and so becomes None."""
    if seconds is None:
        return None
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 <= seconds <= MOST_MERGE_SECONDS
    ):
        raise InvalidInput(
            f"merge_seconds must be a number from 0 to {MOST_MERGE_SECONDS}. For quick messages, try 1.5."
        )
    return float(seconds) or None


def joined(burst: list[WaitingMessage], key: str, own: Turn) -> Turn:
    """The burst as one turn. The caller's `own` message replaces its stored copy, which may be redacted."""
    own_hash = key_hash(key).hex()
    messages = [own if one.key_hash == own_hash else one.turn for one in burst]
    return Turn(
        input="\n".join(message.input for message in messages if message.input),
        attachments=[attachment for message in messages for attachment in message.attachments],
        metadata={name: value for message in messages for name, value in message.metadata.items()},
    )


def around(own: str, burst: str) -> tuple[str, str]:
    """The parts of a burst's joined text that stand before and after one delivery's own text."""
    before, _, after = burst.partition(own) if own else (burst, "", "")
    return before, after
