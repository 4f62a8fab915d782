"""Word documents from pieces of their XML."""

from tests.chat.documents.support import zipped

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
SPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
    "r": f"{OFFICE}/relationships",
    "m": f"{OFFICE}/math",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
}


def word(*blocks, link="", **parts):
    """`parts` are the contents of other parts, such as footnotes. The `link` has the id "link"."""
    relations = [f'Id="{kind}" Type="{OFFICE}/relationships/{kind}" Target="{kind}.xml"' for kind in parts]
    relations.append(
        f'Id="link" Type="{OFFICE}/relationships/hyperlink" Target="{link}" TargetMode="External"'
    )
    main = f'Id="main" Type="{OFFICE}/relationships/officeDocument" Target="word/document.xml"'
    return zipped(
        {
            "_rels/.rels": _relations([main]),
            "word/_rels/document.xml.rels": _relations(relations),
            "word/document.xml": _root("document", f"<w:body>{''.join(blocks)}</w:body>"),
            **{f"word/{kind}.xml": _root(kind, content) for kind, content in parts.items()},
        }
    )


def _root(name, content):
    declared = " ".join(f'xmlns:{prefix}="{address}"' for prefix, address in SPACES.items())
    return f"<w:{name} {declared}>{content}</w:{name}>"


def _relations(entries):
    listed = "".join(f"<Relationship {entry}/>" for entry in entries)
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{listed}</Relationships>'


def run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(*pieces, properties=""):
    content = "".join(piece if piece.startswith("<") else run(piece) for piece in pieces)
    return f"<w:p><w:pPr>{properties}</w:pPr>{content}</w:p>"


def cell(content, properties=""):
    block = content if content.startswith("<") else paragraph(content)
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{block}</w:tc>"


def table(*rows):
    return "<w:tbl>" + "".join(f"<w:tr>{''.join(row)}</w:tr>" for row in rows) + "</w:tbl>"
