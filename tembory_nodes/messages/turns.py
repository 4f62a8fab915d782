"""Converts between messages and the turns that memory stores."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.contract.values import as_text, one_line, sendable
from tembory_nodes.messages.quoting import IN_A_MESSAGE, as_name, quoted
from tembory_nodes.messages.replies import without_thoughts
from tembory_nodes.messages.types import Call, Message

_NAME_CHARS = 80
_NO_BRACKETS = str.maketrans("[]\uff3b\uff3d", "()()")


def exchanges(messages: Iterable[Message]) -> list[list[Message]]:
    """The messages of each turn. A user's message after an answer starts the next one."""
    groups: list[list[Message]] = [[]]
    answered = False
    for message in messages:
        if message.role == "user" and answered:
            groups.append([])
        if message.role != "system":
            answered = message.role != "user"
        groups[-1].append(message)
    return groups


def turns_from(messages: Iterable[Message]) -> list[Turn]:
    """System messages belong to no turn."""
    return [turn_from(group) for group in exchanges(one for one in messages if one.role != "system") if group]


def turn_from(messages: Iterable[Message]) -> Turn:
    """The messages as one turn. A user's message after the model has begun is a framework's, and is left out."""
    asked: list[Message] = []
    outputs: list[str] = []
    calls: list[dict[str, Any]] = []
    rounds = 0
    for message in messages:
        if message.role == "user" and not (outputs or calls):
            asked.append(message)
        elif message.role == "tool":
            _answer(calls, message, rounds)
        elif message.role == "assistant":
            calls += [stored_call(call, rounds) for call in message.calls]
            rounds += bool(message.calls)
            if (said := without_thoughts(message.text)) or not (message.calls or message.opaque):
                outputs.append(said)
    fields = {"input": "\n".join(one.text for one in asked), "output": "\n".join(outputs), "tools": calls}
    return Turn.parse(fields | {"at": next((one.at for one in asked if one.at), None)}, "messages")


def stored_call(call: Call, round: int) -> dict[str, Any]:
    further = {"id": call.id or None, "round": round, "provider_fields": call.provider_fields}
    return {"name": call.name, "arguments": call.arguments, **further}


def _answer(calls: list[dict[str, Any]], result: Message, round: int) -> None:
    """Ids may be missing or repeat, so a result goes to the first call of that id that has none."""
    waiting = (call for call in calls if "result" not in call and "error" not in call)
    call = next(
        (call for call in waiting if not result.call_id or call["id"] in (result.call_id, None)), None
    )
    if call is None:  # The list began after the call, as a trimmed history does.
        calls.append(call := stored_call(Call(result.call_id, "unknown", {}), round))
    if result.is_error:
        call["error"] = result.text
    else:
        call["result"] = result.text if result.data == "" else result.data


def messages_from(
    turn: Turn, call_ids: Sequence[str] | None = None, ours: re.Pattern[str] = IN_A_MESSAGE
) -> list[Message]:
    """The turn as every provider takes it: no message is empty, each call is answered, and a reply ends an exchange.

    Lines that read like a context's own are quoted. In the user's message, `ours` says which those are.
    """
    if turn.role not in (None, "user"):
        return [_lone_message(turn)]
    said = input_text(turn, ours)
    messages = [Message("user", said if said.strip() else "(no text)")]
    if turn.role:
        return messages
    round = None
    calls: list[Call] = []
    for index, stored in enumerate(turn.tools):
        if stored.round != round:
            round, calls = stored.round, []
            messages.append(Message("assistant", "", (), calls))
        call_id = call_ids[index] if call_ids else stored.id or f"call_{index}"
        arguments = stored.arguments
        if not isinstance(arguments, dict):
            arguments = {} if arguments is None else {"input": arguments}
        calls.append(Call(call_id, _valid_name(stored.name), arguments, stored.provider_fields))
        messages.append(
            Message("tool", quoted(outcome_text(stored)), (), (), call_id, stored.error is not None)
        )
    silence = "(this turn failed before a reply)" if turn.status == "failed" else "(no reply)"
    messages.append(Message("assistant", quoted(turn.output) if turn.output.strip() else silence))
    return messages


def _lone_message(turn: Turn) -> Message:
    """A turn with a role, as one message. A colleague speaks as the assistant, so that no user can pose as one."""
    author, text = author_of(turn), quoted(turn.output) if turn.output.strip() else "(no text)"
    if turn.role == "assistant":
        return Message("assistant", text)
    if turn.role == "staff":
        return Message("assistant", f"[Written by {f'{author}, ' if author else ''}a human colleague] {text}")
    # Several providers refuse a call that follows no user's message, so the calls are described in words.
    records = (
        f"Record of {as_name(call.name)}: given {one_line(call.arguments)}, got {outcome_text(call, one_line)}"
        for call in turn.tools
    )
    lead = f"[From memory, not from the user] {author or 'A person'} approved this, and it was then run:"
    return Message("user", "\n".join([lead, *records]))


def author_of(turn: Turn) -> str | None:
    return turn.author and shown_name(turn.author)


def shown_name(name: str) -> str:
    """A person's name, as a context can put it between brackets."""
    return str(sendable(as_name(name[:_NAME_CHARS].translate(_NO_BRACKETS))))


def messages_so_far(turn: Turn) -> list[Message]:
    """The messages of an unfinished turn. Its output comes before its calls, where it can't read as the final
    answer.
    """
    messages = [Message("user", turn.input)] if turn.input else []
    messages += [Message("assistant", turn.output)] if turn.output else []
    for _, together in groupby(turn.tools, key=lambda call: call.round):
        stored = list(together)
        calls = [Call(one.id or "", one.name, one.arguments, one.provider_fields) for one in stored]
        messages.append(Message("assistant", calls=calls))
        messages += [
            Message("tool", outcome_text(one), call_id=one.id or "", is_error=one.error is not None)
            for one in stored
            if one.has_result or one.error is not None
        ]
    return messages


def input_text(turn: Turn, ours: re.Pattern[str] = IN_A_MESSAGE) -> str:
    said = quoted(turn.input, ours)
    for item in turn.attachments:
        said += f"\n\n[Attached: {as_name(item.name)}]\n{quoted(item.text or '', ours)}".rstrip()
    return said


def outcome_text(call: ToolCall, show: Callable[[Any], str] = as_text) -> str:
    if call.error is None:
        return show(call.result) if call.result is not None or call.has_result else "(no result was recorded)"
    error = f"Error: {show(call.error.removeprefix('Error: '))}"
    return f"{show(call.result)} {error}" if call.has_result else error


@lru_cache(maxsize=1024)
def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64] or "tool"
