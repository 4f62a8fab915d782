"""What the model gets of an MCP tool's result: its text, its structured content and its images."""

from base64 import b64decode
from typing import Any, NamedTuple

from tembory_nodes.contract.settings import MIB
from tembory_nodes.contract.values import json_or, with_leaves
from tembory_nodes.messages.images import image_of
from tembory_nodes.messages.types import Image

_MOST_IMAGES = 10
_MOST_IMAGE_CHARS = 5 * MIB  # Anthropic's limit, which it applies to the base64 text.


class Illustrated(NamedTuple):
    """A result with images. Only the value is stored."""

    value: Any
    images: list[Image]


def read_result(result: Any) -> Illustrated:
    texts: list[str] = []
    images: list[Image] = []
    names: dict[str, str] = {}
    for part in result.content:
        holder = getattr(part, "resource", part)
        kind, data = getattr(holder, "mime_type", None), getattr(holder, "data", getattr(holder, "blob", ""))
        about = ", ".join(str(one) for one in (getattr(holder, "uri", None), kind) if one)
        if isinstance(text := getattr(holder, "text", None), str):
            texts.append(text)
        elif len(images) < _MOST_IMAGES and (image := _image(data)):
            images.append(image)
            texts.append(f"[image: {about}]")
        else:
            texts.append(f"[{part.type}: {about}, not shown]" if data else f"[{part.type}: {about}]")
        if data:
            names[data] = texts[-1]
    # Structured content may repeat a binary part, which is of no use as text.
    structured = with_leaves(result.structured_content, lambda leaf: names.get(leaf, leaf))
    return Illustrated(_value(texts, structured), images)


def _image(data: str) -> Image | None:
    """A provider refuses the whole request if an image is not what it is said to be."""
    try:
        return image_of(b64decode(data)) if len(data) <= _MOST_IMAGE_CHARS else None
    except ValueError:
        return None


def _value(texts: list[str], structured: Any) -> Any:
    """Combine the text and the structured content. Most servers say the same in both, and then the text is enough."""
    text = "\n".join(texts)
    if structured is None or (texts and structured in _readings(texts)):
        return text
    if not text:
        return structured
    # The tool's own fields stay at the top, where a policy's `failed_when` looks for them.
    has_room = isinstance(structured, dict) and "text" not in structured
    return {"text": text, **structured} if has_room else {"text": text, "structuredContent": structured}


def _readings(texts: list[str]) -> list[Any]:
    """The forms of structured content that would only repeat these texts.

    The Python SDK wraps a value that is not an object in `result`, and gives each entry of a list its own
    text.
    """
    parsed = [json_or(text, text) for text in texts]
    values = [texts, parsed, *([texts[0], parsed[0]] if len(texts) == 1 else [])]
    return [*values, *({"result": value} for value in values)]
