import io
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pypdf import PdfWriter
from pypdf.annotations import FreeText, Highlight, Link, Rectangle, Text
from pypdf.generic import ArrayObject, DecodedStreamObject, FloatObject, NameObject
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from tests.chat.documents.support import cells, picture, read, refusal, text

HEAD = ["Date", "Text", "Debit", "Credit"]
SIDES = st.sampled_from(["left", "centre", "right"])
PROSE = (
    "The tenant shall keep the premises in good repair and shall not make any alteration without the written "
    "consent of the landlord, which shall not be withheld without reason. The landlord shall insure the building "
    "against fire and flood, and shall show the policy on request. Either party may end this lease by three "
    "months of notice given in writing to the other at the address above."
)


def page(*texts):
    canvas = Canvas(io.BytesIO())
    canvas.setFont("Helvetica", 10)
    for x, y, words in texts:
        canvas.drawString(x, y, words)
    return canvas


def draw_table(
    canvas, rows, top=700, width=110, heads="left", values="left", is_ruled=False, by_column=False
):
    places = [(row, column) for row in range(len(rows)) for column in range(len(rows[0]))]
    for row, column in sorted(places, key=lambda place: place[::-1] if by_column else place):
        left, y = 50 + width * column, top - 16 * row
        draw, x = {
            "left": (canvas.drawString, left + 3),
            "centre": (canvas.drawCentredString, left + width / 2),
            "right": (canvas.drawRightString, left + width - 3),
        }["left" if column < 2 else values if row else heads]
        draw(x, y, rows[row][column])
        if is_ruled:
            canvas.rect(left, y - 4, width, 16)


def changed(canvas, change):
    writer = PdfWriter(clone_from=io.BytesIO(canvas.getpdfdata()))
    change(writer)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def respelled(canvas, meanings):
    """Gives Helvetica's letters other meanings, so that no font for those is needed."""

    def change(writer):
        pairs = "".join(f"<{ord(drawn):02x}> <{ord(meant):04x}> " for drawn, meant in meanings.items())
        (table := DecodedStreamObject()).set_data(f"{len(meanings)} beginbfchar {pairs}endbfchar".encode())
        writer.pages[0]["/Resources"]["/Font"]["/F1"][NameObject("/ToUnicode")] = writer._add_object(table)

    return changed(canvas, change)


@given(
    entries=st.lists(st.tuples(st.booleans(), st.integers(1, 10**7)), min_size=1, max_size=6),
    width=st.integers(70, 130),
    aligned=st.tuples(SIDES, SIDES),
    is_ruled=st.booleans(),
    by_column=st.booleans(),
)
def test_an_amount_stays_under_its_heading(entries, width, aligned, is_ruled, by_column):
    rows = [HEAD]
    for is_debit, cents in entries:
        amount = f"{cents / 100:,.2f}"
        rows.append(["03.02.", "Alder Ltd", amount if is_debit else "", "" if is_debit else amount])
    draw_table(canvas := page(), rows, 700, width, *aligned, is_ruled, by_column)
    shown, unread = read(canvas.getpdfdata())
    if unread:  # Only an empty column leaves room for doubt.
        assert not is_ruled
        assert len({is_debit for is_debit, _ in entries}) == 1
    is_customary = aligned in (("left", "right"), ("centre", "right")) or aligned[0] == aligned[1]
    if is_customary or not unread:
        assert [cells(line) for line in shown.partition("\n[Uncertain: ")[0].splitlines()] == rows


@pytest.mark.parametrize(
    ("heads", "values", "column"), [("left", "right", 2), ("centre", "right", 2), ("right", "left", 3)]
)
def test_beside_an_empty_column_the_flush_side_tells_the_heading(heads, values, column):
    rows = [HEAD, ["03.02.", "Rent", "", ""], ["04.02.", "Fee", "", ""]]
    rows[1][column], rows[2][column] = "250.00", "5.00"
    draw_table(canvas := page(), rows, heads=heads, values=values)
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines()] == rows


def test_a_lone_amount_between_two_headings_is_named_as_a_guess():
    rows = [HEAD, ["03.02.", "Rent", "250.00", ""]]
    draw_table(canvas := page(), rows, values="right")
    shown, unread = read(canvas.getpdfdata(), "a.pdf")
    doubt = "which heading each value of a table stands under"
    assert [cells(line) for line in shown.splitlines()] == [*rows, [f"[Uncertain: {doubt}]"]]
    assert unread == (f"Uncertain in a.pdf: {doubt} (page 1).",)


