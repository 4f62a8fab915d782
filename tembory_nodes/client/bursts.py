"""Messages that come close together, as the one turn that answers them. sql/routines/26_bursts.sql gathers them."""

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import WaitingMessage

MOST_MERGE_SECONDS = 60


def check_merge_seconds(seconds: object) -> float | None:
    """0 is the same as none."""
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
    """The message of this key is taken as it came. The others were stored, and so may be redacted."""
    own_hash = key_hash(key).hex()
    messages = [own if one.key_hash == own_hash else one.turn for one in burst]
    return Turn(
        input="\n".join(message.input for message in messages if message.input),
        attachments=[attachment for message in messages for attachment in message.attachments],
        metadata={name: value for message in messages for name, value in message.metadata.items()},
    )


def around(own: str, burst: str) -> tuple[str, str]:
    """What the joined text of a burst has before one delivery's own text, and after it."""
    before, _, after = burst.partition(own) if own else (burst, "", "")
    return before, after
