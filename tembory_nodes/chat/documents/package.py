"""Reads the package of an Office document: a ZIP file of XML parts."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from lxml import etree

from tembory_nodes.chat.documents.reading import Reading, encrypted, too_deep, too_large

Element = etree._Element
R = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"

# Strict files differ from the usual ones in their namespaces, and in little else.
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_SAFELY: dict[str, Any] = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}
_UNPACKED_PER_BYTE = 4
_LIBXML_DEPTH = 256
_PARAGRAPHS = (b"</w:p>", b"<w:p/>", b"</a:p>", b"<a:p/>")
_GRAPHICS = {"picture": "a picture", "chart": "a chart", "chartex": "a chart", "diagram": "a diagram"}


class Relation(NamedTuple):
    kind: str
    target: str
    """The name of a part, or an address outside the package."""


class Package:
    def __init__(self, data: bytes, reading: Reading) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._reading = reading
        self._members = {_key(member.filename): member for member in self._zip.infolist()}
        if sum(member.file_size for member in self._zip.infolist()) > (
            most := _UNPACKED_PER_BYTE * reading.limits.max_bytes
        ):
            raise too_large(reading.name, f"unpacks to more than {most:,} bytes")
        self._is_strict = False
        self.main = next(iter(self.related("", "officeDocument")), "")
        self._is_strict = bool(self.main and _STRICT.search(self.read("_rels/.rels")))

    def __contains__(self, part: str) -> bool:
        return _key(part) in self._members

    def names(self) -> list[str]:
        return [member.filename for member in self._members.values()]

    def kind(self) -> str:
        """The name of the main part's root element, or else the media type that the package declares."""
        if self.main.endswith(".bin"):
            return "binary workbook"
        if self.main:
            self._count_elements()
            with self._parsing():
                _, root = next(iter(etree.iterparse(self._open(self.main), ("start",), **_SAFELY)))
            return local_name(root)
        if "META-INF/manifest.xml" in self and b"encryption-data" in self.read("META-INF/manifest.xml"):
            raise encrypted(self._reading.name)
        return self.read("mimetype").decode().strip().removesuffix("-template") if "mimetype" in self else ""

    def _count_elements(self) -> None:
        """Charge the tags to the limits. Counting is a hundred times faster than parsing, so a huge file
        fails early.
        """
        for name in self._members:
            if name.endswith((".xml", ".rels")):
                for block in iter(partial(self._open(name).read, 1 << 20), b""):
                    self._reading.spend("XML elements", block.count(b"<") - block.count(b"</"))
                    self._reading.spend("stored cells", block.count(b"<c ") + block.count(b"<c>"))
                    self._reading.spend("paragraphs", sum(map(block.count, _PARAGRAPHS)))

    def _open(self, part: str) -> IO[bytes]:
        member = self._members[_key(part)]
        if member.flag_bits & 1:
            raise encrypted(self._reading.name)
        stream = self._zip.open(member)
        if self._is_strict:
            return io.BytesIO(_STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", stream.read()))
        return stream

    def read(self, part: str) -> bytes:
        return self._open(part).read()

    def xml(self, part: str) -> Element:
        with self._parsing():
            return etree.parse(self._open(part), etree.XMLParser(**_SAFELY)).getroot()

    def stream(self, part: str, *tags: str) -> Iterator[Element]:
        """The elements with these tags, each as it ends. The caller saves memory by clearing them."""
        with self._parsing():
            for _, element in etree.iterparse(self._open(part), tag=tags, **_SAFELY):
                yield element

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except etree.XMLSyntaxError as error:
            if "depth" in str(error):
                raise too_deep(self._reading.name, "its XML", _LIBXML_DEPTH) from None
            if re.search("amplification|XML_PARSE_HUGE|huge text|entity reference loop", str(error)):
                raise too_large(
                    self._reading.name, "holds a piece of text that is too long to parse"
                ) from None
            raise

    def relations(self, part: str) -> dict[str, Relation]:
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self:
            return {}
        found = {}
        for entry in self.xml(listing):
            target = entry.get("Target", "")
            if entry.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
            found[entry.get("Id", "")] = Relation(entry.get("Type", "").rpartition("/")[2], target)
        return found

    def related(self, part: str, kind: str) -> list[str]:
        return [relation.target for relation in self.relations(part).values() if relation.kind == kind]

    def related_xml(self, part: str, kind: str) -> list[Element]:
        """The roots of the related parts of this kind. Office, too, opens a file that lacks one."""
        return [self.xml(target) for target in self.related(part, kind) if target in self]


def _key(part: str) -> str:
    return unquote(part).replace("\\", "/").lower()


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def is_true(value: str | None) -> bool:
    return value in ("1", "true", "on")


def graphic_kind(uri: str) -> str:
    """What a graphic frame holds, by the address of its schema."""
    return _GRAPHICS.get(uri.rpartition("/")[2], "an embedded object")
