"""The kinds of image that every provider takes, told by their content."""

import re
from base64 import b64encode

from tembory_nodes.messages.types import Image

_IMAGE_MARKS = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def image_of(data: bytes) -> Image | None:
    kind = next((kind for kind, mark in _IMAGE_MARKS.items() if mark.match(data)), None)
    return Image(kind, b64encode(data).decode()) if kind else None
