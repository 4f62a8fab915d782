"""How the time to read a document grows with its size, and what a hostile file costs.

    python benchmarks/documents.py [growth|bombs]

Growth is in processor time, and leaves out the start of the process that parses, which would flatter it. The two
sizes take turns, and the best of several runs counts. A bomb is read as the chat node reads it, by a new Python,
whose peak of memory is added to that of the process that parses. That part needs Linux.
"""

import argparse
import gc
import io
import json
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import docx
import openpyxl
import pptx
from reportlab.pdfgen.canvas import Canvas

from tembory_nodes.chat.documents.formats import read_file
from tembory_nodes.chat.documents.reading import Limits, Reading

RUNS = 7
MAX_GROWTH = 12
MAX_MEGABYTES = 500
MAX_BYTES = 50 << 20
SENTENCE = "The tenant shall keep the premises in good repair, and pay the rent on time."
READ_BOMB = """
import json, re, resource, sys
from tembory_nodes import TemboryError
from tembory_nodes.chat.documents import DocumentReader

try:
    outcome = f"read, {len(DocumentReader(int(sys.argv[1]), True).read_all('bomb')[0].text):,} characters"
except TemboryError as error:
    outcome = str(error).removeprefix("bomb ").partition(". ")[0]
own = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
parser = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([outcome, (own + parser.ru_maxrss) * 1024 / 1e6, parser.ru_utime + parser.ru_stime]))
"""


def saved(document: Any) -> bytes:
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def pdf_pages(count: int) -> bytes:
    canvas = Canvas(io.BytesIO())
    for page in range(count):
        for line in range(15):
            canvas.drawString(50, 780 - 14 * line, SENTENCE)
            canvas.drawString(50, 500 - 14 * line, f"Invoice {page}-{line}")
            canvas.drawRightString(300 + line % 2 * 100, 500 - 14 * line, f"{line * 37}.50")
        canvas.showPage()
    return bytes(canvas.getpdfdata())


def with_xml(package: bytes, part: str, before: bytes, xml: bytes, start: bytes = b"") -> bytes:
    """An Office file with more XML in one of its parts."""
    source = zipfile.ZipFile(io.BytesIO(package))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            content = source.read(name)
            if name == part:
                content = content.replace(before, xml + before, 1).replace(b"?>", b"?>" + start, 1)
            copy.writestr(name, content)
    return packed.getvalue()


def word(body: str, start: str = "") -> bytes:
    return with_xml(saved(docx.Document()), "word/document.xml", b"<w:sectPr", body.encode(), start.encode())


def paragraph(text: str) -> str:
    return f'<w:p><w:pPr><w:pStyle w:val="ListNumber"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


def docx_rows(count: int) -> bytes:
    return word(
        f"<w:tbl>{('<w:tr>' + f'<w:tc>{paragraph(SENTENCE)}</w:tc>' * 4 + '</w:tr>') * count}</w:tbl>"
    )


def xlsx_rows(count: int) -> bytes:
    book = openpyxl.Workbook()
    for row in range(1, count + 1):
        book.active.append([f"Invoice {row}", date(2026, 2, 3), row * 1.5, row])
        book.active.cell(row, 3).number_format = "#,##0.00"
    return saved(book)


def pptx_slides(count: int) -> bytes:
    deck = pptx.Presentation()
    for number in range(count):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = f"Point {number}"
        slide.placeholders[1].text = "\n".join([SENTENCE] * 5)
        slide.notes_slide.notes_text_frame.text = SENTENCE
    return saved(deck)


def sheet(rows: str, after: str = "") -> bytes:
    book = openpyxl.Workbook()
    book.active["A1"] = "Stock"
    filled = with_xml(saved(book), "xl/worksheets/sheet1.xml", b"</sheetData>", rows.encode())
    return with_xml(filled, "xl/worksheets/sheet1.xml", b"<pageMargins", after.encode())


