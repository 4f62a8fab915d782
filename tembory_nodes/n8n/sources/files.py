"""Recordings on disk, as people save them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.files import is_code_page, open_export
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.cursor import Cursor
from tembory_nodes.n8n.sources.documents import HOW_TO_EXPORT, ExportedExecution, Found, Scanner, Unreadable


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def read(self, settings: Settings) -> Iterator[Found]:
        """Yields at least one entry, so that no file is passed over in silence."""
        try:
            # A file that is cut off inside a character still has whole executions.
            with open_export(self.path, settings.max_recording_bytes, errors="replace") as text:
                found = None
                for found in Scanner(Cursor(text.read), settings).scan():
                    if isinstance(found, ExportedExecution) and is_code_page(text):
                        found = replace(found, guessed_encoding=True)
                    yield found
                if found is None:
                    text.seek(0)
                    yield Unreadable(_what_else(text.read(4096)))
        except InvalidInput as error:
            yield Unreadable(str(error))


def _what_else(start: str) -> str:
    if re.match(r"[^\n{]{0,40}session_id[^\n]{0,20}message", start, re.IGNORECASE):
        return "This is n8n's chat table, which holds no executions. Use `tembory conversations import`."
    if not start.strip():
        return f"The file is empty. {HOW_TO_EXPORT}"
    if start.lstrip().lower().startswith(("<!doctype html", "<html")):
        return f"This is a web page, not an n8n execution. {HOW_TO_EXPORT}"
    if re.match(r'\s*\{\s*"(?:status":\s*"error",\s*")?message":', start):
        return f"This is an error message, not an n8n execution. Check the API key. {HOW_TO_EXPORT}"
    return f"This is not an n8n execution. {HOW_TO_EXPORT}"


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
        # Opening a pipe would wait for ever. A link to nothing is kept, so that it is reported.
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if not os.access(path, os.F_OK) or path.is_file())
    yield from (Path(error.filename) for error in unreadable)
