"""The records of an export or a table dump, as JSON or CSV, however people saved it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.cursor import BadJson, Cursor, too_deep

_EXPECTED = (
    "Give the output of `tembory conversations export`, or n8n_chat_histories as JSON or CSV with the "
    "columns id, session_id and message."
)
_JSON = re.compile(r"[\s\ufeff]*(?:\{|\[\s*[\[{\]])")
_HEADERLESS = re.compile(r'"?\d+"?([,;]).*?\1"\{')
_FOOTER = re.compile(r"\(\d+ \w+\)|#.*")
_TITLE_LINES = 30


@dataclass(frozen=True)
class DumpRecord:
    line: int
    fields: dict[str, Any]
    doubtful: bool = False
    """Whether this CSV row spans several lines. If it is broken, a missing quote may have swallowed other
    rows.
    """


def _column_name(name: str) -> str:
    """Session ID, sessionId and session_id are one column."""
    return re.sub(r"[\W_]+", "", name).lower()


def records(text: TextIO, settings: Settings) -> Iterator[DumpRecord | InvalidInput]:
    """The file's records. A part that can't be read is yielded as an error with its `line`."""
    if not text.encoding.lower().startswith(("utf-16", "utf-32")):
        _refuse_damaged_utf8(text.buffer)
    try:
        text.seek(0)
        start = text.read(4096)
        text.seek(0)
        if not start.strip(" \t\r\n\ufeff"):
            raise InvalidInput(f"The file is empty. {_EXPECTED}")
        yield from _json_records(Cursor(text.read), settings) if _JSON.match(start) else _csv_records(text)
    except UnicodeError:
        raise InvalidInput("The file is cut off or in an unknown encoding. Save it as UTF-8.") from None


def _refuse_damaged_utf8(lines: Iterable[bytes]) -> None:
    """Refuse UTF-8 with stray bytes. It would be taken for a code page, and every accent would be stored
    garbled.
    """
    accents = strays = first = 0
    for number, line in enumerate(lines, start=1):
        valid = line.decode(errors="ignore")
        accents += len(valid) - len(valid.encode("ascii", "ignore"))
        strays += len(line) - len(valid.encode())
        first = first or (number if strays else 0)
    if accents >= strays > 0:
        raise InvalidInput("The file is UTF-8, but this line is not. Export it again.", line=first)


def _json_records(cursor: Cursor, settings: Settings) -> Iterator[DumpRecord | InvalidInput]:
    while cursor.peek():
        in_list = cursor.take("[")
        line = cursor.line()
        try:
            for _ in cursor.entries("]") if in_list else range(1):
                line = cursor.line()
                yield from _unwrapped(cursor.value(), line)
        except (BadJson, RecursionError) as error:
            reason = f"The JSON {error}. Mend it, or export it again."
            yield InvalidInput(reason if isinstance(error, BadJson) else str(too_deep(settings)), line=line)
            if in_list:
                return
            cursor.skip_line()
            # In JSON Lines, the next value starts at the margin.
            while (first := cursor.peek()) and not (first == "{" and cursor.at_margin()):
                cursor.skip_line()


def _unwrapped(value: Any, line: int, depth: int = 0) -> Iterator[DumpRecord | InvalidInput]:
    """Database tools wrap the rows in an object named for the table or the query, and n8n each in `json`."""
    fields = value if isinstance(value, dict) else {}
    inner = [each for each in fields.values() if isinstance(each, list)]
    if "sessionid" in map(_column_name, fields):
        yield DumpRecord(line, {_column_name(name): cell for name, cell in fields.items()})
    elif "conversation" in fields:
        yield DumpRecord(line, fields)
    elif depth < 3 and isinstance(fields.get("json"), dict):
        yield from _unwrapped(fields["json"], line, depth + 1)
    elif depth < 3 and len(inner) == 1:
        for entry in inner[0]:
            yield from _unwrapped(entry, line, depth + 1)
    else:
        yield InvalidInput(
            f"This is neither a conversation nor a row of n8n's chat table. {_EXPECTED}", line=line
        )


def _csv_records(text: TextIO) -> Iterator[DumpRecord | InvalidInput]:
    # The limit is global to the process. The file's size is limited elsewhere.
    csv.field_size_limit(2**31 - 1)
    top = list(islice(text, _TITLE_LINES))
    skipped, delimiter, header = _header(top)
    reader = csv.reader(chain(top[skipped:], text), delimiter=delimiter, skipinitialspace=True)
    session, message = header.index("sessionid"), header.index("message")
    end = skipped
    for cells in reader:
        line, end = end + 1, skipped + reader.line_num
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or (len(filled) == 1 and _FOOTER.fullmatch(filled[0])):
            continue
        if len(cells) <= max(session, message):
            yield InvalidInput(
                f"The row has {len(cells)} of {len(header)} cells. Mend it, or remove it.", line=line
            )
        elif _column_name(cells[message][:20]) != "message":  # Joined dumps repeat the header.
            yield DumpRecord(line, dict(zip(header, cells, strict=False)), doubtful=end > line)


def _header(top: list[str]) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the delimiter, and the columns."""
    for number, line in enumerate(top):
        if headerless := _HEADERLESS.match(line[:1000]):
            return number, headerless[1], ["id", "sessionid", "message"]
        for delimiter in ",;\t|":
            header = list(map(_column_name, next(csv.reader([line[:4096]], delimiter=delimiter), [])))
            if {"sessionid", "message"} <= set(header):
                return number + 1, delimiter, header
    raise InvalidInput(f"The file is no JSON, and has no CSV header with session_id and message. {_EXPECTED}")
