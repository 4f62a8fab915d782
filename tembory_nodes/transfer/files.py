"""Writes export files, and imports them or n8n's chat table. A conversation is imported whole or not at all."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import EmbeddingError, InvalidInput, NotFound, TemboryError
from tembory_nodes.contract.files import is_code_page, open_export
from tembory_nodes.contract.turns import Turn
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.packing import key_hash
from tembory_nodes.transfer import chat_table
from tembory_nodes.transfer.dumps import DumpRecord, records
from tembory_nodes.transfer.spool import Spool
from tembory_nodes.transfer.twins import Twins

_FORMAT = Archive.model_fields["format"].default
_NODE_SUFFIX = re.compile(r"__\w*Memory\w*$")


def write_export(conversations: Iterable[dict[str, Any]], stream: IO[str]) -> int:
    """Write JSON Lines in ASCII, which no shell, editor or terminal alters. Returns the number of
    conversations.
    """
    count = 0
    for conversation in conversations:
        stream.write(json.dumps(conversation, separators=(",", ":")) + "\n")
        count += 1
    return count


def save_export(conversations: Iterable[dict[str, Any]], path: Path) -> int:
    """Write the export to a file that only its owner can read. If that fails, an existing file stays as it
    was.
    """
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("w") as stream:
            return write_export(conversations, stream)
    if not (path := path.resolve()).parent.is_dir():
        raise NotFound(f"There is no folder {path.parent} to write the export to.")
    with TemporaryDirectory(dir=path.parent, prefix=".tembory-") as folder:
        (draft := Path(folder, "export")).touch(0o600)
        with draft.open("w") as stream:
            count = write_export(conversations, stream)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    return count


@dataclass(frozen=True)
class Imported:
    conversation: str
    new_turns: int
    known_turns: int


@dataclass(frozen=True)
class Refused:
    file: str
    line: int | None
    conversation: str | None
    reason: str
    code: str

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line:,}" if self.line else self.file
        lost = (
            f" Nothing of the conversation {self.conversation[:80]} was stored." if self.conversation else ""
        )
        return f"{place}: {self.reason}{lost}"


class FileImport:
    """Imports one file. Faulty parts are listed in `refused`, and the rest is imported."""

    def __init__(self, tembory: Tembory, path: Path, strip_suffix: str) -> None:
        self.imported: list[Imported] = []
        self.refused: list[Refused] = []
        self.notes: list[str] = []
        self._tembory, self._path, self._strip_suffix = tembory, path, strip_suffix
        # A session's rows lie anywhere in the table, so they wait on disk until the file ends.
        self._spool = Spool[chat_table.Row]()
        self._places: dict[str, list[int]] = defaultdict(list)
        self._broken: set[str] = set()
        self._damaged = self._has_older_rows = False

    def run(self) -> Self:
        """Import the file. Only the store's errors are raised."""
        path, settings = None if str(self._path) == "-" else self._path, self._tembory.settings
        try:
            with closing(self._spool), open_export(path, settings.max_recording_bytes) as text:
                if is_code_page(text):
                    self.notes.append(f"{self._path} is not Unicode, and was read as {text.encoding}.")
                self._import(records(text, settings))
        except InvalidInput as error:
            self._refuse(error)
        return self

    def _import(self, found: Iterator[DumpRecord | InvalidInput]) -> None:
        for record in found:
            if isinstance(record, InvalidInput):
                self._note_damage(record)
            elif "conversation" in record.fields and not chat_table.session_of(record):
                self._restore(record)
            else:
                self._add_row(record)
        if self._damaged and self._places:
            self.notes.append("The damaged rows may be any conversation's, so no row was imported.")
            return
        for session, places in self._places.items():
            if session not in self._broken:
                self._import_session(session, list(map(self._spool.get, places)))
        self._advise()

    def _refuse(self, error: TemboryError, line: int | None = None, conversation: str | None = None) -> None:
        self.refused.append(
            Refused(str(self._path), error.facts.get("line", line), conversation, str(error), error.code)
        )

    def _note_damage(self, error: InvalidInput, line: int | None = None) -> None:
        # A file of the wrong kind fails on every line, so report that only once.
        if not (self._damaged and self.refused[-1].reason == str(error) and not self.imported):
            self._refuse(error, line)
        self._damaged = True

    def _restore(self, record: DumpRecord) -> None:
        exported = record.fields
        try:
            if exported.get("format") != _FORMAT:
                raise InvalidInput(
                    f"Its format is not {_FORMAT}. If a later release wrote it, upgrade tembory-nodes."
                )
            new = self._tembory.restore(exported)
        except (InvalidInput, EmbeddingError) as error:
            self._refuse(error, record.line, str(exported["conversation"]))
            return
        total = sum(archived["turn"] is not None for archived in exported.get("turns", ()))
        total += len(exported.get("set_aside", ()))
        self.imported.append(Imported(exported["conversation"], new, total - new))

    def _add_row(self, record: DumpRecord) -> None:
        session = chat_table.session_of(record).removesuffix(self._strip_suffix)
        try:
            row = chat_table.read_row(record, session, self._tembory.settings)
        except InvalidInput as error:
            if record.doubtful:
                self._note_damage(error, record.line)
            elif session not in self._broken:
                self._refuse(error, record.line, session)
            self._broken.add(session)
        else:
            self._places[session].append(self._spool.put(row))

    def _import_session(self, session: str, rows: list[chat_table.Row]) -> None:
        store = self._tembory.store
        archived = store.export(session).turns if store.conversation(session) else []
        stored = {each.key_hash for each in archived}

        def is_stored(key: str) -> bool:
            return key_hash(key).hex() in stored

        try:
            turns = dict(chat_table.turns_of(rows, is_stored))
            fresh = {key: registry().redact(turns[key]) for key in turns if not is_stored(key)}
            if archived and fresh:
                fresh = self._not_replayed(session, fresh)
            new = store.restore(Archive.of(session, fresh)) if fresh else 0
        except InvalidInput as error:
            self._refuse(error, rows[0].line, session)
        else:
            self.imported.append(Imported(session, new, len(turns) - new))

    def _not_replayed(self, session: str, turns: dict[str, Turn]) -> dict[str, Turn]:
        twins = Twins(self._tembory.store, session, replayed=True)
        is_new = [twins.take(turn) is None for turn in turns.values()]
        if is_new != sorted(is_new):
            self._has_older_rows = True
        return dict(compress(turns.items(), is_new))

    def _advise(self) -> None:
        if suffix := next(filter(None, map(_NODE_SUFFIX.search, self._places)), None):
            self.notes.append(
                f"Session ids end in {suffix[0]}, which n8n's memory node adds and incoming messages lack. "
                f"To go on with these conversations, erase them and import with --strip-suffix {suffix[0]}."
            )
        if self._has_older_rows:
            self.notes.append(
                "Some rows are older than turns that a replay has stored, and now follow them. "
                "For the right order, erase those conversations, import the table first, and then replay."
            )
        if self._tembory.settings.embedder and any(each.new_turns for each in self.imported):
            self.notes.append("Run `tembory reindex` to embed the turns that came without vectors.")
