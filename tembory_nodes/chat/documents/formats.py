"""Tells a file's format by its content, and hands the file to that format's reader."""

import io
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import PurePath

from tembory_nodes.chat.documents.reading import Reading, damaged, encrypted, too_deep, unreadable
from tembory_nodes.chat.documents.text import plain_text
from tembory_nodes.contract.errors import InvalidInput, TemboryError, missing_extra

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPOUND = b"\xd0\xcf\x11\xe0"
_MAIL_HEADERS = re.compile(rb"(?:\xef\xbb\xbf)?(?:From .*\n)?((?:[!-9;-~]+:.*\n|[ \t].*\n)+)")
_SET_BY_MAILERS = {b"mime-version", b"received", b"message-id", b"content-type"}
_OFFICE_SUFFIXES = (".docx", ".docm", ".dotx", ".xlsx", ".xlsm", ".pptx")
_AS_DOCUMENT = "Save it as DOCX or PDF"
_AS_SLIDES = "Save it as PPTX or PDF"
_UNPACK = "Unpack it, and attach the files"
# What is not read, by a name that is found inside such a file, with the remedy.
_FOREIGN = {
    "WordDocument": ("a Word 97 document (.doc)", _AS_DOCUMENT),
    "PowerPoint Document": ("a PowerPoint 97 presentation (.ppt)", _AS_SLIDES),
    "__properties_version1.0": ("an Outlook message (.msg)", "Save it as .eml or PDF"),
    "application/vnd.oasis.opendocument.text": ("an OpenDocument text (.odt)", _AS_DOCUMENT),
    "application/vnd.oasis.opendocument.presentation": ("an OpenDocument presentation (.odp)", _AS_SLIDES),
    "application/vnd.oasis.opendocument.spreadsheet": ("an OpenDocument sheet (.ods)", "Save it as XLSX"),
    "application/vnd.oasis.opendocument.graphics": ("an OpenDocument drawing (.odg)", "Save it as PDF"),
    "application/epub+zip": ("an e-book (.epub)", "Save it as PDF"),
    "Index/Document.iwa": ("a Pages, Numbers or Keynote file", "Export it as PDF, DOCX or XLSX"),
    "visio/document.xml": ("a Visio drawing (.vsdx)", "Save it as PDF"),
}
_MEDIA = {
    "image": ("a picture", "Attach it on its own, as PNG or JPEG"),
    "audio": ("a sound recording", "Attach a transcript"),
    "video": ("a video", "Attach a transcript, or frames as PNG or JPEG"),
}
_ARCHIVES = {".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".tar"}


def is_parsed(name: str, data: bytes) -> bool:
    """Whether the file needs a parser, which may make something huge of it."""
    return data.startswith((*_ZIP, _COMPOUND)) or _is_pdf(name, data) or _is_mail(name, data)


def read_file(data: bytes, reading: Reading) -> str:
    """Raises InvalidInput unless there is text to read."""
    try:
        text = _read(data, reading)
    except (TemboryError, MemoryError, ImportError):
        raise
    except RecursionError:
        raise too_deep(reading.name, "its content", 100) from None
    except Exception as cause:  # The parsers raise all kinds of errors on a damaged file.
        raise damaged(reading.name) from cause
    if not re.sub(r"\[Not read: [^\]\n]*\]", "", text).strip():
        message = f"{reading.name} holds no text. If it is a scan, run OCR first."
        raise InvalidInput(" ".join([message, *reading.unread()]), code="document_has_no_text")
    return text


def _read(data: bytes, reading: Reading) -> str:
    if data.startswith(_ZIP):
        return _read_zip(data, reading)
    if data.startswith(_COMPOUND):
        return _read_compound(data, reading)
    if _is_mail(reading.name, data):
        from tembory_nodes.chat.documents.mail import read_mail

        return read_mail(data, reading, read_file)
    if _is_pdf(reading.name, data):
        from tembory_nodes.chat.documents.pdf import read_pdf

        return read_pdf(data, reading)
    if data.startswith(b"{\\rtf"):
        raise _foreign(reading, "a Rich Text document (.rtf)", _AS_DOCUMENT)
    if _is_signed_binary(data) or (text := plain_text(data, reading)) is None:
        raise _unknown(data, reading)
    return reading.counted(text) if reading.depth else text


def _is_pdf(name: str, data: bytes) -> bool:
    """A PDF may start with stray bytes, but a text that merely quotes the signature is not a PDF."""
    start = data[:1024].lstrip(b"\xef\xbb\xbf\0 \t\r\n")
    return start.startswith(b"%PDF-") or (name.lower().endswith(".pdf") and b"%PDF-" in start)


def _is_mail(name: str, data: bytes) -> bool:
    """A text that starts with From and To counts as mail only if it has a mailer's headers or is named .eml."""
    if not (headers := _MAIL_HEADERS.match(data[:100_000])):
        return False
    names = set(re.findall(rb"(?m)^([!-9;-~]+):", headers[1].lower()))
    is_addressed = bool(names & {b"from", b"to", b"subject"})
    return name.lower().endswith(".eml") or (is_addressed and bool(names & _SET_BY_MAILERS))


def _is_signed_binary(data: bytes) -> bool:
    """Whether the data has the signature of a media file or an archive.

    Quiet sound or a dark picture would pass for UTF-16 text. Short signatures are ignored, as a text may
    start so.
    """
    if b"\0" not in data[:1024]:
        return False
    import puremagic

    with suppress(puremagic.PureError):
        return any(
            len(found.byte_match.strip(b"\0")) >= 4
            and found.offset >= 0
            and (found.mime_type.partition("/")[0] in _MEDIA or found.extension in _ARCHIVES)
            for found in puremagic.magic_string(data)
        )
    return False


def _read_zip(data: bytes, reading: Reading) -> str:
    from tembory_nodes.chat.documents.package import Package

    package = Package(data, reading)
    kind = package.kind()
    if kind == "document":
        from tembory_nodes.chat.documents.docx import read_docx

        return read_docx(package, reading)
    if kind == "workbook":
        _need("openpyxl", reading)
        from tembory_nodes.chat.documents.sheets.xlsx import read_xlsx

        return read_xlsx(package, reading)
    if kind == "presentation":
        _need("pptx", reading)
        from tembory_nodes.chat.documents.pptx import read_pptx

        return read_pptx(package, reading)
    if kind == "binary workbook":
        return _read_other_workbook(data, reading)
    if known := next((_FOREIGN[name] for name in _FOREIGN if name == kind or name in package), None):
        raise _foreign(reading, *known)
    raise _foreign(reading, "a ZIP archive", _UNPACK)


def _read_compound(data: bytes, reading: Reading) -> str:
    """Read an OLE compound file. It holds an old Office format, or a new one that is encrypted."""
    import olefile

    try:
        container = olefile.OleFileIO(io.BytesIO(data))
    except (OSError, ValueError):
        raise unreadable(reading.name, "is an old Office file that can't be opened. Save it as PDF") from None
    if container.exists("EncryptedPackage") or container.exists("EncryptedSummary"):
        raise encrypted(reading.name)
    if container.exists("WordDocument") and container.openstream("WordDocument").read(12)[-1] & 1:
        raise encrypted(reading.name)
    if container.exists("Workbook") or container.exists("Book"):
        return _read_other_workbook(data, reading)
    known = next((_FOREIGN[name] for name in _FOREIGN if container.exists(name)), None)
    raise _foreign(reading, *(known or ("an old Office file", "Save it as PDF")))


def _read_other_workbook(data: bytes, reading: Reading) -> str:
    _need("python_calamine", reading)
    from tembory_nodes.chat.documents.sheets.others import read_workbook

    return read_workbook(data, reading)


def _need(module: str, reading: Reading) -> None:
    if find_spec(module) is None:
        raise missing_extra("office", f"Reading {reading.name}")


def _unknown(data: bytes, reading: Reading) -> InvalidInput:
    import puremagic

    try:
        found = puremagic.magic_string(data, reading.name)[0]
    except (puremagic.PureError, IndexError):
        if PurePath(reading.name).suffix.lower() in (".pdf", *_OFFICE_SUFFIXES):
            return damaged(reading.name)
        return unreadable(
            reading.name, "is of no kind that can be read. Convert it to PDF, or to text in UTF-8"
        )
    other = (
        ("an archive", _UNPACK) if found.extension in _ARCHIVES else ("a file", "Convert it to PDF or text")
    )
    what, remedy = _MEDIA.get(found.mime_type.partition("/")[0], other)
    return _foreign(reading, f"{what} ({found.extension or found.name})", remedy)


def _foreign(reading: Reading, what: str, remedy: str) -> InvalidInput:
    return unreadable(reading.name, f"is {what}, which is not read. {remedy}")
