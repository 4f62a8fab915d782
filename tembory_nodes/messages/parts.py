"""What the formats have in common: roles, content, calls and results, each in all its usual spellings."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from tembory_nodes.contract.values import DEPTH_CEILING, as_text, check_depth, sendable, to_json_value
from tembory_nodes.messages.types import Call, Image, Item, Message, Role

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What decoding raises for an item of another shape. Each caller knows whom to blame."""
IMAGES_UNSEEN = "(You can't be shown the images.)"
ROLES: dict[str, Role] = {
    "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "tool": "tool",
    "function": "tool", "system": "system", "developer": "system",
}  # fmt: skip
_CALL_KEYS = ("id", "type", "index", "function", "custom", "name", "args", "arguments", "input")
_PLAIN_TYPES = frozenset({str, int, bool, type(None)})
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


def present(**fields: Any) -> Item:
    return {name: value for name, value in fields.items() if value is not None}


def without(item: Item, *names: str) -> Item:
    return {name: value for name, value in item.items() if name not in names}


def filled(item: Item, *left_out: str) -> Item:
    return {name: value for name, value in without(item, *left_out).items() if value}


def sourced(message: Message, format: str, *items: Item) -> Message:
    message.source = format, items
    return message


def blocks_of(content: Any, *types: str) -> list[Item]:
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") in types]


def text_of(content: Any, between: str = "\n", name_attachments: bool = False) -> str:
    """The words of a message. Images, sound and files are left out, or named as in `[image]`."""
    if isinstance(content, list):
        return between.join(filter(None, (_part_text(part, name_attachments) for part in content)))
    return "" if content is None else as_text(content)


def _part_text(part: Any, name_attachments: bool) -> str:
    if not isinstance(part, dict):
        return text_of(part)
    kind = str(part.get("type", "attachment")).removeprefix("input_").removesuffix("_url")
    if kind in ("thinking", "reasoning"):
        return ""
    if "text" in part or "refusal" in part:
        return text_of(part.get("text") or part.get("refusal"))
    return f"[{kind}]" if name_attachments else ""


def _images(content: Any) -> Iterable[Image]:
    for block in blocks_of(content, "image", "image_url", "input_image"):
        match block:
            case {"source": {"media_type": kind, "data": data}} | {"mime_type": kind, "base64": data}:
                yield Image(kind, data)
            case {"image_url": {"url": str(url)} | str(url)} if inline := _DATA_URL.fullmatch(url):
                yield Image(*inline.groups())


def with_images(message: Message) -> list[Item]:
    """The content as Chat Completions and LangChain spell it."""
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return [{"type": "text", "text": message.text}, *images]


def read_arguments(arguments: Any) -> Any:
    """A call's arguments as an object. Text that is no JSON object stays as it is."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        value = json.loads(arguments.strip() or "{}", parse_constant=int)  # int refuses NaN and Infinity.
        check_depth(value, DEPTH_CEILING // 2)
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments


def is_flat(arguments: Any) -> bool:
    """Whether pydantic's encoder, which is four times as fast, gives the same text as Python's. For floats it won't."""
    return isinstance(arguments, dict) and _PLAIN_TYPES.issuperset(map(type, arguments.values()))


def arguments_text(arguments: Any) -> str:
    try:
        if is_flat(arguments):
            return to_json(arguments).decode()
    except PydanticSerializationError:  # A lone surrogate.
        pass
    text = as_text(arguments)
    return as_text(sendable(arguments)) if "NaN" in text or "Infinity" in text else text


def read_call(request: Item) -> Call:
    kind = "custom" if request.get("custom") else "function"
    asked = request.get(kind) or request
    given = next((asked[name] for name in ("arguments", "args", "input") if name in asked), None)
    arguments = given if kind == "custom" else read_arguments(given)
    further = {} if asked is request else without(request, *_CALL_KEYS)
    return Call(text_of(request.get("id")), str(asked["name"] or ""), arguments, further, kind)


def read_result(call_id: Any, content: Any, is_error: Any = False) -> Message:
    """A tool's result as a message. A list of text blocks becomes its text, and any other list is data."""
    is_texts = isinstance(content, list) and all(isinstance(one, dict) and "text" in one for one in content)
    is_text = isinstance(content, str) or (is_texts and content)
    data = "" if is_text else to_json_value(content)
    text = text_of(content) if is_text else as_text(data)
    return Message("tool", text, call_id=text_of(call_id), is_error=bool(is_error), data=data)


def read_message(item: Item, calls: Sequence[Item] | None = None) -> Message:
    role = ROLES[str(item.get("role") or item["type"]).lower()]
    content = item.get("content", item.get("text"))
    if role == "tool":
        return read_result(item.get("tool_call_id"), content, item.get("status") == "error")
    asked = tuple(map(read_call, calls or ())) if role == "assistant" else ()
    text = text_of(content) or text_of(item.get("refusal"))
    return Message(role, text, tuple(_images(content)), asked, at=item.get("dateTime"))


def framed(content: Any, before: str, after: str, text_type: str = "text") -> Any:
    """A message's content, as a text or as blocks, with more text around it."""
    if not isinstance(content, list):
        return f"{before}{content or ''}{after}"
    lines = (before.removesuffix("\n"), after.removeprefix("\n"))  # Blocks are read as lines.
    first, last = ([{"type": text_type, "text": text}] if text else [] for text in lines)
    return [*first, *content, *last]
