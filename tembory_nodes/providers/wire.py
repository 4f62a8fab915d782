"""Pieces that the providers' formats share."""

import re
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count
from typing import Any
from uuid import uuid4

from tembory_nodes.contract.values import compact
from tembory_nodes.messages.types import ChatRequest, Message

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def tokens(usage: Any, *names: str) -> int:
    counts = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    return sum(number for number in counts if isinstance(number, int))


def call_id(given: Any) -> str:
    """Some local servers send none."""
    return str(given) if given else f"call_{uuid4().hex[:24]}"


def tool_name(name: str) -> str:
    """A name that every provider accepts."""
    return _NOT_IN_NAME.sub("_", name)[:64] or "_"


def with_one_system_prompt(request: ChatRequest) -> list[Message]:
    """Many chat templates take one system message only. It also spells out the output schema."""
    parts = [message.text for message in request.messages if message.role == "system" and message.text]
    if request.output_schema:
        schema = compact(request.output_schema)
        parts.append(f"Give your final answer as JSON alone, valid for this JSON Schema:\n{schema}")
    others = [message for message in request.messages if message.role != "system"]
    return [Message("system", "\n\n".join(parts)), *others] if parts else others


def with_valid_ids(messages: Sequence[Message]) -> list[Message]:
    """Rewrite the ids of earlier turns' calls where they repeat, or break some provider's rules.

    Ids that the provider itself has just issued are rewritten only if they repeat.
    """
    live = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    used: set[str] = set()
    waiting: dict[str, list[str]] = {}
    valid = []
    for index, message in enumerate(messages):
        if message.calls:
            waiting, calls = {}, []
            for call in message.calls:
                keep = call.id not in used and (index > live or _USUAL_ID.fullmatch(call.id))
                new = call.id if keep else _unused_id(used)
                used.add(new)
                waiting.setdefault(call.id, []).append(new)
                calls.append(replace(call, id=new, name=tool_name(call.name)))
            message = replace(message, calls=calls)
        elif message.role == "tool" and waiting.get(message.call_id):
            message = replace(message, call_id=waiting[message.call_id].pop(0))
        valid.append(message)
    return valid


def _unused_id(used: set[str]) -> str:
    # The same history gets the same ids, so prompt caches still hit.
    candidates = (f"call_{sha256(str(number).encode()).hexdigest()[:24]}" for number in count(len(used)))
    return next(candidate for candidate in candidates if candidate not in used)
