"""How a turn gets into memory: completed, failed, or abandoned by its client."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tembory_nodes.client import Conversation, Tembory
from tembory_nodes.contract.errors import Conflict, LimitExceeded, StoreUnavailable, TemboryError
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.gateway.proxy.calls import Ledger
from tembory_nodes.gateway.proxy.dialects import DIALECTS
from tembory_nodes.gateway.proxy.state import RECORD_KIND, LiveTurn, State
from tembory_nodes.messages.types import Message

_log = logging.getLogger(__name__)
_ABANDONED = "The client did not come back to finish this turn."
_SWEEP_RECORDS = 500


def complete(chat: Conversation, turn: LiveTurn, output: str, key: str) -> None:
    _write(chat, _as_stored(turn, output=output), key)


def fail(chat: Conversation, turn: LiveTurn, error: str) -> None:
    at = datetime.fromtimestamp(turn.opened_at, UTC)
    failed = _as_stored(turn, status="failed", at=at, metadata={"error": error})
    key = f"{turn.key}:failed:{len(turn.rounds)}"
    try:
        _write(chat, failed, key)
    except LimitExceeded as excess:
        # Or every later message would fail on this turn. Its actions are still in the ledger.
        _write(chat, Turn(status="failed", at=at, metadata={"error": str(excess)}), key)


def abandon(
    tembory: Tembory, state: State, holder: str, turn: LiveTurn, results: Mapping[str, Message]
) -> None:
    """Store the turn as failed. Each step can be repeated, and the turn leaves the state last."""
    chat = tembory.conversation(state.conversation, user=turn.user)
    Ledger(chat.guard, tembory.settings, DIALECTS[turn.api]).report(turn, results)
    fail(chat, turn, turn.error or _ABANDONED)
    unreported = any(not call.outcome for call in turn.last_sent)
    state.keep_for_late_results(replace(turn, first_round=len(turn.rounds) - unreported))
    state.save(holder, None)


def sweep(tembory: Tembory, idle_seconds: float) -> None:
    """Abandon the overdue turns of conversations in which nothing else happens."""
    for record in tembory.store.idle_records(RECORD_KIND, idle_seconds, _SWEEP_RECORDS):
        state = State(tembory.store, record.key, record)
        try:
            for holder, turn in state.turns.items():
                if turn.due_at <= time.time():
                    abandon(tembory, state, holder, turn, {})
        except StoreUnavailable:
            raise
        except TemboryError as error:
            _log.warning("An abandoned turn was not stored, and will be tried again: %s", error)


def _as_stored(turn: LiveTurn, **fields: Any) -> Turn:
    tools = [
        ToolCall(
            name=call.name,
            arguments=call.arguments,
            id=call.id,
            round=number,
            provider_fields=call.provider_fields,
            **call.outcome,
        )
        for number, round in enumerate(turn.rounds[turn.first_round :])
        for call in round.calls
    ]
    return Turn(input=turn.input, tools=tools, user=turn.user, **fields)


def _write(chat: Conversation, turn: Turn, key: str) -> None:
    with suppress(Conflict):  # A copy of this request got there first, and its turn stands.
        chat.write(turn, key)
