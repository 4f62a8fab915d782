"""Fits messages to what models accept: valid call ids and names, and one system message."""

import re
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count
from typing import Any
from uuid import uuid4

from tembory_nodes.contract.actions import offered_name
from tembory_nodes.messages.types import Message

USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""What OpenAI and Anthropic both accept."""


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def free_id(
    wanted: str | None, taken: set[str], spare: str = "", shape: re.Pattern[str] | None = None
) -> str:
    """Takes the wanted id, or the spare one if that is missing, taken or of another shape."""
    if not wanted or wanted in taken or (shape and not shape.fullmatch(wanted)):
        wanted = spare or _unused_id(taken)
    taken.add(wanted)
    return wanted


def _unused_id(taken: set[str]) -> str:
    # The same history gets the same ids, so prompt caches still hit.
    candidates = (f"call_{sha256(str(number).encode()).hexdigest()[:24]}" for number in count(len(taken)))
    return next(candidate for candidate in candidates if candidate not in taken)


def with_valid_ids(messages: Sequence[Message]) -> list[Message]:
    """Rewrite the ids of earlier turns' calls where they repeat, or break some provider's rules.

    Ids that the provider itself has just issued are rewritten only if they repeat.
    """
    live = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    taken: set[str] = set()
    waiting: dict[str, list[str]] = {}
    valid = []
    for index, message in enumerate(messages):
        if message.calls:
            waiting, calls = {}, []
            for call in message.calls:
                new = free_id(call.id, taken, shape=None if index > live else USUAL_ID)
                waiting.setdefault(call.id, []).append(new)
                calls.append(replace(call, id=new, name=offered_name(call.name)))
            message = replace(message, calls=calls)
        elif message.role == "tool" and waiting.get(message.call_id):
            message = replace(message, call_id=waiting[message.call_id].pop(0))
        valid.append(message)
    return valid


def joined_prompt(contents: Sequence[Any]) -> Any:
    """The content of several system messages as one. Blocks stay blocks, since they may carry cache marks."""
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    lists = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in contents)
    return [block for blocks in lists for block in blocks]