def pdf_stream(piece: bytes, megabytes: int, pages: int = 1) -> bytes:
    """Pages that all draw one stream, which repeats `piece`."""
    packer, block = zlib.compressobj(), piece * (1_000_000 // len(piece))
    stream = b"".join(packer.compress(block) for _ in range(megabytes)) + packer.flush()
    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (pages, b"3 0 R " * pages),
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R%b>>" % font,
        b"<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (len(stream), stream),
    ]
    body = b"".join(b"%d 0 obj %b endobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF"


def mail(head: str, body: str) -> bytes:
    return f"From: a@example.com\nMIME-Version: 1.0\n{head}\n\n{body}".encode()


def nested_parts(depth: int) -> bytes:
    parts = "".join(f"--{n}\nContent-Type: multipart/mixed; boundary={n + 1}\n\n" for n in range(depth))
    return mail("Content-Type: multipart/mixed; boundary=0", parts)


SIZES: dict[str, tuple[Callable[[int], bytes], int]] = {
    "PDF pages": (pdf_pages, 20),
    "DOCX paragraphs": (lambda count: word(paragraph(SENTENCE) * count), 5_000),
    "DOCX table rows": (docx_rows, 1_000),
    "XLSX rows": (xlsx_rows, 3_000),
    "PPTX slides": (pptx_slides, 50),
    "Mail table rows": (
        lambda count: mail("Content-Type: text/html", "<table>" + "<tr><td>a<td>250" * count),
        2_000,
    ),
}
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
TEXT = b"BT/F 9 Tf 50 700 Td(word)Tj ET "
BOMBS: dict[str, Callable[[], bytes]] = {
    "DOCX, 300 MB of spaces": lambda: word(" " * 300_000_000),
    "DOCX, 12 million paragraphs": lambda: word("<w:p/>" * 12_000_000),
    "DOCX, 5 million paragraphs": lambda: word("<w:p/>" * 5_000_000),
    "DOCX, 5 million runs in a paragraph": lambda: word(f"<w:p>{'<w:r/>' * 5_000_000}</w:p>"),
    "DOCX, a word of 190 MB": lambda: word(paragraph("a" * 190_000_000)),
    "DOCX, entities": lambda: word(paragraph("&e10;"), f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>'),
    "DOCX, tables in tables": lambda: word("<w:tbl><w:tr><w:tc>" * 9999 + "</w:tc></w:tr></w:tbl>" * 9999),
    "DOCX, a span of a billion": lambda: word(
        '<w:tbl><w:tr><w:tc><w:tcPr><w:gridSpan w:val="1000000000"/></w:tcPr></w:tc></w:tr></w:tbl>'
    ),
    "XLSX, a cell at XFD1048576": lambda: sheet(
        '<row r="1048576"><c r="XFD1048576"><v>7</v></c></row>',
        '<mergeCells><mergeCell ref="B2:XFC1048575"/></mergeCells>',
    ),
    "XLSX, a diagonal": lambda: sheet(
        "".join(
            f'<row><c r="{openpyxl.utils.get_column_letter(n)}{n}"><v>7</v></c></row>'
            for n in range(2, 16_000)
        )
    ),
    "XLSX, 2.5 million cells": lambda: sheet(f"<row>{'<c><v>7</v></c>' * 100}</row>" * 25_000),
    "PPTX, 5 million paragraphs": lambda: with_xml(
        pptx_slides(1), "ppt/slides/slide1.xml", b"</p:txBody>", b"<a:p/>" * 5_000_000
    ),
    "PDF, a stream of 1 GB": lambda: pdf_stream(b" ", 1000),
    "PDF, 50 MB of words on a page": lambda: pdf_stream(TEXT, 50),
    "PDF, 50 MB of lines on a page": lambda: pdf_stream(b"0 0 m 9 9 l S ", 50),
    "PDF, one stream on 4,000 pages": lambda: pdf_stream(b" ", 50, pages=4000),
    "Mail, parts 5,000 deep": lambda: nested_parts(5000),
    "Mail, 100,000 parts": lambda: mail("Content-Type: multipart/mixed; boundary=0", "--0\n\na\n" * 100_000),
    "Mail, HTML 100,000 deep": lambda: mail("Content-Type: text/html", "<div>a" * 100_000),
}


def seconds_to_read(data: bytes) -> float:
    gc.collect()
    start = time.process_time()
    read_file(data, Reading("file", Limits(MAX_BYTES)))
    return time.process_time() - start


def growth() -> bool:
    ratios = []
    for name, (make, count) in SIZES.items():
        files = make(count), make(10 * count)
        runs = [[seconds_to_read(data) for data in files] for _ in range(RUNS)]
        small, large = map(min, zip(*runs, strict=True))
        ratios.append(large / small)
        print(
            f"{name:<16} {count:>5,}: {small:.3f} s  {10 * count:>6,}: {large:.3f} s  ratio {ratios[-1]:.1f}"
        )
    return max(ratios) <= MAX_GROWTH


def bombs() -> bool:
    peaks = []
    for name, make in BOMBS.items():
        with tempfile.TemporaryDirectory() as folder:
            size = Path(folder, "bomb").write_bytes(make())
            output = subprocess.check_output([sys.executable, "-c", READ_BOMB, str(MAX_BYTES)], cwd=folder)
        outcome, megabytes, seconds = json.loads(output)
        peaks.append(megabytes)
        print(
            f"{name:<36} {size / 1000:>5.0f} KB {megabytes:>4.0f} MB {seconds:>5.1f} s  {outcome}", flush=True
        )
    return max(peaks) <= MAX_MEGABYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["growth", "bombs"])
    only = parser.parse_args().only
    sys.exit(not all([check() for check in (growth, bombs) if only in (None, check.__name__)]))  # noqa: C419
