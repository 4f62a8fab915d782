"""Starts a run: finds the thread's new messages, and any edits to the thread since the previous run."""

import re
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langgraph.config import get_config
from typing_extensions import TypedDict

from tembory_nodes.client import Conversation, OpenTurn, people
from tembory_nodes.client.branches import BY_AN_EDIT, COMPARED, Branch, Recent, is_part
from tembory_nodes.client.memory import Memory, ReadOptions
from tembory_nodes.contract.errors import Conflict
from tembory_nodes.contract.turns import Turn
from tembory_nodes.engines.frameworks import WAIT_SECONDS, import_history
from tembory_nodes.engines.langchain.messages import (
    added_by_hand,
    last_exchanges,
    lone_turns,
    turn_of,
    turn_start,
    turns_of,
    within,
)
from tembory_nodes.engines.langchain.runs import REWRITTEN, GraphRun
from tembory_nodes.store.types import Rewind

# The form of the id that LangGraph gives to a message without one.
_MADE_UP_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Progress(TypedDict, total=False):
    """The turn's progress. It is kept in the agent's state, so that any process can resume a paused run."""

    run: str
    key: str
    first: str | None
    skipped: list[str | None]
    """For a redelivered message, the ids of the messages after it: its earlier attempt and any later turns.
    """
    last_input: str | None
    last_message: str | None
    """The id of the thread's last message. It is set when the run ends."""
    metadata: dict[str, str]
    context: list[Any]
    """Memory's context, present while the turn is open. It stays the same through all of the turn's rounds.
    """
    answer: str
    """The first answer to a message that has been delivered again."""


class Arrival:
    """The user's new messages at the start of a run. Call `turn`, open the result, and pass it to `begin`."""

    def __init__(
        self,
        chat: Conversation,
        run: GraphRun,
        messages: list[AnyMessage],
        before: Progress,
        merge_seconds: float | None,
    ) -> None:
        self._chat, self._run, self._messages, self._before = chat, run, messages, before
        self._merge_seconds, self._branch = merge_seconds, Branch()
        asked = [message.id for message in messages if isinstance(message, HumanMessage)] or [None]
        # With a checkpointer, a redelivered message replaces its first copy, so it need not be the last one.
        message_id = run.given_id if run.given_id in asked and run.given_id else asked[-1]
        ids = [message.id for message in messages]
        self._end = ids.index(message_id) + 1 if message_id and message_id == run.given_id else len(messages)
        self._start = turn_start(messages[: self._end], before.get("last_input"))
        # A graph may call its inner agents many times for one message, so only the outermost agent can treat
        # a repeated message id as a redelivery.
        is_outermost = "|" not in get_config()["configurable"].get("checkpoint_ns", "")
        name = uuid4().hex
        key = f"message:{message_id}" if message_id and is_outermost else f"run:{name}"
        self._progress = Progress(run=name, key=key, skipped=ids[self._end :], last_input=asked[-1])

    def turn(self) -> OpenTurn:
        own, earlier = self._messages[self._start : self._end], self._messages[: self._start]
        self._store(added_by_hand([*earlier, *self._messages[self._end :]], self._before))
        recent = Recent(self._chat._memory)
        known = recent.count_known([str(one.text) for one in own if isinstance(one, HumanMessage)])
        # Overlapping runs overwrite each other's checkpoints. So if the previous run did not end, messages
        # that are missing from the thread are no sign of an edit.
        may_be_edit = not (known or self._progress["skipped"] or "run" in self._before)
        self._branch = recent.branch(
            last_exchanges(earlier, COMPARED), turn_of(own[known:]).input, may_be_edit
        )
        self._run.metadata = self._progress["metadata"] = self._branch.metadata
        self._take(own[known:])
        return self._new_turn()

    def begin(self, turn: OpenTurn, options: ReadOptions) -> dict[str, Any]:
        """Read the context for the opened turn, and return the changes to the agent's state."""
        run, progress = self._run, self._progress
        if self._is_asked_anew(turn):
            set_aside(self._chat._memory, turn, with_later=not progress["skipped"])
            if not progress["skipped"] and turn.first and turn.first.role is None:
                # The rewind has also set aside the other messages of its burst, so take them again.
                self._take(self._messages[self._start : self._end])
            (turn := self._new_turn()).open(WAIT_SECONDS)
        run.turn = turn
        if turn.paused or turn.merged:
            self._branch.enter(self._chat._memory, turn)
            # Add an empty reply. Otherwise the caller would take the user's own message for the answer.
            why = {"tembory_unanswered": "paused" if turn.paused else "merged"}
            silence = {"messages": [AIMessage("", response_metadata=why)], "structured_response": None}
            return {"tembory": progress, "jump_to": "end", **silence}
        if turn.duplicate:
            progress["answer"] = turn.output
            return {"tembory": progress}
        changes = {}
        if turn.input != turn_of(run.messages).input:
            run.messages = changes["messages"] = within(run.messages, turn.input)
        try:
            self._branch.enter(self._chat._memory, turn)
            if turn.key.startswith("run:") or (_MADE_UP_ID.search(turn.key) and not run.is_id_explicit):
                turn.recognize_retry()
            self._import_thread(turn.key)
            progress["context"] = turn.read("langchain", **options).payload
        except BaseException:
            turn.leave()
            raise
        return {"tembory": progress, **changes}

    def _take(self, own: list[AnyMessage]) -> None:
        self._run.messages, self._progress["first"] = own, own[0].id

    def _new_turn(self) -> OpenTurn:
        name, said = self._progress["run"], turn_of(self._run.messages).input
        return OpenTurn(
            self._chat._memory,
            said,
            self._progress["key"],
            name,
            draft=name,
            merge_seconds=self._merge_seconds,
        )

    def _is_asked_anew(self, turn: OpenTurn) -> bool:
        """Whether an answered message needs a new answer: its text has changed, or a checkpoint is replayed."""
        if turn.first is None:
            return False
        said = self._chat._memory.redacted(Turn(input=turn.input)).input
        is_same = (
            REWRITTEN in turn.first.metadata
            or is_part(said, turn.first.input)
            or is_part(turn.first.input, said)
        )
        return self._run.has_no_message or not is_same

    def _store(self, added: list[AnyMessage]) -> None:
        for message_id, turn in lone_turns(added):
            try:
                self._chat.write(turn, f"message:{message_id}")
            except Conflict as conflict:
                # key_reused means that the message's own run has stored it.
                if conflict.code != "key_reused":
                    raise

    def _import_thread(self, key: str) -> None:
        """Import the turns that the thread had before it used this middleware."""
        if self._start and not self._before:
            import_history(self._chat, key, turns_of(self._messages[: self._start]))


def set_aside(memory: Memory, duplicate: OpenTurn, with_later: bool) -> None:
    """Rewind the stored turn that has the duplicate's key, so that a new turn can use the key."""
    assert duplicate.receipt is not None
    revision = duplicate.receipt.revision
    only = Recent(memory).with_descendants(revision) if with_later else [revision]
    people.set_aside(memory, Rewind(revision, BY_AN_EDIT, only), WAIT_SECONDS)