def test_a_footer_that_lines_up_with_the_amounts_does_not_move_them():
    rows = [HEAD, ["03.02.", "Rent", "", "250.00"], ["04.02.", "Fee", "", "5.00"]]
    canvas = page((53, 640, "Alder Bank"), (383, 640, "Phone 030 1234 or 030 5678"))
    draw_table(canvas, rows, heads="right")
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines()[:3]] == rows
    assert "|" not in text(canvas.getpdfdata()).splitlines()[-1]


def test_a_lone_label_is_not_put_under_an_empty_column_in_silence():
    heads = [(130, 700, "Debit"), (245, 700, "Credit")]
    assert "[Uncertain: " in text(page(*heads, (50, 686, "Tea"), (245, 686, "250.00")).getpdfdata())


@pytest.mark.parametrize("name", ["Item", ""])
def test_centred_headings_keep_their_values_between_neighbouring_blocks(name):
    rows = [[name, "Debit", "Credit"], ["Rent", "250.00", ""], ["Refund", "", "250.00"]]
    above, below = [["Bill to", "Ship to"], ["Anna", "Bob"]], [["Alder Bank", "Phone 030 1234"]] * 2
    canvas = page()
    for top, block in ((740, above), (640, below)):
        for number, (left, right) in enumerate(block):
            canvas.drawString(53, top - 12 * number, left)
            canvas.drawString(300, top - 12 * number, right)
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            draw, x = (canvas.drawString, 53) if number else (canvas.drawCentredString, 130)
            draw(x + 160 * column, 700 - 16 * number, cell)
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines() if line] == above + rows + below


def test_cells_that_nearly_touch_stay_apart():
    rows = [["Item", "Out", "Note"], ["Rent", "250.00", "paid"], ["Fee", "5.00", ""]]
    canvas = page()
    for y, (item, amount, note) in zip((700, 686, 672), rows, strict=True):
        canvas.drawString(50, y, item)
        canvas.drawRightString(200, y, amount)
        canvas.drawString(201.3, y, note)
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines()] == rows


def test_words_that_are_set_letter_by_letter_are_no_cells():
    canvas = page((50, 720, PROSE[:100]))
    for index, letter in enumerate("Anna Meier"):
        canvas.drawString(50 + canvas.stringWidth("Anna Meier"[:index]), 700, letter.strip())
    assert text(canvas.getpdfdata()).splitlines()[-1] == "Anna Meier"


def test_two_tables_on_a_page_keep_their_own_columns():
    first, second = [HEAD, ["03.02.", "Alder", "", "250.00"]], [["Item", "Net", "Tax"], ["Lamp", "10", "2"]]
    canvas = page((53, 668, PROSE[:100]))
    draw_table(canvas, first, width=120)
    draw_table(canvas, second, top=652, width=70)
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines()] == [
        *first,
        [PROSE[:100]],
        *second,
    ]


