"""The chat node's history. A call's `contextId` carries what the provider wants back."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from tembory_nodes.messages.parts import read_message, read_result, sourced, text_of
from tembory_nodes.messages.types import Call, Item, Message

FORMAT = "history"
_PACKED = "ctx1."


def timestamp(at: datetime | None = None) -> str:
    return (at or datetime.now(UTC)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def decode(items: Iterable[Item]) -> list[Message]:
    return [message for item in items for message in _read(item)]


def _read(item: Item) -> Iterator[Message]:
    if item["role"] == "tool":
        for answer in item["toolResponses"] or ():
            response = answer["response"]
            result = read_result(answer.get("id"), text_of(response.get("content")), response.get("isError"))
            yield sourced(result, FORMAT, item | {"toolResponses": [answer]})
        return
    message = read_message(item, item.get("toolCalls"))
    for call, request in zip(message.calls, item.get("toolCalls") or (), strict=False):
        provider_fields, opaque = _unpacked(request.get("contextId"))
        call.provider_fields |= provider_fields
        message.opaque |= opaque
    yield sourced(message, FORMAT, item)


def _unpacked(context_id: object) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(context_id, str) and context_id.startswith(_PACKED):
        with suppress(ValueError, TypeError, RecursionError):
            provider_fields, opaque = json.loads(base64.urlsafe_b64decode(context_id.removeprefix(_PACKED)))
            return dict(provider_fields), dict(opaque)
    return {}, {}


def encode(messages: Iterable[Message]) -> list[Item]:
    items: list[Item] = []
    names: dict[str, str] = {}
    for message in messages:
        for call in message.calls:
            names[call.id] = call.name
        item = message.source[1][0] if message.source[0] == FORMAT else _item(message, names)
        if message.role == "tool" and items and items[-1]["role"] == "tool":
            items[-1] = items[-1] | {"toolResponses": items[-1]["toolResponses"] + item["toolResponses"]}
        else:
            items.append(item)
    return items


def _item(message: Message, names: dict[str, str]) -> Item:
    item: Item = {"role": message.role, "text": message.text}
    if message.role == "tool":
        item = {"role": "tool", "toolResponses": [tool_response(names.get(message.call_id, ""), message)]}
    elif message.role == "user":
        item["attachments"], item["attachmentsTexts"] = [], []
    elif message.role == "assistant":
        calls = enumerate(message.calls)
        item["toolCalls"] = [_call(call, {} if index else message.opaque) for index, call in calls]
    if message.role != "system":
        item["environment"] = "chat"
    return item | {"dateTime": message.at} if message.at else item


def tool_response(name: str, answer: Message) -> Item:
    response = {"isError": answer.is_error, "content": [{"type": "text", "text": answer.text}]}
    return {"name": name, "id": answer.call_id, "response": response}


def _call(call: Call, opaque: dict[str, Any]) -> Item:
    context_id = call.id
    if call.provider_fields or opaque:
        carried = json.dumps([call.provider_fields, opaque]).encode()
        context_id = _PACKED + base64.urlsafe_b64encode(carried).decode()
    return {"name": call.name, "arguments": call.arguments, "contextId": context_id, "id": call.id}
