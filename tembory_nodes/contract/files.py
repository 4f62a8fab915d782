"""Files as people save them, and the files that ship with the package."""

import codecs
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def shipped(folder: str) -> Path:
    """`sql` or `node_schemas`: inside the package when installed, and beside it in a checkout."""
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


def encoding_of(start: bytes) -> str:
    """The Unicode encoding of a file that begins with these bytes, with or without a byte order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    """Raises UnicodeDecodeError if the bytes are in no Unicode encoding."""
    return data.decode(encoding_of(data))
