"""The documents that an item names or holds."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from pydantic import field_validator
from pydantic_settings import NoDecode

from tembory_nodes.chat.documents.extraction import extract_text, too_large, unreadable
from tembory_nodes.contract.errors import AccessDenied, InvalidInput, NotFound
from tembory_nodes.contract.settings import Configured
from tembory_nodes.contract.turns import Attachment
from tembory_nodes.messages.types import Image

_IMAGE_MARKS = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


class DocumentSettings(Configured):
    document_folders: Annotated[list[Path] | None, NoDecode] = None
    """The folders whose files an item may name. By default, the working folder."""

    @field_validator("document_folders", mode="before")
    @classmethod
    def _split(cls, folders: Any) -> Any:
        return [part for part in folders.split(os.pathsep) if part] if isinstance(folders, str) else folders


@dataclass(frozen=True)
class Document:
    name: str
    id: str
    text: str
    image: Image | None = None

    def quoted(self) -> str:
        """The fence is longer than any in the text, so the document can't pose as the prompt."""
        longest = max(map(len, re.findall(r"(?m)^ {0,3}(`{3,})", self.text)), default=2)
        fence = "`" * (longest + 1)
        return f"Filename: {self.name}\nuuid: {self.id}\nContent of file:\n{fence}\n{self.text}\n{fence}"

    def attachment(self) -> Attachment:
        media_type = self.image.media_type if self.image else None
        return Attachment(name=self.name, id=self.id, media_type=media_type, text=self.text)


@dataclass(frozen=True)
class DocumentReader:
    max_bytes: int
    skip_scanned_pages: bool = False

    def read_all(self, value: Any) -> list[Document]:
        """A document is a path, or an object with `path`, `text`, or `data` in base64."""
        return [self._read(source) for source in (value if isinstance(value, list | tuple) else [value])]

    def read_context(self, path: str, from_item: bool) -> str:
        data = self._load(_allowed(path) if from_item else Path(path).expanduser(), path)
        return extract_text(Path(path).name, data, self.max_bytes, self.skip_scanned_pages)

    def _read(self, source: Any) -> Document:
        fields = {"path": str(source)} if isinstance(source, str | Path) else source
        if not isinstance(fields, Mapping) or not fields.keys() & {"path", "text", "data"}:
            raise unreadable(
                "A document", "must be a path, or an object with `path`, `text`, or `data` in base64"
            )
        name = fields.get("name") or fields.get("fileName") or Path(str(fields.get("path", ""))).name
        name = " ".join(str(name).split()) or "document"
        data = self._content(name, fields)
        # The id comes from the content, so a retry builds the same prompt.
        given = fields.get("uuid") or fields.get("id") or UUID(bytes=sha256(data).digest()[:16], version=4)
        document_id = " ".join(str(given).split())
        for media_type, mark in _IMAGE_MARKS.items():
            if mark.match(data):
                return Document(
                    name, document_id, "[An image.]", Image(media_type, base64.b64encode(data).decode())
                )
        if isinstance(text := fields.get("text"), str) and text.strip():
            return Document(name, document_id, text)
        return Document(name, document_id, extract_text(name, data, self.max_bytes, self.skip_scanned_pages))

    def _content(self, name: str, fields: Mapping[str, Any]) -> bytes:
        if isinstance(data := fields.get("data"), str):
            data = self._from_base64(name, data)
        elif isinstance(fields.get("text"), str):
            data = fields["text"].encode(errors="replace")
        elif fields.get("path"):
            return self._load(_allowed(str(fields["path"])), str(fields["path"]))
        if not isinstance(data, bytes):
            raise unreadable(name, "has no content. Give its path or its data")
        if len(data) > self.max_bytes:
            raise too_large(name, self.max_bytes)
        return data

    def _from_base64(self, name: str, encoded: str) -> bytes:
        if len(encoded) > self.max_bytes * 1.4 + 200:
            raise too_large(name, self.max_bytes)
        encoded = "".join(encoded.rpartition(";base64,")[2].split())
        try:
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
        except ValueError:
            raise unreadable(f"The data of {name}", "is not base64. Pass plain text as `text`") from None

    def _load(self, path: Path, shown: str) -> bytes:
        try:
            if not path.is_file():
                raise NotFound(
                    f"There is no file at {shown[:300]}. Check the path.", code="document_not_found"
                )
            if path.stat().st_size > self.max_bytes:
                raise too_large(shown, self.max_bytes)
            return path.read_bytes()
        except OSError as error:
            message = f"Cannot read {shown[:300]}: {error.strerror}. Check the path and its permissions."
            raise InvalidInput(message, code="document_unreadable") from None


def _allowed(given: str) -> Path:
    """The real path, if it lies in an allowed folder, and is neither hidden nor the settings file."""
    folders = DocumentSettings.load().document_folders
    if folders is None:
        folders = [Path.cwd()] if Path.cwd().name else []  # The root of a container is too much.
    roots = [folder.expanduser().resolve() for folder in folders]
    settings_file = Path(os.environ.get("TEMBORY_CONFIG") or "tembory.toml").resolve()
    try:
        candidates = [Path(os.path.realpath(base / given)) for base in (*roots, Path.cwd())]
    except ValueError:
        candidates = []
    allowed = [
        path
        for path in candidates
        for root in roots
        if path.is_relative_to(root) and path != settings_file
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    if not allowed:
        raise AccessDenied(
            f"{given[:300]!r} is hidden, or outside the folders that an item may name. "
            "Move the file, or add its folder to document_folders (TEMBORY_DOCUMENT_FOLDERS).",
            code="document_not_allowed",
        )
    return next(filter(os.path.isfile, allowed), allowed[0])
