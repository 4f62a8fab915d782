"""The documents that an item names or holds, and the text of a PDF, DOCX or plain file."""

import base64
import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from pydantic import field_validator
from pydantic_settings import NoDecode

from tembory_nodes.contract.errors import AccessDenied, InvalidInput, LimitExceeded, NotFound, TemboryError
from tembory_nodes.contract.files import decode
from tembory_nodes.contract.settings import Configured
from tembory_nodes.contract.turns import Attachment
from tembory_nodes.messages.types import Image

_IMAGE_MARKS = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")
_LETTER = re.compile(r"[^\W\d_]")
_PAINTS_AN_IMAGE = re.compile(rb"\b(?:Do|BI)\b")
_OUTLINED_TEXT_BYTES = 10_000
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_SPACES = {f"{_WORD}tab": "\t", f"{_WORD}br": "\n", f"{_WORD}cr": "\n", f"{_WORD}noBreakHyphen": "-"}
_WORD_SKIPPED = ("}Fallback", "}moveFrom", "}del", "}pPr")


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
    unread: tuple[str, ...] = ()
    """Sentences for the user about what the text leaves out, such as pictures. Each names the document."""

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
    skip_scanned_pages: bool

    def read_all(self, value: Any) -> list[Document]:
        """A document is a path, or an object with `path`, `text`, or `data` in base64."""
        return [self._read(source) for source in (value if isinstance(value, list | tuple) else [value])]

    def read_context(self, path: str, from_item: bool) -> str:
        data = self._load(_allowed(path) if from_item else Path(path).expanduser(), path)
        return _extract_text(Path(path).name, data, self.max_bytes, self.skip_scanned_pages)

    def _read(self, source: Any) -> Document:
        fields = {"path": str(source)} if isinstance(source, str | Path) else source
        if not isinstance(fields, Mapping) or not fields.keys() & {"path", "text", "data"}:
            raise _unreadable(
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
        return Document(name, document_id, _extract_text(name, data, self.max_bytes, self.skip_scanned_pages))

    def _content(self, name: str, fields: Mapping[str, Any]) -> bytes:
        if isinstance(data := fields.get("data"), str):
            data = self._from_base64(name, data)
        elif isinstance(fields.get("text"), str):
            data = fields["text"].encode(errors="replace")
        elif fields.get("path"):
            return self._load(_allowed(str(fields["path"])), str(fields["path"]))
        if not isinstance(data, bytes):
            raise _unreadable(name, "has no content. Give its path or its data")
        _check_size(name, len(data), self.max_bytes)
        return data

    def _from_base64(self, name: str, encoded: str) -> bytes:
        _check_size(name, (len(encoded) - 200) / 1.4, self.max_bytes)
        encoded = "".join(encoded.rpartition(";base64,")[2].split())
        try:
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
        except ValueError:
            raise _unreadable(f"The data of {name}", "is not base64. Pass plain text as `text`") from None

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


def _extract_text(name: str, data: bytes, max_bytes: int, skip_scanned_pages: bool) -> str:
    """The kind of file is told by its content. Raises InvalidInput unless there is text to read."""
    try:
        if data[:1024].lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"%PDF-") or name.lower().endswith(".pdf"):
            text = _pdf_text(name, data, max_bytes, skip_scanned_pages)
        elif data.startswith(b"PK\x03\x04"):
            text = _docx_text(name, data, max_bytes)
        elif data.startswith(_OFFICE_CONTAINER):
            raise _unreadable(name, "is an encrypted or old Office file. Save it as DOCX without a password")
        else:
            text = _plain_text(name, data)
    except TemboryError:
        raise
    except Exception as cause:  # The parsers raise all kinds of errors on a damaged file.
        raise _unreadable(name, "is damaged, or no PDF, DOCX or text file. Export it again") from cause
    if not text.strip():
        raise InvalidInput(
            f"{name} holds no text. If it is a scan, run OCR first.", code="document_has_no_text"
        )
    return text


