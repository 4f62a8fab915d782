"""Call ids that are unique in a request, and of a shape that the model accepts."""

import re
from copy import deepcopy
from hashlib import sha256
from itertools import count
from uuid import uuid4

from tembory_nodes.messages.fitting.families import Rules
from tembory_nodes.messages.fitting.formats import Format, current_turn_start
from tembory_nodes.messages.parts import read_call
from tembory_nodes.messages.types import Item

USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""What OpenAI and Anthropic both accept."""
_SHAPES = {
    "usual": USUAL_ID,
    "nine": re.compile(r"[A-Za-z0-9]{9}"),
    "numbered": re.compile(r"functions\..+:\d+"),
}


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def free_id(wanted: str | None, taken: set[str], spare: str, shape: re.Pattern[str] | None = None) -> str:
    """Takes the wanted id, or the spare one if that is missing, taken or of another shape."""
    if not wanted or wanted in taken or (shape and not shape.fullmatch(wanted)):
        wanted = spare
    taken.add(wanted)
    return wanted


def with_valid_ids(items: list[Item], format: Format, rules: Rules) -> list[Item]:
    """Replace the ids that repeat, or that have a shape which the model refuses.

    The current turn's ids came from this provider, so only for Mistral's models is their shape checked.
    """
    live, taken = current_turn_start(items, format), set[str]()
    valid: list[Item] = []
    waiting: dict[str, list[str]] = {}
    for place, item in enumerate(items):
        shape = None if place > live and rules.call_ids != "nine" else _SHAPES[rules.call_ids]
        if calls := format.calls(item):
            if valid and format.role(valid[-1]) != "assistant":  # A new round.
                waiting = {}
            ids = [_valid_id(call, call.get(format.call_id), taken, shape, rules) for call in calls]
            for call, new in zip(calls, ids, strict=True):
                waiting.setdefault(call.get(format.call_id, ""), []).append(new)
        else:
            given = [result.get(format.result_id, "") for result in format.results(item)]
            ids = [waiting[old].pop(0) if waiting.get(old) else old for old in given]
        valid.append(_with_ids(item, ids, format) if ids else item)
    return valid


def _valid_id(
    call: Item, old: str | None, taken: set[str], shape: re.Pattern[str] | None, rules: Rules
) -> str:
    if not old or old in taken or (shape and not shape.fullmatch(old)):
        spares = (_spare(call, f"{old}:{number}", len(taken) + number, rules) for number in count())
        old = next(spare for spare in spares if spare not in taken)
    taken.add(old)
    return old


def _spare(call: Item, seed: str, position: int, rules: Rules) -> str:
    """A replacement id. The same history gets the same ids, so that prompt caches still hit."""
    if rules.call_ids == "numbered":
        return f"functions.{read_call(call).name}:{position}"
    digits = sha256(ascii(seed).encode()).hexdigest()
    return digits[:9] if rules.call_ids == "nine" else f"call_{digits[:24]}"


def _with_ids(item: Item, ids: list[str], format: Format) -> Item:
    find, key = (format.calls, format.call_id) if format.calls(item) else (format.results, format.result_id)
    if [one.get(key, "") for one in find(item)] == ids:
        return item
    item = deepcopy(item)
    for one, new in zip(find(item), ids, strict=True):
        one[key] = new
    return item
