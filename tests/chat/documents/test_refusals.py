import gzip
import io
import wave
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import TemboryError
from tembory_nodes.chat.documents.reading import Limits
from tests.chat.documents.support import attach, read, refusal, unzipped, zipped
from tests.chat.documents.word import cell, paragraph, table, word
from tests.chat.support import DOCUMENTS


def sound():
    with wave.open(buffer := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 2, 8000, 0, "NONE", ""))
        recording.writeframes(bytes(800))
    return buffer.getvalue()


def mail(content_type, body):
    return f"From: a@example.com\nContent-Type: {content_type}\n\n{body}".encode()


FOREIGN = {
    "Word 97 document (.doc), which is not read. Save it as DOCX": (DOCUMENTS / "note.doc").read_bytes(),
    "(.odt), which is not read. Save it": zipped({"mimetype": "application/vnd.oasis.opendocument.text"}),
    "(.rtf), which is not read. Save it": rb"{\rtf1\ansi Hello}",
    "ZIP archive, which is not read. Unpack it": zipped({"a.txt": "a"}),
    "archive (.gz), which is not read. Unpack it": gzip.compress(b"a" * 100, mtime=0),
    "sound recording (.wav), which is not read. Attach a transcript": sound(),
}
BOMBS = {
    "more than 1,000,000 paragraphs": lambda: word("<w:p/>" * 1_100_000),
    "more than 2,000,000 cells": lambda: word(table([cell("a", '<w:gridSpan w:val="1000000000"/>')])),
    "XML more than 256 deep": lambda: word("<w:sdt>" * 300 + "</w:sdt>" * 300),
    "too long to parse": lambda: word(paragraph("a" * 11_000_000)),
    "more than 1,000 parts": lambda: mail("multipart/mixed; boundary=0", "--0\n\na\n" * 1001),
    "parts more than 50 deep": lambda: mail(
        "multipart/mixed; boundary=0",
        "".join(f"--{n}\nContent-Type: multipart/mixed; boundary={n + 1}\n\n" for n in range(60)),
    ),
    "mail more than 10 deep": lambda: mail("message/rfc822", "") * 20,
    "2,000,000 cells": lambda: mail("text/html", '<table><tr><td colspan="999999999">a</table>'),
}


@pytest.mark.parametrize("said", FOREIGN)
def test_a_sound_file_of_another_kind_is_named_with_the_remedy(said):
    error = refusal(FOREIGN[said])
    assert (error.code, said in str(error)) == ("document_unreadable", True), error


@pytest.mark.parametrize("said", BOMBS)
def test_a_small_file_that_would_grow_huge_is_refused_by_a_stated_limit(said):
    error = refusal(BOMBS[said]())
    assert (error.code, said in str(error)) == ("limit_exceeded", True), error


def endless_pdf():
    stream = zlib.compress(b"0 0 m 9 9 l S " * 1_000_000)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count 1/Kids[3 0 R]>>",
        b"<</Type/Page/Contents[4 0 R 4 0 R 4 0 R]>>",
        b"<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (len(stream), stream),
    ]
    body = b"".join(b"%d 0 obj %b endobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>"


def test_the_parser_is_stopped_at_its_limit_of_memory():
    with pytest.raises(TemboryError, match="more than 350 MB of memory"):
        attach(endless_pdf())


def test_the_parser_is_stopped_at_its_limit_of_time(monkeypatch):
    monkeypatch.setattr(Limits, "seconds", lambda self, size: 0)
    with pytest.raises(TemboryError, match="more than 0 s of processor time"):
        attach(endless_pdf())


def test_an_entity_cannot_bring_in_another_file(tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    members = unzipped(word(paragraph("Hello &e;")))
    declared = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{private.as_uri()}">]>'.encode()
    members["word/document.xml"] = declared + members["word/document.xml"]
    assert read(zipped(members))[0] == "Hello "


@given(name=st.sampled_from(["lease.docx", "lease.pdf"]), place=st.floats(0, 1), lost=st.integers(1, 3000))
def test_a_file_that_lost_some_bytes_is_read_or_refused_by_its_name(name, place, lost):
    data = (DOCUMENTS / name).read_bytes()
    cut = int(place * len(data))
    try:
        shown, message = read(data[:cut] + data[cut + lost :], name)[0], ""
    except TemboryError as error:
        shown, message = "", str(error)
    assert shown or name in message
