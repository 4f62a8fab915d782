import re
import sys
from datetime import date, datetime, timedelta

import pytest

from tests.chat.documents.support import cells, picture, read, refusal, saved, text, unzipped, zipped
from tests.chat.support import DOCUMENTS

openpyxl = pytest.importorskip("openpyxl")
pptx = pytest.importorskip("pptx")

SHOWN = [
    (0.19, "0%", "19%"),
    (1234.5, "#,##0.00 [$€-407]", "1,234.50 €"),
    (-250, "#,##0.00;(#,##0.00)", "(250.00)"),
    (-250, "0.00;[Red]0.00", "-250.00"),
    (0, '0.00;-0.00;"nil"', "nil"),
    (2.675, "0.00", "2.68"),
    (1067, "00000", "01067"),
    (5550123, "000-0000", "555-0123"),
    (1_500_000, '0.0,," m"', "1.5 m"),
    (12345, "0.00E+00", "1.23E+04"),
    (1.5, "# ?/?", "1 1/2"),
    (-1.5, '# ?/?" in"', "-1 1/2 in"),
    (0.1 + 0.2, "General", "0.3"),
    (True, "General", "TRUE"),
    (date(2026, 3, 4), "dd/mm/yy", "2026-03-04"),
    (datetime(2026, 3, 4, 9, 30), "m/d/yy h:mm", "2026-03-04 09:30"),
    (timedelta(hours=37, minutes=30), "[h]:mm", "37:30:00"),
    (0.00104, "mm:ss.0", "00:01:29.9"),
    (0.00104, "mm:ss", "00:01:30"),
    (1.00104, "[h]:mm:ss.00", "24:01:29.86"),
]


@pytest.mark.parametrize(("value", "pattern", "shown"), SHOWN, ids=range(len(SHOWN)))
def test_a_value_reads_as_its_format_shows_it(value, pattern, shown):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = pattern
    assert cells(text(saved(book)).splitlines()[-1])[1] == shown


def test_a_sheet_keeps_its_grid_and_names_what_it_leaves_out():
    book = openpyxl.Workbook()
    for row in [["Item", "Net", "Tax"], ["Sum", None, 19], ["Old", 1, 2], ["Gross", "=C2*2"]]:
        book.active.append(row)
    book.active.merge_cells("A2:B2")
    book.active.row_dimensions[3].hidden = True
    book.active["C2"].comment = openpyxl.comments.Comment("Check", "Lea")
    book.active["A1"].hyperlink = "https://example.com"
    book.active.add_chart(openpyxl.chart.BarChart())
    book.create_sheet("Margins").sheet_state = "hidden"
    book["Margins"]["A1"] = "secret"
    shown, unread = read(saved(book), "a.xlsx")
    assert shown.splitlines()[:6] == [
        "[Sheet: Sheet]",
        " | A | B | C | ",
        "1 | Item <https://example.com> | Net | Tax | ",
        "2 | Sum | [merged with left] | 19 | ",
        "4 | Gross | [formula with no stored value: =C2*2] |  | ",
        '[Comment by Lea on "C2": Check]',
    ]
    assert "secret" not in shown
    for what, sentence in zip(["a chart", "hidden rows", "formulas", '"Margins"'], unread, strict=True):
        assert what in sentence
        assert what in shown


def test_workbooks_that_libreoffice_saved_are_read():
    shown, unread = read((DOCUMENTS / "stock.xlsx").read_bytes())
    assert (shown.splitlines()[-1], unread) == (
        "2 | Hinges | 2026-03-04 | 1,234.50 € | 19% | 1,469.06 € | ",
        (),
    )
    shown, unread = read((DOCUMENTS / "stock.xls").read_bytes())
    assert "2 | Hinges | 2026-03-04 | 1234.5 | 0.19 | " in shown
    assert "number formats" in unread[0]
    assert all(loss in shown and loss in unread[0] for loss in ("raised", "struck"))


