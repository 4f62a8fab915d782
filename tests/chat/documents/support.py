import io
import zipfile

import pytest

from tembory_nodes import TemboryError
from tembory_nodes.chat.documents import DocumentReader
from tembory_nodes.chat.documents.formats import read_file
from tembory_nodes.chat.documents.reading import Limits, Reading

MAX_BYTES = 50 << 20


def read(data, name="file"):
    """The text and what was not read. This parses in the test's own process, which is quicker."""
    reading = Reading(name, Limits(MAX_BYTES))
    return read_file(data, reading), reading.unread()


def text(data, name="file"):
    return read(data, name)[0]


def refusal(data, name="file"):
    with pytest.raises(TemboryError) as raised:
        read(data, name)
    return raised.value


def attach(data, name="file"):
    return DocumentReader(MAX_BYTES, skip_scanned_pages=False).read_all({"name": name, "data": data})[0]


def saved(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unzipped(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def picture(size=(60, 40)):
    from PIL import Image

    Image.new("L", size, 200).save(buffer := io.BytesIO(), "PNG")
    return io.BytesIO(buffer.getvalue())


def cells(line):
    return [cell.strip() for cell in line.split("|")]
