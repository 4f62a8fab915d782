"""Finds the executions in a text: alone, in lists and API pages, as JSON Lines, or between log lines."""

import io
import json
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.settings import MIB, Settings
from tembory_nodes.contract.values import at_path, check_depth
from tembory_nodes.n8n.shapes import Object, object_at, text_at
from tembory_nodes.n8n.sources.cursor import BadJson, Cursor, too_deep
from tembory_nodes.n8n.workflow import Workflow

HOW_TO_EXPORT = "Export executions with GET /api/v1/executions?includeData=true, or use --n8n URL."

# Log lines start with brackets too, as in "[license SDK]" or "[2026-01-05]".
_DOCUMENT = re.compile(r'\{\s*(?:"|$)|\[\s*(?:[\[{]|$)|"(?:[\[{]|\\[nr])')
_LABEL = re.compile(r'[^\r\n{"]{1,200}?(?=(?:\[\s*)?\{\s*"(?:id|data|version|finished)"\s*:)')
_WRAPPERS = ("data", "json", "execution")

# Flatted data may grow by at most this factor when unfolded. Real data grows only where nodes share an item.
_MAX_GROWTH = 500


@dataclass(frozen=True)
class ExportedExecution:
    """In the shape of n8n's public API. Some forms lack `id` and `workflowData`."""

    fields: Object
    guessed_encoding: bool = False


Found = ExportedExecution | Workflow | InvalidInput
"""What a scanner yields. Errors are yielded and not raised, since the rest of the text may still be of use."""


class Scanner:
    subject = "execution"
    """What the scanner looks for, as error messages and n8n's API name it."""
    advice = HOW_TO_EXPORT
    query: ClassVar[dict[str, str]] = {"includeData": "true"}
    """The query with which n8n's API lists them with their full data."""
    lists: tuple[str, ...] = ("data", "executions", "results")
    """The keys whose values may be long lists, which are read one entry at a time."""

    def __init__(self, cursor: Cursor, settings: Settings, depth: int = 0) -> None:
        self._cursor = cursor
        self._settings = settings
        self._depth = depth
        self.next_page: str | None = None
        """The `nextCursor` of the last API page that was scanned."""
        self.broken = False
        """A document could not be read to its end."""

    def scan(self) -> Iterator[Found]:
        cursor, lost = self._cursor, False
        while first := cursor.peek():
            # After an error, an indented line is the inside of the broken document.
            inside = lost and not cursor.at_margin()
            if inside or not (cursor.sees(_DOCUMENT) or (not lost and cursor.skip(_LABEL))):
                cursor.skip_line()
                continue
            lost, line = False, cursor.line()
            try:
                value = yield from self._value(self._depth)
                yield from self._recognize(value, self._depth)
            except (BadJson, InvalidInput, RecursionError) as error:
                yield self._explained(error, line)
                self.broken = lost = True
                if first == '"':
                    cursor.skip_line()

    def _value(self, depth: int) -> Generator[Found, None, Any]:
        """Yields what the lists inside the value hold, as they go by, and returns the rest of the value."""
        if depth >= self._settings.max_json_depth:
            raise too_deep(self._settings)
        if self._cursor.take("["):
            return (yield from self._list(depth + 1))
        if self._cursor.take("{"):
            return (yield from self._object(depth + 1))
        return self._cursor.value()

    def _list(self, depth: int) -> Generator[Found, None, Any]:
        cursor = self._cursor
        for _ in cursor.entries("]"):
            entry = yield from self._value(depth)
            if _is_flatted_root(entry):
                table = [entry]
                while cursor.take(","):
                    table.append(cursor.value())
                cursor.expect("]")
                return unflatten(table, self._settings)
            yield from self._recognize(entry, depth)
        return None

    def _object(self, depth: int) -> Generator[Found, None, Object]:
        cursor, fields = self._cursor, {}
        for _ in cursor.entries("}"):
            key = cursor.key()
            streamed = key in self.lists and cursor.peek() == "["
            fields[key] = (yield from self._value(depth)) if streamed else cursor.value()
        if isinstance(fields.get("nextCursor"), str):
            self.next_page = fields["nextCursor"]
        return fields

    def _recognize(self, value: Any, depth: int) -> Iterator[Found]:
        if isinstance(value, str) and _DOCUMENT.match(value.lstrip()):
            yield from type(self)(Cursor(io.StringIO(value).read), self._settings, depth + 1).scan()
        elif isinstance(value, dict):
            yield from self._found_in(value, depth)

    def _found_in(self, value: Object, depth: int) -> Iterator[Found]:
        if isinstance(value.get("resultData"), dict):
            yield self._execution({"data": value})
        elif _is_execution(value):
            yield self._execution(value)
        elif isinstance(value.get("nodes"), list) and "connections" in value:
            yield Workflow(value)
        else:
            for key in _WRAPPERS:
                yield from self._recognize(value.get(key), depth + 1)

    def _execution(self, fields: Object) -> Found:
        try:
            data, workflow = _parsed(fields.get("data")), _parsed(fields.get("workflowData"))
            if isinstance(data, list) and _is_flatted_root(at_path(data, 0)):
                data = unflatten(data, self._settings)
            else:
                check_depth(data, self._settings.max_json_depth)
            check_depth(workflow, self._settings.max_json_depth)
        except RecursionError:
            return too_deep(self._settings)
        except InvalidInput as error:
            return error
        except ValueError:
            return InvalidInput(f"The text in the execution's data is damaged or cut off. {HOW_TO_EXPORT}")
        return ExportedExecution({**fields, "data": data, "workflowData": workflow})

    def _explained(self, error: Exception, line: int) -> InvalidInput:
        if isinstance(error, BadJson):
            return InvalidInput(f"The JSON that starts in line {line:,} {error}. {self.advice}")
        return error if isinstance(error, InvalidInput) else too_deep(self._settings)


