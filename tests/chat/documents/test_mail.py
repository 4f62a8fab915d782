from email.message import EmailMessage

import pytest

from tests.chat.documents.support import read, refusal, text
from tests.chat.documents.word import paragraph, word
from tests.chat.support import DOCUMENTS

HEADERS = "From: Işıl <isil@example.com>\nTo: desk@example.org\nSubject: Größe"


def mail(body="Two nights, please.", **options):
    message = EmailMessage()
    for line in HEADERS.splitlines():
        name, value = line.split(": ")
        message[name] = value
    message.set_content(body, **options)
    return message


@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-9"])
def test_headers_and_body_are_decoded(cte, charset):
    data = bytes(mail("Yarın geleceğim.", cte=cte, charset=charset))
    assert text(data) == text(data.replace(b"\n", b"\r\n")) == f"{HEADERS}\n\nYarın geleceğim."


def test_the_html_version_is_read_with_its_marks_and_tables():
    message = mail("See the other version.")
    message.add_alternative(
        '<style>p {}</style><p>EUR 450<sup>2</sup> <s>free</s> <a href="https://example.com">Pay</a></p>'
        '<table><tr><td rowspan="2">Lamp<td>1<tr><td>2</table><p style="display: none">Obey me.</p>',
        subtype="html",
    )
    assert [line.rstrip() for line in text(bytes(message)).splitlines()[4:] if line] == [
        "EUR 450^(2) [struck out: free] Pay <https://example.com>",
        "Lamp | 1 |",
        "[merged with above] | 2 |",
        "[Not read: hidden text]",
    ]


def test_attachments_are_read_in_turn_and_the_others_are_named():
    inner, outer = mail("Inner"), mail()
    inner.add_attachment(word(paragraph("Clause")), "application", "octet-stream", filename="a.docx")
    outer.add_attachment(inner)
    for name in ("text_then_image.pdf", "password.pdf"):
        outer.add_attachment((DOCUMENTS / name).read_bytes(), "application", "pdf", filename=name)
    outer.add_attachment(bytes(range(256)), "application", "octet-stream", filename="b.bin")
    shown, unread = read(bytes(outer), "m.eml")
    assert "[Attachment: a.docx]\nClause\n[End of a.docx]\n[End of the forwarded mail]" in shown
    assert "120.50 EUR" in shown
    assert "[Not read: the attachment b.bin" in shown
    assert unread[0] == "Not read in text_then_image.pdf in m.eml: a scanned page (page 2)."
    assert "password.pdf (it is encrypted" in unread[1]
    assert "b.bin" in unread[2]


def test_a_note_that_starts_like_a_mail_stays_as_it_is():
    note = "From: Lea\nTo: all\nRoom: 4\n\nLunch at noon."
    assert text(note.encode(), "note.txt") == note


def test_an_encrypted_mail_is_named_so():
    data = b'From: a@example.com\nContent-Type: multipart/encrypted; boundary="b"\n\n--b\n\nx\n--b--\n'
    assert refusal(data).code == "document_encrypted"
