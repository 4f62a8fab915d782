"""Between turns and the items of OpenAI's Responses API, which the Agents SDK uses for every model."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text
from tembory_nodes.memory.messages import turns_from_messages

Item = dict[str, Any]
Message = dict[str, Any]

_ENVELOPE = {"type", "id", "call_id", "status", "name", "provider_data"}
_RESULTS = ("output", "outputs", "result", "results")


def is_input(item: Item) -> bool:
    return item.get("role") == "user"


def is_answer(item: Item) -> bool:
    return item.get("role") == "assistant"


def is_result(item: Item) -> bool:
    return str(item.get("type")).endswith("_call_output")


def is_call(item: Item) -> bool:
    return str(item.get("type")).endswith("_call")


def turn_of(items: Iterable[Item]) -> Turn | None:
    """The one turn that these items make. Reasoning and system messages are no part of it."""
    messages: list[Message] = []
    for item in items:
        if is_call(item):
            if not messages or "tool_calls" not in messages[-1]:
                messages.append({"role": "assistant", "tool_calls": []})
            messages[-1]["tool_calls"].append(_call(item))
        if is_result(item) or (
            is_call(item) and "call_id" not in item
        ):  # A hosted tool's call holds its result.
            result = next((item[name] for name in _RESULTS if item.get(name) is not None), item.get("status"))
            messages.append({"role": "tool", "tool_call_id": _call_id(item), "content": result})
        elif is_input(item) or is_answer(item):
            messages.append({"role": item["role"], "content": _content(item.get("content"))})
    return next(iter(turns_from_messages(messages)), None)


def items_of_turn(turn: Turn) -> list[Item]:
    """A turn that has not ended. `turn_of` reverses it, so a call that has no result gets none."""
    items: list[Item] = [{"role": "user", "content": turn.input}] if turn.input else []
    if turn.output:
        items.append({"role": "assistant", "content": turn.output})
    for _, together in groupby(turn.tools, key=lambda call: call.round):
        calls = list(together)
        for call in calls:
            function = {"name": call.name, "arguments": as_text(call.arguments)}
            items.append(_call_item({**call.provider_fields, "id": call.id, "function": function}))
        items += [_result_item(call.id, as_text(call.result)) for call in calls if call.has_result]
    return items


def items_of(messages: Iterable[Message]) -> Iterator[Item]:
    """From Chat Completions messages."""
    for message in messages:
        if message["role"] == "tool":
            yield _result_item(message["tool_call_id"], message["content"])
        elif "tool_calls" in message:
            yield from map(_call_item, message["tool_calls"])
        else:
            yield message


def _call_id(item: Item) -> Any:
    return item.get("call_id") or item.get("id")


def _call(item: Item) -> Message:
    arguments = item.get("arguments", {key: item[key] for key in item if key not in (*_ENVELOPE, *_RESULTS)})
    function = {"name": item.get("name") or item["type"].removesuffix("_call"), "arguments": arguments}
    call = {"id": _call_id(item), "function": function}
    if signature := (item.get("provider_data") or {}).get("thought_signature"):
        call["extra_content"] = {"google": {"thought_signature": signature}}
    return call


def _call_item(call: Message) -> Item:
    item = {"type": "function_call", "call_id": call["id"], **call["function"]}
    if signature := call.get("extra_content", {}).get("google", {}).get("thought_signature"):
        item["provider_data"] = {"thought_signature": signature}
    return item


def _result_item(call_id: str | None, output: str) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [{"text": part.get("text") or part.get("refusal")} for part in content]