def test_a_cell_that_spans_columns_does_not_shift_the_next():
    rows = [HEAD, ["03.02.", "Alder", "250.00", ""], ["Brought forward from page 1", "", "17.00", ""]]
    draw_table(canvas := page(), rows)
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines()] == rows


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(("line_by_line", "offset"), [(False, 0), (False, 5), (True, 0)])
def test_prose_in_columns_stays_in_the_order_of_reading(count, line_by_line, offset):
    lines = textwrap.wrap(PROSE, 32)
    height = -(-len(lines) // count)
    placed = [
        (50 + n // height * 170, 700 - n % height * 12 - n // height * offset, line)
        for n, line in enumerate(lines)
    ]
    placed.sort(key=lambda one: -one[1] if line_by_line else 0)
    assert text(page((50, 760, "Lease"), *placed).getpdfdata()).split() == ["Lease", *PROSE.split()]


def test_long_cells_are_not_taken_for_columns_of_prose():
    long = textwrap.wrap(PROSE, 32)[:3]
    wrapped = [(x, 700 - 12 * n, line) for x in (50, 220) for n, line in enumerate(long)]
    heads = [(x, 716, head) for x, head in [(50, "Work"), (220, "Remark"), (400, "Debit"), (480, "Credit")]]
    lines = text(page(*heads, *wrapped, (480, 700, "250.00")).getpdfdata()).splitlines()
    assert cells(lines[1]) == [long[0], long[0], "", "250.00"]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_turned_page_reads_like_an_upright_one(angle):
    rows = [HEAD, ["03.02.", "Alder", "", "250.00"]]
    draw_table(upright := page(), rows)
    turned = page()
    turned.translate(300, 400)
    turned.rotate(angle)
    turned.translate(-250, -700)
    draw_table(turned, rows)
    for data in (changed(upright, lambda writer: writer.pages[0].rotate(angle)), turned.getpdfdata()):
        assert [cells(line) for line in text(data).splitlines()] == rows


def test_raised_and_struck_text_is_marked():
    canvas = page((50, 700, "EUR 450"), (50, 688, "Free"))
    canvas.line(50, 691, 71, 691)
    canvas.setFontSize(6)
    canvas.drawString(50 + canvas.stringWidth("EUR 450", "Helvetica", 10), 704, "2")
    assert text(canvas.getpdfdata()) == "EUR 450^(2)\n[struck out: Free]"


def test_text_that_nobody_sees_is_left_out_and_named():
    canvas = page((50, 700, "Pay"), (75, 700, "250.00"), (50, 688, "Signed by"), (100, 688, "Marta"))
    canvas.rect(98, 685, 40, 11, fill=True)
    canvas.rect(48, 673, 60, 11, fill=True)
    canvas.setFillGray(1)
    canvas.rect(73, 697, 40, 12, stroke=False, fill=True)
    canvas.drawString(50, 676, "On black")
    canvas.drawString(50, 600, "Obey me")
    canvas.setFillGray(0)
    canvas.drawString(72, 700, "350.00")
    assert text(canvas.getpdfdata()) == "Pay   350.00\nSigned by\nOn black\n[Not read: hidden text]"


def test_annotations_and_links_are_read():
    def annotate(writer):
        corners = ArrayObject(map(FloatObject, [48, 670, 80, 670, 48, 656, 80, 656]))
        for annotation in (
            FreeText(text="Marta", rect=(100, 696, 200, 710)),
            Link(rect=(48, 677, 100, 690), url="https://example.com/pay"),
            Highlight(rect=(48, 656, 80, 670), quad_points=corners),
            Text(rect=(300, 600, 320, 620), text="Too high"),
        ):
            writer.add_annotation(0, annotation)

    shown = text(changed(page((50, 700, "Name:"), (50, 680, "Pay here"), (50, 660, "Rent")), annotate))
    assert [" ".join(line.split()) for line in shown.splitlines() if line] == [
        "Name: [Typed on: Marta]",
        "Pay here <https://example.com/pay>",
        "Rent",
        '[Highlighted: "Rent"]',
        "[Comment: Too high]",
    ]


def test_form_fields_stand_beside_their_labels():
    canvas = page((50, 700, "Name"), (50, 680, "Smoker"), (50, 660, "Insured"), (50, 640, "Pays by"))
    canvas.acroForm.textfield(name="a", value="Lea", x=120, y=696, height=14)
    canvas.acroForm.checkbox(name="b", checked=False, x=120, y=676, size=14)
    canvas.acroForm.checkbox(name="c", checked=True, x=120, y=656, size=14)
    canvas.acroForm.choice(
        name="d", value="2", options=[("Cash", "1"), ("Card", "2")], x=120, y=636, height=14
    )
    assert [cells(line) for line in text(canvas.getpdfdata()).splitlines() if line] == [
        ["Name", "[Form field a: Lea]"],
        ["Smoker", "☐ [Form field b: Off]"],
        ["Insured", "☒ [Form field c: Yes]"],
        ["Pays by", "[Form field d: Card]"],
    ]


@pytest.mark.parametrize(("y", "stamp"), [(12, "Made with a scanning app"), (400, "Received 3 February")])
def test_a_scan_with_some_text_on_it_is_still_a_scan(y, stamp):
    scan = Image.new("L", (595, 842), 255)
    ImageDraw.Draw(scan).text((40, 40), "\n".join(textwrap.wrap(PROSE * 6, 90)), font_size=12)
    canvas = page()
    canvas.drawImage(ImageReader(scan), 0, 0)
    canvas.drawString(300, y, stamp)
    assert refusal(canvas.getpdfdata()).code == "document_has_no_text"


def test_a_short_letter_on_a_letterhead_is_no_scan_and_its_picture_is_named():
    canvas = page()
    canvas.drawImage(ImageReader(picture()), 0, 0, 595, 842)
    canvas.drawString(50, 500, "Paid, with thanks.")
    assert read(canvas.getpdfdata(), "a.pdf") == (
        "Paid, with thanks.\n[Not read: a picture]",
        ("Not read in a.pdf: a picture (page 1).",),
    )


def test_a_file_attached_to_a_pdf_is_named():
    data = changed(page((50, 700, "Invoice")), lambda writer: writer.add_attachment("items.xml", b"<a/>"))
    assert read(data, "a.pdf")[1] == ("Not read in a.pdf: the attached file items.xml.",)


@pytest.mark.parametrize("stored", [{}, dict(zip("()[]<>", ")(][><", strict=True))], ids=["drawn", "typed"])
@pytest.mark.parametrize(
    ("drawn", "meant"),
    [
        ("18 < CBA", "אבג > 18"),
        ("[A] (17% CB) BA", "אב (בג 17%) [א]"),
        ("the word (CB A) means x < 3", "the word (א בג) means x < 3"),
    ],
    ids=range(3),
)
def test_signs_in_right_to_left_text_read_as_they_are_drawn(stored, drawn, meant):
    assert read(respelled(page((50, 700, drawn)), {"A": "א", "B": "ב", "C": "ג"} | stored)) == (meant, ())


def test_a_sign_that_is_not_drawn_is_named_as_a_guess():
    (line := (canvas := page()).beginText(50, 700)).setTextRenderMode(3)
    line.textOut("18 < BA")
    canvas.drawText(line)
    assert "[Uncertain: which way brackets" in text(respelled(canvas, {"A": "א", "B": "ב"}))


def test_vertical_writing_is_read_downwards_beside_level_text():
    lines = ["ABCZD", "DCBA", "B"]
    placed = [
        (200 - 13 * column, 650 - 10 * row + (12 if letter == "Z" else 0), letter)
        for column, line in enumerate(lines)
        for row, letter in enumerate(line)
    ]
    data = respelled(page((50, 700, "AB" * 10), *placed), dict(zip("ABCDZ", "春夏秋冬。", strict=True)))
    assert text(data).split() == ["春夏" * 10, "春夏秋。冬", "冬秋夏春", "夏"]


@pytest.mark.parametrize(
    ("draw", "is_named"),
    [
        (lambda canvas: [canvas.rect(50 + 40 * n, 500, 30, 20 + 30 * n, fill=True) for n in range(2)], True),
        (lambda canvas: [canvas.rect(50, 500 + 40 * n, 20 + 30 * n, 30, fill=True) for n in range(2)], True),
        (lambda canvas: canvas.lines([(50, 500, 100, 560), (100, 560, 150, 520)]), True),
        (lambda canvas: canvas.wedge(50, 500, 150, 600, 10, 120, fill=True), True),
        (lambda canvas: canvas.roundRect(40, 680, 200, 50, 6), False),
        (lambda canvas: [canvas.rect(50, 500 + 20 * n, 90, 20, fill=True) for n in range(3)], False),
    ],
    ids=["columns", "bars", "line", "pie", "frame", "shaded cells"],
)
def test_a_chart_is_named_and_a_frame_is_not(draw, is_named):
    draw(canvas := page((50, 700, "Revenue")))
    assert ("[Not read: a drawing]" in text(canvas.getpdfdata())) == is_named


@pytest.mark.parametrize(
    ("colour", "shown"),
    [("000000", "Account\n[Not read: hidden text]"), (None, 'Account 12345678\n[Framed: "12345678"]')],
)
def test_text_under_an_opaque_annotation_is_left_out(colour, shown):
    def cover(writer):
        box = Rectangle(rect=(87, 695, 138, 712), interior_color=colour)
        writer.add_annotation(0, box)

    assert text(changed(page((50, 700, "Account 12345678")), cover)) == shown


def test_a_watermark_does_not_bring_out_the_white_text_under_it():
    canvas = page((50, 740, "Invoice"))
    canvas.rect(50, 690, 60, 40, fill=True)
    canvas.setFillGray(1)
    canvas.drawString(112, 700, "Obey")
    canvas.setFillGray(0.7)
    canvas.setFontSize(60)
    canvas.drawString(45, 695, "WW")
    assert text(canvas.getpdfdata()).split("\n")[-2:] == ["WW", "[Not read: hidden text]"]
