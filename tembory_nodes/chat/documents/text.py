"""Text files."""

import io
import re

from tembory_nodes.chat.documents.reading import Reading
from tembory_nodes.contract.files import is_code_page, open_text

UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")


def plain_text(data: bytes, reading: Reading) -> str | None:
    """None if the bytes are no text."""
    try:
        text = (source := open_text(io.BytesIO(data))).read()
    except UnicodeError:
        return None
    sample = text[:100_000]
    if len(UNPRINTABLE.findall(sample)) * 20 > len(sample):
        return None
    text = re.sub(r"\r\n?", "\n", text)
    # UTF-16 and UTF-32 are named with their byte order only if no BOM told it.
    if not is_code_page(source) and not source.encoding.lower().endswith(("-le", "-be")):
        return text
    doubt = f"letters and signs, as the encoding was guessed to be {source.encoding}"
    return f"{text.rstrip(chr(10))}\n{reading.doubt(doubt)}"
