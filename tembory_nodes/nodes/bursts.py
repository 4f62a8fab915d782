"""Merges the items of one run into bursts. If they were opened one by one, each would wait out `mergeWait` alone."""

from typing import Annotated, Any

from pydantic import Field

from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.bursts import MOST_MERGE_SECONDS
from tembory_nodes.plugins.node import Step

MergeWait = Annotated[float, Field(ge=0, le=MOST_MERGE_SECONDS * 1000)]
BURST = "burst"
"""The metadata key that marks an open turn whose input holds more than its item's own message."""
_NOBODY = object()


def join_early(step: Step[Any], chat: Conversation, turn: OpenTurn | None) -> None:
    """Add the item's message to its burst before any item waits. `turn` is None if the message must not
    merge.

    Only a conversation's first messages join early, and only while they have the same sender. A later message
    would queue ahead of an item that runs before it.
    """
    place, sender = (BURST, chat.id), (chat.user, chat._memory.speaker)
    if step.shared.setdefault(place, sender) == sender and turn:
        if turn.join_burst():
            step.shared[BURST, step.index] = turn
            step._undo.append(turn.leave)
            return
        turn.leave()
        if turn.duplicate:
            return
    step.shared[place] = _NOBODY


def joined_early(step: Step[Any]) -> OpenTurn | None:
    """The item's turn, if it has joined a burst. A retry makes a new one."""
    turn: OpenTurn | None = step.shared.pop((BURST, step.index), None)
    return turn
