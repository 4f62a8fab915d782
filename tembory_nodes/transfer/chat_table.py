"""n8n's `n8n_chat_histories` table, whose rows are single messages, as turns."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Attachment, ToolCall, Turn
from tembory_nodes.contract.values import as_text, at_path, check_conversation_id, check_depth
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.turns import turns_from
from tembory_nodes.n8n.frames import outcome_of_observation
from tembory_nodes.n8n.sources.cursor import too_deep
from tembory_nodes.transfer.dumps import DumpRecord

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_WHOLE_NUMBER = re.compile(r"(\d{1,3}(?:\D\d{3}){1,5}|\d{1,19})(?:[.,]00?)?")
_TIME_COLUMNS = ("createdat", "timestamp", "insertedat")
# Some versions of n8n write this where the model said nothing beside its call.
_CALLING = re.compile(r"Calling \S+ with input: \{.*\}", re.DOTALL)
_ROLES = {"human": "user", "user": "user", "system": "system", "developer": "system"}


@dataclass(frozen=True)
class Row:
    line: int
    id: int | None
    message: dict[str, Any]
    at: datetime | None
    key: str = ""

    @property
    def role(self) -> str:
        return _ROLES.get(str(self.message.get("role") or self.message.get("type")).lower(), "agent")


def session_of(record: DumpRecord) -> str:
    session = record.fields.get("sessionid")
    return "" if session is None else as_text(session).strip()


def read_row(record: DumpRecord, session: str, settings: Settings) -> Row:
    check_conversation_id(session, settings.max_conversation_id_chars)
    if _ROUNDED.fullmatch(session):
        raise InvalidInput(
            f"A spreadsheet has rounded the session id to {session}, so strangers may share it. "
            "Import the dump as the database wrote it."
        )
    columns = record.fields
    time = next((columns[name] for name in _TIME_COLUMNS if columns.get(name)), None)
    number = _row_id(columns["id"]) if "id" in columns else None
    return Row(record.line, number, _message(columns.get("message"), settings), _time(time))


def _row_id(cell: Any) -> int:
    if found := _WHOLE_NUMBER.fullmatch(as_text(cell).strip()):
        return int(re.sub(r"\D", "", found[1]))
    raise InvalidInput("The id is no whole number. Without that column, rows are taken in the file's order.")


def _time(cell: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(as_text(cell).strip().replace(" UTC", "Z")) if cell else None
    except ValueError:
        raise InvalidInput(
            "The time is not written like 2026-01-31 09:30:00+00. Mend or remove that column."
        ) from None


def _message(cell: Any, settings: Settings) -> dict[str, Any]:
    if len(as_text(cell)) > settings.max_turn_bytes:
        raise LimitExceeded(f"The message is larger than {settings.max_turn_bytes:,} bytes (max_turn_bytes).")
    try:
        message = json.loads(cell.strip(), strict=False) if isinstance(cell, str) else cell
    except RecursionError:
        raise too_deep(settings) from None
    except ValueError:
        raise InvalidInput(
            "The message is no JSON. A spreadsheet may have cut it off: export it again."
        ) from None
    check_depth(message, settings.max_json_depth)
    if not isinstance(message, dict):
        raise InvalidInput('The message is not an object like {"type": "human", "content": "Hello"}.')
    if isinstance(message.get("data"), dict):  # As LangChain for Python writes it.
        return {**message["data"], "type": message.get("type")}
    return message


def turns_of(rows: list[Row], is_stored: Callable[[str], bool]) -> Iterator[tuple[str, Turn]]:
    """One session's turns, each with its write key. An InvalidInput has the `line` among its facts.

    A turn's key is that of its last row. A row whose key is already stored always ends a turn. So if an
    earlier dump stopped before the answer, a later dump adds only the answer, and not the question again.
    """
    group: list[Row] = []
    answered = False
    for row in _keyed(rows):
        if group and ((answered and row.role != "agent") or is_stored(group[-1].key)):
            yield group[-1].key, _turn(group)
            group, answered = [], False
        group.append(row)
        answered |= row.role == "agent"
    if group:
        yield group[-1].key, _turn(group)


def _keyed(rows: list[Row]) -> Iterator[Row]:
    """The rows in the table's order, with write keys. A key includes the content, since ids restart in an
    emptied table.
    """
    occurrences: Counter[str] = Counter()
    previous = None
    for row in sorted(rows, key=lambda row: row.id or 0):
        digest = hashlib.sha256(json.dumps(row.message, sort_keys=True).encode()).hexdigest()
        occurrences[digest] += 1
        if previous and row.id is not None and row.id == previous.id:
            if row.message == previous.message:
                continue
            raise InvalidInput(f"The id {row.id} is also that of line {previous.line:,}.", line=row.line)
        place = f"#{occurrences[digest]}" if row.id is None else row.id
        yield (previous := replace(row, key=f"n8n-chat/1:{place}:{digest}"))


def _turn(rows: list[Row]) -> Turn:
    spoken = [row for row in rows if row.role != "system"]
    try:
        [turn] = turns_from(read_messages([_without_filler(row.message) for row in spoken])) or [Turn()]
    except ValueError:
        raise InvalidInput(
            "The message can't be read. It needs the type human, ai, tool or system, and each tool call a name.",
            line=next(filter(_is_unreadable, spoken), rows[0]).line,
        ) from None
    # Workflows insert system rows to tell the agent something, and a turn has no other place for that.
    notes = [as_text(row.message.get("content", "")) for row in rows if row.role == "system"]
    changes = {
        "tools": list(map(_as_the_model_called, turn.tools)),
        "attachments": [Attachment(name="system message", text=text) for text in notes],
        "at": rows[0].at,
    }
    return Turn.parse(vars(turn) | changes)


def _is_unreadable(row: Row) -> bool:
    try:
        turns_from(read_messages([row.message]))
    except InvalidInput:
        return True
    return False


def _without_filler(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    is_filler = message.get("tool_calls") and isinstance(content, str) and _CALLING.fullmatch(content)
    return message | {"content": ""} if is_filler else message


def _as_the_model_called(call: ToolCall) -> ToolCall:
    """Undo n8n's changes: it adds the call's id to the arguments, and stores every result as text."""
    fields = call.model_dump()
    if call.id is not None and at_path(call.arguments, "id") == call.id:
        fields["arguments"] = without(call.arguments, "id")
    if isinstance(call.result, str):
        outcome = outcome_of_observation(call.result)
        if "error" in outcome or isinstance(outcome["result"], dict | list):
            fields = without(fields, "result") | outcome
    return ToolCall.parse(fields)
