"""Turns the open turns that format 1 kept among the records into drafts."""

import time
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.store.packing import cues_of, pack_draft, unpack
from tembory_nodes.store.postgres.session import Session
from tembory_nodes.store.types import Draft

_KEPT_OF_A_PROXY_TURN = (
    "api",
    "input",
    "agent",
    "system",
    "prefix",
    "rounds",
    "first_round",
    "status",
    "digest",
)


def move_open_turns(session: Session) -> None:
    for record in session.all("take_format_1_drafts"):
        for draft in _drafts(record["kind"], record["key"], unpack(record["value"]), record["seconds_left"]):
            place = {"conversation_id": record["conversation_id"], "token": draft.token}
            session.one("put_draft", draft=pack_draft(draft), **place)


def _drafts(kind: str, key: str, value: dict[str, Any], seconds_left: float) -> Iterator[Draft]:
    if kind == "drafts":
        for run, turn in zip(value, map(Turn.parse, value.values()), strict=True):
            # One that waits for no call has lost its process, or will be taken up by its run's id.
            cues = cues_of(call.id for call in turn.tools if not call.has_result and call.error is None)
            seconds = seconds_left if cues else None
            yield Draft(run, run, "paused", f"run:{run}", turn, f"run:{run}", {}, cues, keep_seconds=seconds)
    elif kind == "proxy.1":
        for holder, live in value["turns"].items():
            reply = value["reply"] if value["reply"] and value["reply"]["digest"] == live["digest"] else {}
            yield _proxy_draft(holder, "paused", live, live["due_at"] - time.time(), reply.get("body"))
    else:
        yield _proxy_draft(key, "ended", value, seconds_left, None)


def _proxy_draft(id: str, status: Any, live: dict[str, Any], seconds: float, reply: Any) -> Draft:
    rounds = [round["calls"] for round in live["rounds"]]
    tools = [
        ToolCall(
            round=number, **{name: call[name] for name in ("name", "arguments", "id")}, **call["outcome"]
        )
        for number, calls in enumerate(rounds[live["first_round"] :])
        for call in calls
    ]
    last_sent = next(filter(None, ([c["id"] for c in calls if c["sent"]] for calls in reversed(rounds))), [])
    metadata = {"error": live["error"]} if live["error"] else {}
    turn = Turn(input=live["input"], tools=tools, user=live["user"], metadata=metadata)
    state = {name: live[name] for name in _KEPT_OF_A_PROXY_TURN} | {"reply": reply}
    return Draft(id, id, status, live["key"], turn, live["key"], {}, cues_of(last_sent), state, [], seconds)
