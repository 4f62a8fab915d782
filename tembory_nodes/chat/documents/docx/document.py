"""Puts a Word document's parts in order: headers, body, footers and notes."""

from collections.abc import Iterator

from tembory_nodes.chat.documents import marks
from tembory_nodes.chat.documents.docx.numbering import Numbering
from tembory_nodes.chat.documents.docx.story import Story
from tembory_nodes.chat.documents.docx.styles import Styles, W
from tembory_nodes.chat.documents.package import Element, Package
from tembory_nodes.chat.documents.reading import Reading


def read_docx(package: Package, reading: Reading) -> str:
    return _Document(package, reading).text()


class _Document:
    def __init__(self, package: Package, reading: Reading) -> None:
        self._package, self._reading = package, reading
        self._styles = Styles(package.related_xml(package.main, "styles"))
        self._numbering = Numbering(package.related_xml(package.main, "numbering"), self._styles)
        self._left_out: set[str] = set()
        self._notes: dict[tuple[str, str], tuple[Story, Element]] = {}
        for kind in ("footnote", "endnote", "comment"):
            for story, root in self._parts(f"{kind}s"):
                for note in root.iter(W + kind):
                    self._notes[kind, note.get(f"{W}id", "")] = story, note
        self._cited: dict[str, list[str]] = {"footnote": [], "endnote": []}

    def text(self) -> str:
        headers = self._margins("header")
        body = "".join(map(self._story(self._package.main).block, self._body())).strip("\n")
        parts = [*headers, body, *self._margins("footer"), *self._cited["footnote"], *self._cited["endnote"]]
        parts += map(self._reading.skip, sorted(self._left_out))
        return "\n".join(filter(None, parts))

    def _story(self, part: str) -> Story:
        relations = self._package.relations(part)
        return Story(self._reading, self._styles, self._numbering, relations, self._refer, self._left_out)

    def _parts(self, kind: str) -> Iterator[tuple[Story, Element]]:
        for part in self._package.related(self._package.main, kind):
            if part in self._package:
                yield self._story(part), self._package.xml(part)

    def _margins(self, kind: str) -> list[str]:
        """Sections often repeat each other's headers and footers."""
        return list(dict.fromkeys(story.blocks(root).strip() for story, root in self._parts(kind)))

    def _refer(self, kind: str, note_id: str) -> str:
        """A comment stands where it was made. A note is numbered there, and follows the body."""
        if not (found := self._notes.pop((kind, note_id), None)):
            return ""
        story, note = found
        text = story.blocks(note).strip()
        if kind == "comment":
            return " " + marks.comment(note.get(f"{W}author"), text)
        label = f"[{kind} {len(self._cited[kind]) + 1}]"
        self._cited[kind].append(f"{label} {text}")
        return label

    def _body(self) -> Iterator[Element]:
        """The body's blocks, and the rows of its tables. Each is dropped from the tree once it was read."""
        for element in self._package.stream(self._package.main, f"{W}p", f"{W}tr", f"{W}body"):
            parent = element.getparent()
            assert parent is not None
            if element.tag == f"{W}body":
                yield from _take(element, until=None)
            elif parent.tag == f"{W}body":
                yield from _take(parent, until=element)
            elif (
                element.tag == f"{W}tr"
                and (body := parent.getparent()) is not None
                and body.tag == f"{W}body"
            ):
                yield from _take(body, until=parent)
                yield from _take(parent, until=element)


def _take(parent: Element, until: Element | None) -> Iterator[Element]:
    while (first := next(iter(parent), None)) is not until and first is not None:
        yield first
        first.clear()
        parent.remove(first)
