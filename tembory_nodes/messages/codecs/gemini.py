"""The contents of Gemini's own API. A call may have no id, and its result then follows from the order."""

from collections.abc import Iterable, Iterator

from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.parts import present, read_arguments, read_result, sourced, text_of
from tembory_nodes.messages.types import Call, Item, Message, Role

FORMAT = "gemini"
_ROLES: dict[str, Role] = {"model": "assistant", "system": "system"}


def decode(items: Iterable[Item]) -> list[Message]:
    return [message for item in items for message in _read(item)]


def _read(item: Item) -> Iterator[Message]:
    """The results in an item are messages of their own, and come first."""
    results = [part for part in item["parts"] if "functionResponse" in part]
    others = [part for part in item["parts"] if "functionResponse" not in part]
    speaks = not results or bool(text_of(others))
    for part in results:
        # An image with no words beside it belongs to the results, and starts no turn.
        beside = others if part is results[-1] and not speaks else []
        yield sourced(_read_result(part["functionResponse"]), FORMAT, item | {"parts": [part, *beside]})
    if speaks:
        role = _ROLES.get(item.get("role", ""), "user")
        said = [part for part in others if not part.get("thought")]
        text = text_of(said, between="" if role == "assistant" else "\n")
        calls = tuple(_read_call(part) for part in others if "functionCall" in part and role == "assistant")
        yield sourced(Message(role, text, calls=calls), FORMAT, item | {"parts": others})


def _read_call(part: Item) -> Call:
    asked, signature = part["functionCall"], part.get("thoughtSignature")
    further = {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}
    return Call(
        text_of(asked.get("id")), str(asked["name"] or ""), read_arguments(asked.get("args")), further
    )


def _read_result(answer: Item) -> Message:
    """Gemini requires a response to be an object, so this unwraps what clients put around the tool's result."""
    response, call_id = answer.get("response", {}), answer.get("id")
    match response:
        case {"error": {"details": str(error)} | str(error)} if len(response) == 1:
            return read_result(call_id, error, is_error=True)
        case {"result": value} | {"output": value} | {"content": value} if len(response) == 1:
            return read_result(call_id, value)
    return read_result(call_id, response)


def encode(messages: Iterable[Message]) -> list[Item]:
    """No call ids are written, so results must come in the order of their calls."""
    items = []
    names: dict[str, str] = {}
    for message in messages:
        names |= {call.id: call.name for call in message.calls}
        if message.source[0] == FORMAT:
            items.append(message.source[1][0])
        elif message.role == "tool":
            response = {"error" if message.is_error else "result": message.text}
            answer = {"name": names[message.call_id], "response": response}
            items.append({"role": "user", "parts": [{"functionResponse": answer}]})
        else:
            role = "model" if message.role == "assistant" else message.role
            items.append({"role": role, "parts": _parts(message)})
    return items


def _parts(message: Message) -> list[Item]:
    parts: list[Item] = [{"text": message.text}] if message.text or not message.calls else []
    parts += [{"inlineData": {"mimeType": one.media_type, "data": one.base64}} for one in message.images]
    for call in message.calls:
        asked = {"name": call.name, "args": call.arguments if isinstance(call.arguments, dict) else {}}
        signature = at_path(call.provider_fields, "extra_content.google.thought_signature")
        parts.append(present(functionCall=asked, thoughtSignature=signature))
    return parts
