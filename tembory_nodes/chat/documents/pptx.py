"""PowerPoint presentations."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.counting import numeral
from tembory_nodes.chat.documents.equations import equation
from tembory_nodes.chat.documents.marks import PLAIN, Look, Span
from tembory_nodes.chat.documents.package import Element, Package, R, graphic_kind, is_true, local_name
from tembory_nodes.chat.documents.reading import Reading

_A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_MAIN_TYPE = re.compile(rb"application/vnd\.[\w.-]+\.main\+xml")
_PRESENTATION = b"application/vnd.openxmlformats-officedocument.presentationml.presentation.main+xml"
_SAME_HEIGHT = 180_000  # Half a centimetre.
_COUNTING = {
    "alphaLc": "lowerLetter",
    "alphaUc": "upperLetter",
    "romanLc": "lowerRoman",
    "romanUc": "upperRoman",
}


def read_pptx(package: Package, reading: Reading) -> str:
    texts = []
    for number, slide in enumerate(Presentation(_as_plain_pptx(package)).slides, 1):
        reading.spend("pages")
        reading.place = f"slide {number}"
        if slide.element.get("show") in ("0", "false"):
            texts.append(f"[Slide {number}]\n{reading.skip('a hidden slide')}")
            continue
        _choose_alternatives(slide.element)
        lines = [f"[Slide {number}]", *_shapes(slide.shapes, reading, first=slide.shapes.title)]
        notes = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
        if notes is not None and (text := _text(notes.element, notes.part, reading)):
            lines.append(f"[Speaker's notes: {text}]")
        texts.append("\n".join(filter(None, [*lines, *_comments(slide, package)])))
    return "\n\n".join(texts)


def _comments(slide: Any, package: Package) -> Iterator[str]:
    for relation in slide.part.rels.values():
        if relation.reltype.endswith("/comments"):
            for comment in package.xml(relation.target_partname.membername):
                yield marks.comment(
                    None, " ".join(one.text or "" for one in comment.iter("{*}text", f"{_A}t"))
                )


def _as_plain_pptx(package: Package) -> io.BytesIO:
    """python-pptx refuses strict files, shows and templates, and would hold every video in memory."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
        for name in package.names():
            content = package.read(name) if name.endswith((".xml", ".rels")) else b""
            copy.writestr(name, _MAIN_TYPE.sub(_PRESENTATION, content) if name.startswith("[") else content)
    return packed


def _choose_alternatives(slide: Element) -> None:
    """A shape with an equation comes with a picture of itself, and python-pptx would pass over both."""
    for alternatives in slide.findall(".//{*}AlternateContent"):
        for element in list(alternatives[0]) if len(alternatives) else ():
            alternatives.addprevious(element)
        alternatives.clear()


def _shapes(shapes: Any, reading: Reading, first: Any = None) -> Iterator[str]:
    for shape in _in_reading_order(list(shapes), first):
        element = shape.element
        about = element.find("*/{*}cNvPr")
        description = "" if about is None else about.get("descr", "")
        if about is not None and is_true(about.get("hidden")):
            yield reading.skip("a hidden shape")
        elif isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes, reading)
        elif getattr(shape, "has_table", False):
            for row in element.iter(f"{_A}tr"):
                yield marks.row(_cell(cell, shape.part, reading) for cell in row.iter(f"{_A}tc"))
        elif (graphic := element.find(f".//{_A}graphicData")) is not None:
            yield reading.skip(graphic_kind(graphic.get("uri", "")), description)
        elif local_name(element) == "pic":
            is_played = next(element.iter(f"{_A}videoFile", f"{_A}audioFile"), None) is not None
            yield reading.skip("a recording" if is_played else "a picture", description)
        elif local_name(element) == "contentPart":
            yield reading.skip("a drawing")
        else:
            yield _text(element, shape.part, reading)


def _in_reading_order(shapes: list[Any], first: Any) -> list[Any]:
    """The title, and then from the top left. A file lists shapes from back to front instead."""

    def place(shape: Any) -> tuple[int, int]:
        return (0, 0) if local_name(shape.element) == "contentPart" else (shape.top or 0, shape.left or 0)

    rows: list[list[Any]] = []
    for shape in sorted((shape for shape in shapes if first is None or shape != first), key=place):
        if rows and place(shape)[0] - place(rows[-1][0])[0] < _SAME_HEIGHT:
            rows[-1].append(shape)
        else:
            rows.append([shape])
    ordered = [shape for row in rows for shape in sorted(row, key=lambda shape: place(shape)[1])]
    return ordered if first is None else [first, *ordered]


def _cell(cell: Element, part: Any, reading: Reading) -> str:
    reading.spend("cells")
    if is_true(cell.get("vMerge")):
        return marks.MERGED_UP
    return marks.MERGED_LEFT if is_true(cell.get("hMerge")) else _text(cell, part, reading)


def _text(shape: Element, part: Any, reading: Reading) -> str:
    lines: list[str] = []
    counts: dict[int, int] = {}
    for paragraph in shape.iter(f"{_A}p"):
        if text := marks.joined(_span(child, part) for child in paragraph):
            lines.append(reading.counted(_label(paragraph, counts) + text))
    return "\n".join(lines)


def _label(paragraph: Element, counts: dict[int, int]) -> str:
    """The indent and the automatic number. `counts` holds the last number of each level."""
    properties = paragraph.find(f"{_A}pPr")
    level = 0 if properties is None else min(int(properties.get("lvl", 0)), 8)
    numbering = paragraph.find(f"{_A}pPr/{_A}buAutoNum")
    for ended in [other for other in counts if other > level or (other == level and numbering is None)]:
        del counts[ended]
    if numbering is None:
        return "  " * level
    counts[level] = counts.get(level, int(numbering.get("startAt", 1)) - 1) + 1
    scheme = numbering.get("type", "")
    number = numeral(counts[level], _COUNTING.get(scheme[:7], "decimal"))
    pattern = "({}) " if scheme.endswith("ParenBoth") else "{}) " if scheme.endswith("ParenR") else "{}. "
    return "  " * level + pattern.format(number)


def _span(element: Element, part: Any) -> Span:
    if (name := local_name(element)) in ("br", "m"):
        return "\n" if name == "br" else "".join(map(equation, element)), PLAIN
    text = element.findtext(f"{_A}t") or ""
    if (properties := element.find(f"{_A}rPr")) is None:
        return text, PLAIN
    shift = float(properties.get("baseline", "0").rstrip("%"))
    link = properties.find(f"{_A}hlinkClick")
    target = None if link is None else part.rels.get(link.get(f"{R}id"))
    address = target.target_ref if target and target.is_external else ""
    return text, Look(shift > 0, shift < 0, properties.get("strike", "noStrike") != "noStrike", address)
