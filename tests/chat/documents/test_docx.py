import re

import docx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chat.documents.support import picture, read, saved, text, unzipped, zipped
from tests.chat.documents.word import cell, paragraph, run, table, word

RAISED = '<w:vertAlign w:val="superscript"/>'


def field(code, data="", result=""):
    def mark(kind, content=""):
        return f'<w:r><w:fldChar w:fldCharType="{kind}">{content}</w:fldChar></w:r>'

    begin = mark("begin", f"<w:ffData>{data}</w:ffData>")
    return f"{begin}<w:r><w:instrText>{code}</w:instrText></w:r>{mark('separate')}{run(result)}{mark('end')}"


def control(properties, content):
    return f"<w:sdt><w:sdtPr>{properties}</w:sdtPr><w:sdtContent>{run(content)}</w:sdtContent></w:sdt>"


def term(tag, content):
    return f"<m:{tag}><m:r><m:t>{content}</m:t></m:r></m:{tag}>"


MENU = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Cash"/><w:listEntry w:val="Card"/></w:ddList>'
BOX = f"<w:txbxContent>{paragraph('Draft')}</w:txbxContent>"
PIECES = [
    (run("EUR 450") + run("2", RAISED), "EUR 450^(2)"),
    (run("CO") + run("2", '<w:vertAlign w:val="subscript"/>'), "CO_(2)"),
    (run("10") + run("3", '<w:position w:val="2"/><w:sz w:val="14"/>'), "10^(3)"),
    (run("Free ", "<w:strike/>") + run("post", "<w:dstrike/>"), "[struck out: Free post]"),
    (run("Valid", '<w:strike w:val="0"/>'), "Valid"),
    (field("FORMCHECKBOX", "<w:checkBox><w:checked/></w:checkBox>"), "☒"),
    (field("FORMCHECKBOX", '<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'), "☐"),
    (field("FORMDROPDOWN", MENU), "Card"),
    (field("FORMTEXT", result="Lea"), "Lea"),
    (control('<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>', "x"), "☒"),
    (control("<w:dropDownList/>", "Card"), "Card"),
    (control("<w:showingPlcHdr/>", "Your name"), "[not filled in: Your name]"),
    ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "☑"),
    (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 μg"),
    (f'<w:hyperlink r:id="link">{run("Pay")}</w:hyperlink>', "Pay <https://example.com/pay>"),
    (field('HYPERLINK "https://example.com/a"', result="Terms"), "Terms <https://example.com/a>"),
    (f"<m:oMath><m:f>{term('num', 'a+b')}{term('den', '2')}</m:f></m:oMath>", "(a+b)/(2)"),
    (f"<m:oMath><m:sSup>{term('e', 'x')}{term('sup', 'n')}</m:sSup></m:oMath>", "x^(n)"),
    (
        f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{BOX}</w:drawing></mc:Choice>"
        f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
        "[Text box: Draft]",
    ),
]


@pytest.mark.parametrize(("xml", "shown"), PIECES, ids=range(len(PIECES)))
def test_marks_forms_links_and_equations_read_as_they_look(xml, shown):
    assert read(word(paragraph(xml), link="https://example.com/pay")) == (shown, ())


def test_a_style_marks_text_as_its_own_properties_do():
    styles = (
        f'<w:style w:styleId="up"><w:rPr>{RAISED}</w:rPr></w:style>'
        '<w:style w:styleId="note"><w:basedOn w:val="up"/></w:style>'
    )
    assert text(word(paragraph("450", run("2", '<w:rStyle w:val="note"/>')), styles=styles)) == "450^(2)"


@given(st.lists(st.text("ab 1", min_size=1), min_size=1))
def test_it_does_not_matter_where_an_editor_cut_the_runs(pieces):
    def struck(runs):
        return text(word(paragraph("Was", *(run(one, "<w:strike/>") for one in runs))))

    assert struck(pieces) == struck(["".join(pieces)])


def test_clauses_keep_their_automatic_numbers():
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for n, (form, label) in enumerate([("upperRoman", "§ %1"), ("lowerLetter", "%1(%2)")])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{n}"><w:abstractNumId w:val="0"/>{more}</w:num>'
        for n, more in [(1, ""), (2, restart)]
    )
    clauses = [
        paragraph("x", properties=f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{n}"/></w:numPr>')
        for n, level in [(1, 0), (1, 1), (1, 1), (1, 0), (1, 1), (2, 0), (2, 0)]
    ]
    expected = ["§ I x", "  I(a) x", "  I(b) x", "§ II x", "  II(a) x", "§ IX x", "§ X x"]
    assert text(word(*clauses, numbering=numbering)).splitlines() == expected


def test_merged_and_nested_cells_keep_their_columns():
    document = word(
        table(
            [cell("Sum", '<w:gridSpan w:val="2"/>'), cell("19", '<w:vMerge w:val="restart"/>')],
            [cell("a|b"), cell(table([cell("c"), cell("d")])), cell("", "<w:vMerge/>")],
        )
    )
    assert text(document).splitlines() == [
        "Sum | [merged with left] | 19 | ",
        r"a\|b | [table: c \| d \|] | [merged with above] | ",
    ]


def test_tracked_changes_read_as_accepted_and_what_is_left_out_is_named():
    changed = f"<w:del><w:r><w:delText>30</w:delText></w:r></w:del><w:ins>{run('60')}</w:ins>"
    shown, unread = read(
        word(paragraph("Pay in ", changed, " days", run(" or never", "<w:vanish/>"))), "a.docx"
    )
    assert shown.splitlines()[0] == "Pay in 60 days"
    assert unread == (
        "Not read in a.docx: hidden text.",
        "Not read in a.docx: text that was deleted with tracked changes.",
    )


def test_notes_comments_headers_and_footers_are_read():
    kinds = ("footnote", "endnote", "comment")
    notes = {
        f"{kind}s": f'<w:{kind} w:id="7" w:author="Lea">{paragraph(kind.upper())}</w:{kind}>'
        for kind in kinds
    }
    body = paragraph("450", *(f'<w:r><w:{kind}Reference w:id="7"/></w:r>' for kind in kinds))
    assert text(word(body, header=paragraph("Top"), footer=paragraph("Foot"), **notes)).splitlines() == [
        "Top",
        "450[footnote 1][endnote 1] [Comment by Lea: COMMENT]",
        "Foot",
        "[footnote 1] FOOTNOTE",
        "[endnote 1] ENDNOTE",
    ]


def test_pictures_charts_and_objects_are_named():
    chart = (
        '<w:drawing><a:graphicData uri="http://schemas.openxmlformats.org/drawingml/2006/chart"/></w:drawing>'
    )
    shown = text(word(paragraph("See", f"<w:r>{chart}<w:object/></w:r>")))
    assert shown == "See[Not read: a chart][Not read: an embedded object]"
    document = docx.Document()
    document.add_paragraph("Plan")
    document.add_picture(picture())
    assert read(saved(document), "a.docx") == (
        "Plan\n[Not read: a picture]",
        ("Not read in a.docx: a picture.",),
    )


def test_a_strict_file_reads_like_a_transitional_one():
    usual = word(paragraph(*(xml for xml, _ in PIECES)), link="https://example.com")
    spaces = rb"http://schemas.openxmlformats.org/(officeDocument|\w+ml)/2006/"
    strict = {
        name: re.sub(spaces, rb"http://purl.oclc.org/ooxml/\1/", xml) for name, xml in unzipped(usual).items()
    }
    assert b"purl" in strict["word/document.xml"]
    assert text(zipped(strict)) == text(usual)
