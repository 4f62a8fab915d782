"""E-mail, with its attachments and the mail that it forwards."""

import base64
import email
import email.policy
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.errors import CloseBoundaryNotFoundDefect, InvalidBase64LengthDefect, InvalidBase64PaddingDefect
from email.message import EmailMessage
from typing import Any

from tembory_nodes.chat.documents.reading import Reading, encrypted, too_deep
from tembory_nodes.chat.documents.text import plain_text
from tembory_nodes.contract.errors import LimitExceeded, TemboryError

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_MAX_DEPTH = 10
_MAX_PART_DEPTH = 50
_MAILBOX_SEPARATOR = re.compile(rb"(?m)^From \S+ .*\d{4}.*\n(?=[!-9;-~]+:)")
_CUT_OFF = (CloseBoundaryNotFoundDefect, InvalidBase64LengthDefect, InvalidBase64PaddingDefect)
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
# Mail programs often declare a character set and then use Windows' superset of it.
_SUPERSETS = {
    **{"us-ascii": "utf-8", "iso-8859-1": "cp1252", "iso-8859-9": "cp1254", "iso-8859-8-i": "cp1255"},
    **{"gb2312": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949", "ks_c_5601-1987": "cp949"},
    **{
        "windows-874": "cp874",
        "tis-620": "cp874",
        "x-sjis": "cp932",
        "windows-31j": "cp932",
        "gbk": "gb18030",
    },
}
_HEADER_CHARSET = re.compile(r"(?:(?<==\?)|(?<=\*=))[\w-]+(?=[?*'])")

ReadFile = Callable[[bytes, Reading], str]


class _Policy(email.policy.EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        """Correct a header's character sets as for bodies, and strip it, since a space may follow "base64"."""
        value = _HEADER_CHARSET.sub(lambda found: _SUPERSETS.get(found[0].lower(), found[0]), value)
        return super().header_fetch_parse(name, value.strip())


def read_mail(data: bytes, reading: Reading, read_file: ReadFile) -> str:
    """Also reads a mailbox, which is one mail after another."""

    def new_part(policy: Any = None) -> EmailMessage:
        reading.spend("parts")
        return EmailMessage(policy)

    data = data.removeprefix(b"\xef\xbb\xbf")
    sources = _MAILBOX_SEPARATOR.split(data) if data.startswith(b"From ") else [data]
    policy: Any = _Policy(message_factory=new_part)
    mails = (email.message_from_bytes(source, policy=policy) for source in sources if source)
    return "\n\n".join(_Mail(reading, read_file).text(mail) for mail in mails)


@dataclass
class _Mail:
    reading: Reading
    read_file: ReadFile

    def text(self, mail: EmailMessage) -> str:
        if self.reading.depth > _MAX_DEPTH:
            raise too_deep(self.reading.name, "mail", _MAX_DEPTH)
        headers = [f"{name}: {self._header(raw)}" for name in _HEADERS for raw in _raw_headers(mail, name)]
        parts = [self.reading.counted("\n".join(headers)), *self._parts(mail, 0)]
        if any(isinstance(defect, _CUT_OFF) for part in mail.walk() for defect in part.defects):
            parts.append(self.reading.skip("the end of the mail, which seems to be cut off"))
        return "\n\n".join(filter(None, parts))

    def _header(self, raw: str) -> str:
        """Decode the header as free text, since the parsers for addresses and dates drop what is malformed."""
        text = " ".join(str(_Policy().header_fetch_parse("Subject", self._repaired(raw))).split())
        return f"{text} {self.reading.skip('letters in an unknown encoding')}" if "\ufffd" in text else text

    def _repaired(self, text: str) -> str:
        """Decode a header that was sent as raw bytes, which the parser keeps as surrogates."""
        if text.isascii():
            return text
        return plain_text(text.encode(errors="surrogateescape"), self.reading) or "\ufffd"

    def _parts(self, part: Any, depth: int) -> Iterator[str]:
        kind = part.get_content_type()
        if depth > _MAX_PART_DEPTH:
            raise too_deep(self.reading.name, "its parts", _MAX_PART_DEPTH)
        if kind == "multipart/encrypted" or part.get_param("smime-type") == "enveloped-data":
            raise encrypted(self.reading.name)
        if kind in ("message/rfc822", "message/global") and not _is_encoded(part):
            inner = _Mail(self.reading.attachment("a forwarded mail"), self.read_file)
            yield f"[Forwarded mail]\n{inner.text(part.get_payload(0))}\n[End of the forwarded mail]"
        elif kind == "message/delivery-status":
            yield self.reading.counted("\n".join(str(block).strip() for block in part.get_payload()))
        elif kind == "multipart/alternative" and part.is_multipart():
            yield from self._best_alternative(part.get_payload(), depth + 1)
        elif kind.startswith("multipart/") and part.is_multipart():
            for inner in part.get_payload():
                yield from self._parts(inner, depth + 1)
        elif _is_body(part):
            yield self._body(part)
        elif kind not in _SIGNATURES:
            yield self._attachment(part)

    def _best_alternative(self, parts: list[Any], depth: int) -> Iterator[str]:
        """Read the last version of the text, as mail programs do. Other parts, such as an invitation, are
        attachments.
        """
        versions = [part for part in parts if part.is_multipart() or _is_body(part)]
        texts = ("\n\n".join(filter(None, self._parts(part, depth))) for part in reversed(versions))
        yield next(filter(None, texts), "")
        yield from (self._attachment(part) for part in parts if part not in versions)

    def _body(self, part: Any) -> str:
        text = _decoded(part)
        if text is None:
            text = plain_text(_content(part), self.reading)
        if text is None:
            return self.reading.skip("a part of the mail in an unknown encoding")
        if part.get_content_type() == "text/html":
            from tembory_nodes.chat.documents.html import read_html

            text = read_html(text, self.reading)
        return self.reading.counted(text.strip())

    def _attachment(self, part: Any) -> str:
        """One attachment that can't be read does not fail the mail, unless it is over a limit."""
        name = " ".join(self._repaired(part.get_filename() or "").split())[:200] or part.get_content_type()
        if part.get_content_maintype() == "image":
            return self.reading.skip(f"the attached picture {name}")
        inner = self.reading.attachment(name)
        has_charset = part.get_content_maintype() == "text" and part.get_content_charset()
        data = text.encode() if has_charset and (text := _decoded(part)) else _content(part)
        try:
            return f"[Attachment: {name}]\n{self.read_file(data, inner)}\n[End of {name}]"
        except LimitExceeded:
            raise
        except TemboryError as error:
            return self.reading.skip(
                f"the attachment {name} ({str(error).replace(inner.name, 'it').rstrip('.')})"
            )


def _is_body(part: EmailMessage) -> bool:
    """A multipart whose boundary is missing is shown as text, too."""
    is_text = (
        part.get_content_type() in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"
    )
    return is_text and not part.is_attachment() and not part.get_filename()


def _is_encoded(part: EmailMessage) -> bool:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower() == "base64"


def _content(part: Any) -> bytes:
    if not part.is_multipart():
        content = bytes(part.get_payload(decode=True) or b"")
        # The parser leaves base64 as it is if it was cut one letter into a group of four.
        is_raw = any(isinstance(defect, InvalidBase64LengthDefect) for defect in part.defects)
        return base64.b64decode(re.sub(rb"[^A-Za-z0-9+/]", b"", content)[:-1]) if is_raw else content
    # Some programs put a forwarded mail in base64, which the parser takes for a mail without headers.
    inner = part.get_payload(0)
    return base64.b64decode(inner.get_payload() + "==") if _is_encoded(part) else bytes(inner)


def _decoded(part: EmailMessage) -> str | None:
    """The part's text in its declared character set, or None if it does not decode."""
    data, charset = _content(part), part.get_content_charset("us-ascii")
    with suppress(LookupError, ValueError):
        return re.sub(r"\r\n?", "\n", data.decode(_SUPERSETS.get(charset, charset)))
    return None


def _raw_headers(mail: EmailMessage, name: str) -> list[str]:
    return [raw for key, raw in mail.raw_items() if key.lower() == name.lower()]
