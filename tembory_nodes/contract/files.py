"""Files as people save them, and the files that ship with the package."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TextIO

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded

_PACKAGE = Path(__file__).parent.parent
_UNICODE = ("ascii", "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be")))
# The Latin code pages of DOS, the old Mac and mainframes are left out, as short texts would be mistaken for them.
_CODE_PAGES = (
    *(f"cp125{n}" for n in range(8)),
    *(f"iso8859-{n}" for n in (2, 5, 6, 7)),
    *("koi8-r", "koi8-u", "cp866", "cp874", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_INTO_JAPANESE = b"\x1b$"  # ISO-2022-JP is all ASCII, and switches to Japanese with this escape.
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PGDMP", b"\xd0\xcf\x11\xe0")


def shipped(folder: str) -> Path:
    """`sql` or `node_schemas`: inside the package when installed, and beside it in a checkout."""
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


def open_text(source: IO[bytes], errors: str = "strict") -> TextIO:
    """The text of a seekable stream, in the encoding that it was saved in. Line ends stay as they are."""
    import chardet

    source.seek(0)
    # The sample is the start plus the blocks that are not ASCII, since in a large file those may come late.
    blocks = iter(lambda: source.read(64), b"")
    telling = (block for block in blocks if not block.isascii() or _INTO_JAPANESE in block)
    sample = next(blocks, b"") + b"".join(islice(telling, 256))
    source.seek(0)
    seven_bit = ("iso-2022-jp",) if _INTO_JAPANESE in sample else ()
    possible = _UNICODE + (seven_bit if sample.isascii() else _CODE_PAGES)
    encoding = chardet.detect(sample, include_encodings=possible, no_match_encoding="utf-8")["encoding"]
    return io.TextIOWrapper(source, encoding or "utf-8", errors, newline="")


def decode(data: bytes) -> str:
    """Raises UnicodeDecodeError if the bytes are no text."""
    return open_text(io.BytesIO(data)).read()


def is_code_page(text: TextIO) -> bool:
    """Whether the text is in a code page, which unlike Unicode can only be guessed."""
    return text.encoding.lower() not in _UNICODE


@contextmanager
def open_export(path: Path | None, max_bytes: int, errors: str = "strict") -> Iterator[TextIO]:
    """The text of a file given to replay or import, or else of standard input. Raises InvalidInput."""
    try:
        with ExitStack() as stack:
            source: IO[bytes] = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
            if not (path and path.is_file()):  # A pipe has no size, and can be read only once.
                piped, source = source, stack.enter_context(TemporaryFile())
                while source.tell() <= max_bytes and source.write(piped.read(io.DEFAULT_BUFFER_SIZE)):
                    pass
            if source.seek(0, io.SEEK_END) > max_bytes:
                raise LimitExceeded(
                    f"The file is larger than {max_bytes:,} bytes (max_recording_bytes). "
                    "Split it between executions or conversations, or raise the limit.",
                    limit="max_recording_bytes",
                )
            source.seek(0)
            if source.read(8).startswith(_ARCHIVES):
                raise InvalidInput("The file is an archive or a spreadsheet. Unpack it, or save it as text.")
            yield stack.enter_context(open_text(source, errors))
    except OSError as error:
        raise InvalidInput(f"The file can't be read: {error.strerror}.") from None
