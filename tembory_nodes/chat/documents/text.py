"""Text files."""

import re

from tembory_nodes.contract.files import decode

UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")


def plain_text(data: bytes) -> str | None:
    """None if the bytes are no text."""
    try:
        text = decode(data)
    except UnicodeError:
        return None
    sample = text[:100_000]
    return re.sub(r"\r\n?", "\n", text) if len(UNPRINTABLE.findall(sample)) * 20 <= len(sample) else None