@pytest.mark.parametrize("is_computed", [True, False])
def test_a_zero_that_stands_in_for_a_result_is_no_value(is_computed):
    book = openpyxl.Workbook()
    book.active.append([0, "=A1+1"])
    book.calculation.fullCalcOnLoad = not is_computed
    members, part = unzipped(saved(book)), "xl/worksheets/sheet1.xml"
    members[part] = re.sub(rb"</f><v ?(/|></v)>", b"</f><v>0</v>", members[part])
    result = "0" if is_computed else "[formula with no stored value: =A1+1]"
    assert cells(text(zipped(members)).splitlines()[2]) == ["1", "0", result, ""]


@pytest.mark.parametrize("is_struck", [True, False])
def test_a_print_header_is_read_and_a_conditional_strike_is_named(is_struck):
    book = openpyxl.Workbook()
    book.active["A1"] = "Order"
    book.active.oddHeader.center.text, book.active.oddFooter.right.text = "&BDraft, R&&D", "Page &P of &N"
    font = openpyxl.styles.Font(bold=True, strike=is_struck)
    book.active.conditional_formatting.add("A1", openpyxl.formatting.rule.FormulaRule(["1"], font=font))
    shown, unread = read(saved(book))
    assert [line for line in shown.splitlines()[3:] if "conditional" not in line] == ["[Header: Draft, R&D]"]
    assert ("conditional formats" in shown) == bool(unread) == is_struck


def test_boxes_side_by_side_stay_under_their_headings_and_those_off_the_slide_are_named():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[4])
    for shape, words in zip(slide.placeholders, ["Cars", "Pros", "Cheap\nFast", "Cons", "Loud"], strict=True):
        shape.text = words
    slide.shapes.add_textbox(-3_000_000, 0, 2_000_000, 500_000).text = "Parked"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    for left, top, height, words in [(5, 3, 1, "Second"), (5, 1, 1, "First"), (1, 2, 3, "Tall")]:
        slide.shapes.add_textbox(*(n * 900_000 for n in (left, top, 3, height))).text = words
    assert text(saved(deck)).splitlines()[1:] == [
        *("Cars", "Pros | Cons | ", "Cheap<br>Fast | Loud | ", "[Not read: a shape beside the slide]"),
        *("", "[Slide 2]", " | First | ", "Tall | Second | "),
    ]


def test_a_cell_in_the_far_corner_costs_no_more_than_a_near_one():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "first", "last"
    assert text(saved(book)).splitlines()[1:] == [" | A | XFD | ", "1 | first |  | ", "1048576 |  | last | "]


def test_slides_are_read_in_order_with_tables_and_notes():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.add_picture(picture(), 0, 5_000_000)
    table = slide.shapes.add_table(2, 2, 0, 2_000_000, 4_000_000, 1_000_000).table
    table.cell(0, 0).merge(table.cell(0, 1))
    table.cell(0, 0).text, table.cell(1, 1).text, slide.shapes.title.text = "Fees", "450", "Prices"
    raised = table.cell(1, 1).text_frame.paragraphs[0].add_run()
    raised.text = "2"
    raised.font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "No discount."
    deck.slides.add_slide(deck.slide_layouts[5]).element.set("show", "0")
    assert text(saved(deck)).splitlines() == [
        "[Slide 1]",
        "Prices",
        "Fees | [merged with left] | ",
        " | 450^(2) | ",
        '[Not read: a picture, described as "image.png"]',
        "[Speaker's notes: No discount.]",
        "",
        "[Slide 2]",
        "[Not read: a hidden slide]",
    ]


@pytest.mark.parametrize(("module", "make"), [("openpyxl", openpyxl.Workbook), ("pptx", pptx.Presentation)])
def test_without_the_extra_the_error_names_the_remedy(module, make, monkeypatch):
    data = saved(make())
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install '.[office]'" in str(refusal(data))
