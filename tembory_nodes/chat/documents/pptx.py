"""PowerPoint presentations."""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.arrangement import SlideBox, arranged, extent
from tembory_nodes.chat.documents.counting import numeral
from tembory_nodes.chat.documents.equations import equation
from tembory_nodes.chat.documents.marks import PLAIN, Look, Span
from tembory_nodes.chat.documents.package import Element, Package, R, graphic_kind, is_true, local_name
from tembory_nodes.chat.documents.reading import Reading

_A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_MAIN_TYPE = re.compile(rb"application/vnd\.[\w.-]+\.main\+xml")
_PRESENTATION = b"application/vnd.openxmlformats-officedocument.presentationml.presentation.main+xml"
_FOOTERS = ("dt", "ftr", "sldNum")
_COUNTING = {
    "alphaLc": "lowerLetter",
    "alphaUc": "upperLetter",
    "romanLc": "lowerRoman",
    "romanUc": "upperRoman",
}


def read_pptx(package: Package, reading: Reading) -> str:
    texts, deck = [], Presentation(_as_plain_pptx(package))
    size = deck.slide_width or math.inf, deck.slide_height or math.inf
    for number, slide in enumerate(deck.slides, 1):
        reading.spend("pages")
        reading.place = f"slide {number}"
        if slide.element.get("show") in ("0", "false"):
            texts.append(f"[Slide {number}]\n{reading.skip('a hidden slide')}")
            continue
        _choose_alternatives(slide.element)
        lines = [f"[Slide {number}]", *_shapes(slide.shapes, reading, slide.shapes.title, size)]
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
    """A copy that python-pptx can open. It refuses strict files, shows and templates, and would load every
    video.
    """
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
        for name in package.names():
            content = package.read(name) if name.endswith((".xml", ".rels")) else b""
            copy.writestr(name, _MAIN_TYPE.sub(_PRESENTATION, content) if name.startswith("[") else content)
    return packed


def _choose_alternatives(slide: Element) -> None:
    """Unwrap each first alternative. python-pptx skips shapes that have alternatives, as those with equations
    do.
    """
    for alternatives in slide.findall(".//{*}AlternateContent"):
        for element in list(alternatives[0]) if len(alternatives) else ():
            alternatives.addprevious(element)
        alternatives.clear()


def _shapes(
    shapes: Any, reading: Reading, title: Any = None, size: tuple[float, float] | None = None
) -> list[str]:
    """The shapes' texts in reading order. `size` is the slide's, and None for a group, which has its own
    coordinates.
    """
    first, boxes, last = [], [], []
    for shape in shapes:
        if local_name(shape.element) == "contentPart":
            last.append(reading.skip("a drawing"))
            continue
        left, top, width, height = (side or 0 for side in (shape.left, shape.top, shape.width, shape.height))
        if size and _is_off(left, top, width, height, size) and not getattr(shape, "rotation", 0):
            if shape.element.xpath(".//a:t | .//a:blip | .//a:graphicData"):
                last.append(reading.skip("a shape beside the slide"))
        elif not (text := _shape(shape, reading)):
            continue
        elif title is not None and shape == title:
            first.append(text)
        elif any(kind in _FOOTERS for kind in shape.element.xpath("p:nvSpPr//p:ph/@type")):
            last.append(text)
        elif size and local_name(shape.element) == "pic" and width * height > size[0] * size[1] / 2:
            first.append(text)  # A backdrop would hide the gaps between the other shapes.
        else:
            boxes.append(SlideBox(text, extent(left, width), extent(top, height), "|" not in text))
    return [*first, *arranged(boxes), *last]


def _is_off(left: int, top: int, width: int, height: int, size: tuple[float, float]) -> bool:
    return left + width < 0 or top + height < 0 or left > size[0] or top > size[1]


def _shape(shape: Any, reading: Reading) -> str:
    element = shape.element
    about = element.find("*/{*}cNvPr")
    description = "" if about is None else about.get("descr", "")
    if about is not None and is_true(about.get("hidden")):
        return reading.skip("a hidden shape")
    if isinstance(shape, GroupShape):
        return "\n".join(_shapes(shape.shapes, reading))
    if getattr(shape, "has_table", False):
        rows = (row.iter(f"{_A}tc") for row in element.iter(f"{_A}tr"))
        return "\n".join(marks.row(_cell(cell, shape.part, reading) for cell in row) for row in rows)
    if (graphic := element.find(f".//{_A}graphicData")) is not None:
        return reading.skip(graphic_kind(graphic.get("uri", "")), description)
    if local_name(element) == "pic":
        is_played = next(element.iter(f"{_A}videoFile", f"{_A}audioFile"), None) is not None
        return reading.skip("a recording" if is_played else "a picture", description)
    return _text(element, shape.part, reading)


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