def _is_execution(fields: Object) -> bool:
    if "workflowData" in fields or "resultData" in object_at(fields, "data"):
        return True
    return fields.keys() >= {"workflowId", "startedAt"} or fields.keys() >= {"executionId", "data"}


def _parsed(value: Any) -> Any:
    """A database export holds JSON columns as text."""
    return json.loads(value) if isinstance(value, str) and value else value


def _is_flatted_root(entry: Any) -> bool:
    return text_at(entry, "resultData") is not None


def unflatten(table: list[Any], settings: Settings) -> Any:
    """Unfold the format of n8n's database and editor: a table in which a string is the index of an entry.

    Shared entries stay shared. An entry that contains itself, as errors do, reads "[Circular]" there.
    """
    flat_size = sum(len(entry) + 1 if isinstance(entry, str | list | dict) else 1 for entry in table)
    max_size = min(settings.max_recording_bytes, MIB + _MAX_GROWTH * flat_size)
    built: dict[int, tuple[Any, int, int]] = {}

    def build(index: int, depth: int) -> tuple[Any, int, int]:
        """The entry's value, its size when written out, and its height."""
        entry = table[index]
        if not isinstance(entry, dict | list):
            return entry, len(entry) + 1 if isinstance(entry, str) else 1, 0
        if index in built:
            return built[index]
        if depth >= settings.max_json_depth:
            raise too_deep(settings)
        built[index] = ("[Circular]", 1, 0)
        values, size, height = [], sum(map(len, entry)) + 1 if isinstance(entry, dict) else 1, 1
        for child in entry.values() if isinstance(entry, dict) else entry:
            refers = isinstance(child, str | list | dict)
            value, child_size, child_height = (
                build(_index(child, table), depth + 1) if refers else (child, 1, 0)
            )
            values.append(value)
            size, height = size + child_size, max(height, child_height + 1)
        if depth + height > settings.max_json_depth:
            raise too_deep(settings)
        if size > max_size:
            raise LimitExceeded(
                f"The flatted data would unfold to more than {max_size:,} characters "
                f"({_MAX_GROWTH} times its size, or max_recording_bytes). Export it through the API.",
                limit="max_recording_bytes",
            )
        value = dict(zip(entry, values, strict=True)) if isinstance(entry, dict) else values
        built[index] = value, size, height
        return built[index]

    return build(0, 0)[0]


def _index(reference: Any, table: list[Any]) -> int:
    valid = isinstance(reference, str) and reference.isdecimal() and len(reference) < 12
    if not valid or int(reference) >= len(table):
        raise InvalidInput(
            "The flatted data refers to an entry that is missing. Export the whole column again.",
            code="bad_recording",
        )
    return int(reference)
