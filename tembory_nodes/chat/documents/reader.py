"""The documents that an item names or holds."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import UUID

from tembory_nodes.chat.documents.formats import is_parsed, read_file
from tembory_nodes.chat.documents.paths import allowed_path
from tembory_nodes.chat.documents.process import read_in_process
from tembory_nodes.chat.documents.reading import Limits, Reading, unreadable
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, NotFound
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Attachment
from tembory_nodes.messages.images import image_of
from tembory_nodes.messages.types import Image


@dataclass(frozen=True)
class Document:
    name: str
    id: str
    text: str
    image: Image | None = None
    unread: tuple[str, ...] = ()
    """Sentences for the user about what the text leaves out, such as pictures. Each names the document."""

    def quoted(self) -> str:
        """The document in a fence that is longer than any in its text, so that it can't pose as part of the
        prompt.
        """
        longest = max(map(len, re.findall(r"(?m)^ {0,3}(`{3,})", self.text)), default=2)
        fence = "`" * (longest + 1)
        return f"Filename: {self.name}\nuuid: {self.id}\nContent of file:\n{fence}\n{self.text}\n{fence}"

    def attachment(self) -> Attachment:
        media_type = self.image.media_type if self.image else None
        return Attachment(name=self.name, id=self.id, media_type=media_type, text=self.text)


@dataclass(frozen=True)
class DocumentReader:
    max_bytes: int
    skip_scanned_pages: bool

    def read_all(self, value: Any) -> list[Document]:
        """A document is a path, or an object with `path`, `text`, or `data` in base64."""
        return [self._read(source) for source in (value if isinstance(value, list | tuple) else [value])]

    def read_context(self, path: str, from_item: bool) -> tuple[str, tuple[str, ...]]:
        """The text, and the sentences about what it leaves out."""
        data = self._load(allowed_path(path) if from_item else Path(path).expanduser(), path)
        return self._extract(Path(path).name, data)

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
        if image := image_of(data):
            return Document(name, document_id, "[An image.]", image)
        if isinstance(text := fields.get("text"), str) and text.strip():
            return Document(name, document_id, text)
        text, unread = self._extract(name, data)
        return Document(name, document_id, text, unread=unread)

    def _extract(self, name: str, data: bytes) -> tuple[str, tuple[str, ...]]:
        scale = max(1, self.max_bytes / Settings.model_fields["max_document_bytes"].default)
        reading = Reading(name, Limits(self.max_bytes, scale), self.skip_scanned_pages)
        if is_parsed(name, data):
            return read_in_process(data, reading)
        return read_file(data, reading), reading.unread()

    def _content(self, name: str, fields: Mapping[str, Any]) -> bytes:
        if isinstance(data := fields.get("data"), str):
            data = self._from_base64(name, data)
        elif isinstance(fields.get("text"), str):
            data = fields["text"].encode(errors="replace")
        elif fields.get("path"):
            return self._load(allowed_path(str(fields["path"])), str(fields["path"]))
        if not isinstance(data, bytes):
            raise unreadable(name, "has no content. Give its path or its data")
        _check_size(name, len(data), self.max_bytes)
        return data

    def _from_base64(self, name: str, encoded: str) -> bytes:
        _check_size(name, (len(encoded) - 200) / 1.4, self.max_bytes)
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
            _check_size(shown, path.stat().st_size, self.max_bytes)
            return path.read_bytes()
        except OSError as error:
            message = f"Cannot read {shown[:300]}: {error.strerror}. Check the path and its permissions."
            raise InvalidInput(message, code="document_unreadable") from None


def _check_size(name: str, size: float, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitExceeded(
            f"{name} holds more than {max_bytes:,} bytes (max_document_bytes). Split it, or raise the limit.",
            limit="max_document_bytes",
        )
