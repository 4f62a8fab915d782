"""Export files out, and export files or n8n's chat table in. A conversation arrives whole or not at all."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import EmbeddingError, InvalidInput, NotFound
from tembory_nodes.contract.files import is_code_page, open_export
from tembory_nodes.contract.turns import Turn
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.packing import key_hash
from tembory_nodes.transfer import chat_table
from tembory_nodes.transfer.dumps import Damage, DumpRecord, records
from tembory_nodes.transfer.spool import Spool

_FORMAT = Archive.model_fields["format"].default
_NODE_SUFFIX = re.compile(r"__\w*Memory\w*$")


def write_export(conversations: Iterable[dict[str, Any]], stream: IO[str]) -> int:
    """As ASCII, which no shell, editor or terminal changes. Returns how many there were."""
    count = 0
    for conversation in conversations:
        stream.write(json.dumps(conversation, separators=(",", ":")) + "\n")
        count += 1
    return count


def save_export(conversations: Iterable[dict[str, Any]], path: Path) -> int:
    """Only its owner can read the file. An export that fails leaves an older one as it was."""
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

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line:,}" if self.line else self.file
        lost = (
            f" Nothing of the conversation {self.conversation[:80]} was stored." if self.conversation else ""
        )
        return f"{place}: {self.reason}{lost}"


@dataclass
class ImportResult:
    imported: list[Imported] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def import_file(tembory: Tembory, path: Path, strip_suffix: str = "") -> ImportResult:
    """What is wrong with the file is reported, and the rest is imported. Only the store's errors are raised."""
    with closing(Spool[chat_table.Row]()) as spool:
        job = _Import(tembory, str(path), strip_suffix, spool)
        try:
            with open_export(
                None if str(path) == "-" else path, tembory.settings.max_recording_bytes
            ) as text:
                if is_code_page(text):
                    job.result.notes.append(f"{path} is not Unicode, and was read as {text.encoding}.")
                job.run(records(text, tembory.settings))
        except InvalidInput as error:
            job.refuse(error.facts.get("line"), None, str(error))
    return job.result


class _Import:
    def __init__(self, tembory: Tembory, file: str, strip_suffix: str, spool: Spool[chat_table.Row]) -> None:
        self.result = ImportResult()
        self._tembory, self._file, self._strip_suffix, self._spool = tembory, file, strip_suffix, spool
        # A session's rows lie anywhere in the table, so they wait on disk until the file ends.
        self._places: dict[str, list[int]] = defaultdict(list)
        self._broken: set[str] = set()
        self._damaged = False

    def run(self, found: Iterator[DumpRecord | Damage]) -> None:
        for record in found:
            if isinstance(record, Damage):
                self._note_damage(record)
            elif "conversation" in record.fields and not chat_table.session_of(record):
                self._restore(record)
            else:
                self._add_row(record)
        if self._damaged and self._places:
            self.result.notes.append("The damaged rows may be any conversation's, so no row was imported.")
            return
        for session, places in self._places.items():
            if session not in self._broken:
                self._import_session(session, list(map(self._spool.get, places)))
        self._advise()

    def refuse(self, line: int | None, conversation: str | None, reason: str) -> None:
        self.result.refused.append(Refused(self._file, line, conversation, reason))

    def _note_damage(self, damage: Damage) -> None:
        # A file of another kind is damaged throughout, and saying so once is enough.
        if not (
            self._damaged and self.result.refused[-1].reason == damage.reason and not self.result.imported
        ):
            self.refuse(damage.line, None, damage.reason)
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
            self.refuse(record.line, str(exported["conversation"]), str(error))
            return
        total = sum(archived["turn"] is not None for archived in exported.get("turns", ()))
        self.result.imported.append(Imported(exported["conversation"], new, total - new))

    def _add_row(self, record: DumpRecord) -> None:
        session = chat_table.session_of(record).removesuffix(self._strip_suffix)
        try:
            chat_table.check_session(session, self._tembory.settings)
            row = chat_table.read_row(record, self._tembory.settings)
        except InvalidInput as error:
            if record.doubtful:
                self._note_damage(Damage(record.line, str(error)))
            elif session not in self._broken:
                self.refuse(record.line, session, str(error))
            self._broken.add(session)
        else:
            self._places[session].append(self._spool.put(row))

    def _import_session(self, session: str, rows: list[chat_table.Row]) -> None:
        store = self._tembory.store
        stored = (
            {each.key_hash for each in store.export(session).turns} if store.conversation(session) else set()
        )

        def is_stored(key: str) -> bool:
            return key_hash(key).hex() in stored

        try:
            turns = dict(chat_table.turns_of(rows, is_stored))
            fresh: dict[str, Turn] = {
                key: registry().redact(turns[key]) for key in turns if not is_stored(key)
            }
            new = store.restore(Archive.of(session, fresh)) if fresh else 0
        except InvalidInput as error:
            self.refuse(error.facts.get("line", rows[0].line), session, str(error))
        else:
            self.result.imported.append(Imported(session, new, len(turns) - new))

    def _advise(self) -> None:
        if suffix := next(filter(None, map(_NODE_SUFFIX.search, self._places)), None):
            self.result.notes.append(
                f"Session ids end in {suffix[0]}, which n8n's memory node adds and incoming messages lack. "
                f"To go on with these conversations, erase them and import with --strip-suffix {suffix[0]}."
            )
        if self._tembory.settings.embedder and any(each.new_turns for each in self.result.imported):
            self.result.notes.append("Run `tembory reindex` to embed the turns that came without vectors.")