def _check_size(name: str, size: float, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitExceeded(
            f"{name} holds more than {max_bytes:,} bytes (max_document_bytes). Split it, or raise the limit.",
            limit="max_document_bytes",
        )


def _unreadable(name: str, problem: str) -> InvalidInput:
    return InvalidInput(f"{name} {problem}.", code="document_unreadable")


def _pdf_text(name: str, data: bytes, max_bytes: int, skip_scanned_pages: bool) -> str:
    texts, scanned, size = [], [], 0
    for number, page in enumerate(_pdf_pages(name, data), 1):
        text = "\n".join([page.extract_text().strip(), *_filled_fields(page)]).strip()
        if _is_scanned(page, text):
            scanned.append(number)
            text = f"[Page {number} is a scan, and could not be read.]"
        _check_size(name, size := size + len(text), max_bytes)
        texts += [text] if text else []
    if scanned and (len(scanned) == len(texts) or not skip_scanned_pages):
        pages = ", ".join(map(str, scanned[:20])) + (" and more" if len(scanned) > 20 else "")
        other_way = "attach the pages as images" if len(scanned) == len(texts) else "set skipScannedPages"
        raise InvalidInput(
            f"{name} has no text on page {pages}: it is a scan, or its font can't be read. "
            f"Run OCR first, or {other_way}.",
            code="document_has_no_text",
            pages=scanned,
        )
    return "\n\n".join(texts)


def _pdf_pages(name: str, data: bytes) -> Any:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    # A PDF that only restricts printing or copying opens with the empty password.
    if not reader.is_encrypted or reader.decrypt(""):
        return list(reader.pages)
    raise InvalidInput(f"{name} is encrypted. Save a copy without a password.", code="document_encrypted")


def _filled_fields(page: Any) -> list[str]:
    """What was typed into a form is not among the page's text."""
    lines = []
    for annotation in page.annotations or ():
        widget = annotation.get_object()
        if not isinstance(widget, dict) or widget.get("/Subtype") != "/Widget":
            continue
        field = widget if "/T" in widget or "/Parent" not in widget else widget["/Parent"]
        value = field["/V"] if "/V" in field else ""  # noqa: SIM401 - Only indexing follows a reference.
        values = [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
        if shown := ", ".join(one.removeprefix("/") if field.get("/FT") == "/Btn" else one for one in values):
            lines.append(f"[Form field {field.get('/TU') or field.get('/T', '')}: {shown}]")
    return list(dict.fromkeys(lines))  # A group of radio buttons is one field.


def _is_scanned(page: Any, text: str) -> bool:
    """A blank page is no scan. A picture with only a page number on it is."""
    if len(_UNPRINTABLE.findall(text)) * 4 > len(text):
        return True
    if _LETTER.search(text) or len(text) > 8:
        return False
    contents = page.get_contents()
    drawing = b"" if contents is None else contents.get_data()
    return len(drawing) > _OUTLINED_TEXT_BYTES or _PAINTS_AN_IMAGE.search(drawing) is not None


def _docx_text(name: str, data: bytes, max_bytes: int) -> str:
    import docx
    from docx.oxml.parser import parse_xml

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(name, sum(member.file_size for member in archive.infolist()) / 4, max_bytes)
    document = docx.Document(io.BytesIO(data))
    margins: dict[str, list[Any]] = {"header": [], "footer": [], "footnotes": [], "endnotes": []}
    for relation in document.part.rels.values():
        if (kind := relation.reltype.rpartition("/")[2]) in margins:
            margins[kind].append(parse_xml(relation.target_part.blob))
    parts = [*margins.pop("header"), document.element, *(part for rest in margins.values() for part in rest)]
    texts = ("".join(_word_text(part)).strip() for part in parts)
    return "\n".join(text for text in dict.fromkeys(texts) if text)


def _word_text(element: Any) -> Iterator[str]:
    """Walks the XML, as python-docx's own paragraphs leave out text boxes, forms and tracked insertions."""
    for child in element.iterchildren("*"):
        if child.tag == f"{_WORD}t":
            yield child.text or ""
        elif child.tag == f"{_WORD}tc":
            yield " ".join("".join(_word_text(child)).split()) + " | "
        elif not child.tag.endswith(_WORD_SKIPPED):
            yield _WORD_SPACES.get(child.tag, "")
            yield from _word_text(child)
            yield "\n" if child.tag in (f"{_WORD}p", f"{_WORD}tr") else ""


def _plain_text(name: str, data: bytes) -> str:
    with suppress(UnicodeError):
        text = decode(data)
        sample = text[:100_000]
        if len(_UNPRINTABLE.findall(sample)) * 20 <= len(sample):
            return re.sub(r"\r\n?", "\n", text)
    raise _unreadable(name, "is no PDF, DOCX, text or image file. Convert it to one of these, text to UTF-8")
