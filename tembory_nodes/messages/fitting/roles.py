"""The order of roles: where system messages stand, and who may follow whom."""

from collections.abc import Iterator
from functools import reduce

from tembory_nodes.contract.values import as_text, one_line
from tembory_nodes.messages.fitting.families import Rules
from tembory_nodes.messages.fitting.formats import Format
from tembory_nodes.messages.parts import read_call, read_result
from tembory_nodes.messages.quoting import END_OF_MEMORY, FROM_MEMORY, as_name
from tembory_nodes.messages.types import Item

_OPENING = "(The conversation begins.)"
_NO_REPLY = "(no reply)"


def with_one_system(items: list[Item], format: Format, rules: Rules) -> list[Item]:
    """Join the system messages at the start. A model that takes none gets them as a user's message."""
    system: list[Item] = []
    others: list[Item] = []
    for item in items:
        is_moved = format.role(item) == "system" and not (others and rules.system == "anywhere")
        (system if is_moved else others).append(item)
    if not system:
        return others
    joined = reduce(format.joined, system)
    return [format.say("user", joined.get(format.content)) if rules.system == "none" else joined, *others]


def alternating(items: list[Item], format: Format, rules: Rules) -> list[Item]:
    """Join neighbouring messages of one role. A filler message is added only where the model demands one."""
    fitted: list[Item] = []
    for item in items:
        role, last = format.role(item), format.role(fitted[-1]) if fitted else "system"
        if role != "tool" and _is_empty(item, format) and item is not items[-1]:
            continue
        if role == "assistant" and all(format.role(one) == "system" for one in fitted):
            fitted.append(format.say("user", _OPENING))
        elif (last, role) == ("tool", "user") and rules.replies_to_results:
            fitted.append(format.say("assistant", _NO_REPLY))
        elif fitted and _can_join(fitted[-1], item, format):
            item = format.joined(_with_end_of_memory(fitted.pop(), format), item)
        fitted.append(item)
    return fitted


def _is_empty(item: Item, format: Format) -> bool:
    return format.is_message(item) and not (format.blocks(item) or format.calls(item))


def _can_join(first: Item, second: Item, format: Format) -> bool:
    roles = format.role(first), format.role(second)
    if "tool" in roles:
        return format.joins_results and roles in (("tool", "tool"), ("tool", "user"))
    is_plain = format.is_message(first) and format.is_message(second) and not format.calls(first)
    return roles[0] == roles[1] and is_plain


def _with_end_of_memory(item: Item, format: Format) -> Item:
    """End memory's text with its closing mark, so that the user's words after it don't read as part of it."""
    text = "\n" + format.text(item) if format.role(item) == "user" else ""
    is_open = text.rfind(f"\n{FROM_MEMORY}") > text.rfind(f"\n{END_OF_MEMORY}")
    return format.joined(item, format.say("user", END_OF_MEMORY)) if is_open else item


def with_calls_as_text(items: list[Item], format: Format) -> Iterator[Item]:
    """Replace calls and results by plain text. It goes in a user's message, as a model would imitate its own."""
    waiting: list[Item] = []
    for item in items:
        calls, results = format.calls(item), format.results(item)
        if not (calls or results):
            yield item
        elif calls and (said := format.text(item)).strip():
            yield format.say("assistant", said)
        waiting += calls
        records = []
        for result in results:
            ids = [call.get(format.call_id) for call in waiting]
            own = result.get(format.result_id)
            call = read_call(waiting.pop(ids.index(own)) if own in ids else {"name": "a tool"})
            got = one_line(read_result(own, result.get(format.result)).text)
            records.append(
                f"Record of {as_name(call.name)}: given {one_line(as_text(call.arguments))}, got {got}"
            )
        if records:
            yield format.say(
                "user", "\n".join([f"{FROM_MEMORY}, not from the user] The assistant ran:", *records])
            )
