"""Lets the items of one run merge. Opened one after the other, each would wait out a quiet period alone."""

from typing import Annotated, Any

from pydantic import Field

from tembory_nodes.client import Conversation, OpenTurn
from tembory_nodes.client.bursts import MOST_MERGE_SECONDS
from tembory_nodes.plugins.node import Step

MergeWait = Annotated[float, Field(ge=0, le=MOST_MERGE_SECONDS * 1000)]
BURST = "burst"
"""Marks, in its metadata, an open turn whose input is more than its item's own message."""
_NOBODY = object()


def join_early(step: Step[Any], chat: Conversation, turn: OpenTurn | None) -> None:
    """Add the item's message to its burst before any item waits. None stands for one that must not merge.

    Only a conversation's first messages, of one sender, join so. Later ones would queue ahead of an item
    that runs before theirs.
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
