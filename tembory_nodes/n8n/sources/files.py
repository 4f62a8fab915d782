"""Recordings on disk, as people save them."""

import io
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tembory_nodes.contract.errors import NotFound, TemboryError
from tembory_nodes.contract.files import encoding_of
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.cursor import Cursor
from tembory_nodes.n8n.sources.documents import (
    HOW_TO_EXPORT,
    ExportedExecution,
    Found,
    Scanner,
    Unreadable,
)

_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class _TooLarge(TemboryError):
    """Ends the reading of a whole file, where other bad input ends one document."""


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def read(self, settings: Settings) -> Iterator[Found]:
        """Yields at least one entry, so that no file is passed over in silence."""
        try:
            yield from self._scan(settings)
        except _TooLarge:
            yield Unreadable(
                f"The file is larger than {settings.max_recording_bytes:,} bytes (max_recording_bytes). "
                "Split it, or raise the limit."
            )
        except OSError as error:
            yield Unreadable(f"The file can't be read: {error.strerror}.")

    def _scan(self, settings: Settings) -> Iterator[Found]:
        if self.path.stat().st_size > settings.max_recording_bytes:
            raise _TooLarge
        with self.path.open("rb") as stream:
            start = stream.peek(256)
            if start.startswith(_ARCHIVES):
                yield Unreadable("The file is compressed. Unpack it first.")
                return
            text = _Text(stream, encoding_of(start), settings.max_recording_bytes)
            found = None
            for found in Scanner(Cursor(text.read), settings).scan():
                if text.guessed and isinstance(found, ExportedExecution):
                    found = replace(found, guessed_encoding=True)
                yield found
        if found is None:
            is_chat_table = re.match(rb"[^\n{]{0,40}session_id[^\n]{0,20}message", start, re.IGNORECASE)
            yield Unreadable(_CHAT_TABLE if is_chat_table else f"{_what_else(start)} {HOW_TO_EXPORT}")


_CHAT_TABLE = "This is n8n's chat table, which holds no executions. Use `tembory conversations import`."


def _what_else(start: bytes) -> str:
    if not start.strip():
        return "The file is empty."
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "This is a web page, not an n8n execution."
    if re.match(rb'\s*\{\s*"(?:status":\s*"error",\s*")?message":', start):
        return "This is an error message, not an n8n execution. Check the API key."
    return "This is not an n8n execution."


class _Text:
    """Decodes a stream. Bytes that are no UTF-8 come from a Windows editor's "ANSI"."""

    def __init__(self, stream: io.BufferedReader, encoding: str, max_chars: int) -> None:
        self._utf8 = encoding.startswith("utf-8")
        errors = "surrogateescape" if self._utf8 else "replace"
        self._stream = io.TextIOWrapper(stream, encoding, errors, newline="")
        self._room = max_chars
        self.guessed = False

    def read(self, chars: int) -> str:
        text = self._stream.read(chars)
        # A pipe has no size to check beforehand.
        self._room -= len(text)
        if self._room < 0:
            raise _TooLarge
        if self._utf8 and not text.isascii():
            text, strays = _STRAY_BYTE.subn(_as_windows_1252, text)
            self.guessed |= strays > 0
        return text


def _as_windows_1252(stray: re.Match[str]) -> str:
    return stray[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def find_files(paths: Sequence[Path]) -> list[File]:
    """Each file once. Folders are searched to any depth, leaving out hidden ones. Raises NotFound."""
    files: dict[str, File] = {}
    for path in paths:
        if not path.exists():
            raise NotFound(f"There is no file or folder named {path}.")
        for file in _walk(path) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), File(file))
    return list(files.values())


def _walk(root: Path) -> Iterator[Path]:
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (path for name in sorted(names) if not _is_special(path := Path(folder, name)))
    yield from (Path(error.filename) for error in unreadable)


def _is_special(path: Path) -> bool:
    """Opening a pipe that lies in a folder would wait for ever."""
    try:
        return not stat.S_ISREG(path.stat().st_mode)
    except OSError:
        return False
