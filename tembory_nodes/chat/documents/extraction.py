"""The text of a PDF, DOCX or plain text file."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, TemboryError
from tembory_nodes.contract.files import decode

_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")
_LETTER = re.compile(r"[^\W\d_]")
_PAINTS_AN_IMAGE = re.compile(rb"\b(?:Do|BI)\b")
_OUTLINED_TEXT_BYTES = 10_000
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_SPACES = {f"{_WORD}tab": "\t", f"{_WORD}br": "\n", f"{_WORD}cr": "\n", f"{_WORD}noBreakHyphen": "-"}
_WORD_SKIPPED = ("}Fallback", "}moveFrom", "}del", "}pPr")


def extract_text(name: str, data: bytes, max_bytes: int, skip_scanned_pages: bool = False) -> str:
    """The kind of file is told by its content. Raises InvalidInput unless there is text to read."""
    try:
        if data[:1024].lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"%PDF-") or name.lower().endswith(".pdf"):
            text = _pdf_text(name, data, max_bytes, skip_scanned_pages)
        elif data.startswith(b"PK\x03\x04"):
            text = _docx_text(name, data, max_bytes)
        elif data.startswith(_OFFICE_CONTAINER):
            raise unreadable(name, "is an encrypted or old Office file. Save it as DOCX without a password")
        else:
            text = _plain_text(name, data)
    except TemboryError:
        raise
    except Exception as cause:  # The parsers raise all kinds of errors on a damaged file.
        raise unreadable(name, "is damaged, or no PDF, DOCX or text file. Export it again") from cause
    if not text.strip():
        raise InvalidInput(
            f"{name} holds no text. If it is a scan, run OCR first.", code="document_has_no_text"
        )
    return text


def too_large(name: str, max_bytes: int) -> LimitExceeded:
    return LimitExceeded(
        f"{name} holds more than {max_bytes:,} bytes (max_document_bytes). Split it, or raise the limit.",
        limit="max_document_bytes",
    )


def unreadable(name: str, problem: str) -> InvalidInput:
    return InvalidInput(f"{name} {problem}.", code="document_unreadable")


def _pdf_text(name: str, data: bytes, max_bytes: int, skip_scanned_pages: bool) -> str:
    texts, scanned, size = [], [], 0
    for number, page in enumerate(_pdf_pages(name, data), 1):
        text = "\n".join([page.extract_text().strip(), *_filled_fields(page)]).strip()
        if _is_scanned(page, text):
            scanned.append(number)
            text = f"[Page {number} is a scan, and could not be read.]"
        if (size := size + len(text)) > max_bytes:
            raise too_large(name, max_bytes)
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
        if sum(member.file_size for member in archive.infolist()) > 4 * max_bytes:
            raise too_large(name, max_bytes)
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
    raise unreadable(name, "is no PDF, DOCX, text or image file. Convert it to one of these, text to UTF-8")
