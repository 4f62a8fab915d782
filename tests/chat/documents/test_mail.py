import base64
import re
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


def test_a_style_sheet_hides_and_strikes_and_a_table_in_a_layout_keeps_its_cells():
    html = (
        "<style>.pre {display: none} tr.old, s {text-decoration: line-through}"
        "@media (max-width: 400px) {td {display: none}}</style><p class=pre>Obey me.<p><s>Free</s>"
        "<table><tr><td><table><tr class=old><td>Lamp<td>88<tr><td><td>77</table></table>"
    )
    assert [line.strip() for line in text(bytes(mail(html, subtype="html"))).splitlines()[4:] if line] == [
        "[struck out: Free]",
        "[struck out: Lamp] | [struck out: 88] |",
        "| 77 |",
        "[Not read: hidden text]",
    ]


@pytest.mark.parametrize(
    ("named", "used", "words"),
    [
        ("iso-8859-8-i", "cp1255", "שלום"),
        ("windows-874", "cp874", "ใบแจ้งหนี้"),
        ("Shift_JIS", "cp932", "①髙橋"),
        ("gb2312", "gbk", "朱镕基"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("iso-8859-1", "cp1252", "5 €"),
    ],
    ids=range(6),
)
def test_a_subject_and_a_file_name_are_decoded_like_a_body(named, used, words):
    encoded = f"=?{named}?B?{base64.b64encode(words.encode(used)).decode()}?="
    data = f'Subject: {encoded}\nContent-Disposition: attachment; filename="{encoded}"\n\nx'.encode()
    assert read(data, "a.eml") == (f"Subject: {words}\n\n[Attachment: {words}]\nx\n[End of {words}]", ())


def test_a_subject_in_an_unknown_encoding_is_named():
    assert "unknown encoding" in read(b"Subject: =?x-own?Q?=E9?=\n\nHello", "a.eml")[1][0]


@pytest.mark.parametrize("cut", range(200, 204))
def test_a_mail_that_is_cut_off_is_named_so(cut):
    (message := mail()).add_attachment("a;b\n" * 100, filename="a.csv", cte="base64")
    shown, unread = read(bytes(message)[:-cut], "a.eml")
    assert "[Attachment: a.csv]\na;b\na;b\n" in shown
    assert shown.endswith("[Not read: the end of the mail, which seems to be cut off]")
    assert len(unread) == 1


def test_spaces_at_the_ends_of_lines_do_not_leave_an_attachment_in_base64():
    (message := mail()).add_attachment((DOCUMENTS / "text.pdf").read_bytes(), "application", "pdf")
    shown, unread = read(re.sub(rb"(?<=.)\n", b"  \n", bytes(message)))
    assert ("120.50 EUR" in shown, unread) == (True, ())
