"""The results of a batch's finished items, kept so that a retry of the batch does not pay for them again."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, TypeVar

from tembory_nodes.client.sealing import encrypt, unseal
from tembory_nodes.contract.errors import InvalidInput, TemboryError
from tembory_nodes.contract.settings import MIB
from tembory_nodes.contract.values import to_json_value
from tembory_nodes.n8n.shapes import leaves
from tembory_nodes.nodes.base import client_for
from tembory_nodes.plugins.node import Item, Output, digest
from tembory_nodes.store import Store

_KIND = "finished_item"
_KEPT_SECONDS = 86_400
_PATH_CHARS = 4096
_MOST_HASHED_BYTES = 64 * MIB
_UNFINISHED = ("busy", "inProgress", "paused")

Entry = dict[str, Any]
Result = TypeVar("Result")

logger = logging.getLogger(__name__)


def fingerprint(*parts: Any) -> str:
    """A hash that is the same in every process. A function counts by its name, since its address differs."""

    def described(value: Any) -> str:
        return getattr(value, "__qualname__", None) or getattr(value, "name", None) or repr(value)

    return sha256(json.dumps(parts, default=described, skipkeys=True).encode()).hexdigest()


@lru_cache(maxsize=16)
def _in_process(execution: str) -> dict[str, Entry]:
    return {}


@dataclass
class Finished:
    """Keeps results in memory for a retry in this process, and in the database for a retry in another.

    In the database they are encrypted under the item's fingerprint, so reading a result takes the item itself.
    """

    execution: str
    attempt: str
    """Identifies one try of the whole execution."""
    call: str
    """Identifies one call of the node. In the same attempt, another call gets its results only if it failed."""
    credential: Any = field(repr=False)
    _has_store: bool = True
    _digests: dict[tuple[object, ...], str] = field(default_factory=dict)

    def files_named_in(self, value: Any) -> list[str]:
        """A digest of each file whose path is in the value, since a retry may find another file there."""
        digests = []
        for _, leaf in leaves(value):
            if isinstance(leaf, Path) or (isinstance(leaf, str) and 0 < len(leaf) <= _PATH_CHARS):
                with suppress(OSError, ValueError, RuntimeError):
                    if (path := Path(leaf).expanduser()).is_file():
                        digests.append(self._digest_of(path))
        return digests

    def recall(self, secret: str, item: Item) -> list[Output] | None:
        entry = deepcopy(_in_process(self.execution).get(secret)) or self._load(secret)
        if entry is None or (entry["attempt"] == self.attempt and entry["call"] != self.call):
            return None
        _in_process(self.execution)[secret] = deepcopy(entry) | {"attempt": self.attempt, "call": self.call}
        return [_output(stored, item["json"]) for stored in entry["outputs"]]

    def keep(self, secret: str, item: Item, outputs: list[Output]) -> None:
        if any(output.error or output.outlet in _UNFINISHED for output in outputs):
            return
        stored = [_stored(output, item["json"]) for output in outputs]
        entry = {"attempt": self.attempt, "call": self.call, "outputs": stored}
        with suppress(Exception):  # A result that can't be copied is made again.
            _in_process(self.execution)[secret] = deepcopy(entry)
        self._save(secret, entry)

    def offer_to_any_call(self) -> None:
        """Call this when the batch has failed. The next call with the same items then counts as its retry."""
        for entry in _in_process(self.execution).copy().values():
            if entry["call"] == self.call:
                entry["attempt"] = None

    def forget(self) -> None:
        """Free this call's results once it is clear that no retry will come to this process."""
        kept = _in_process(self.execution)
        for secret in [secret for secret, entry in kept.copy().items() if entry["call"] == self.call]:
            kept.pop(secret, None)

    def _digest_of(self, path: Path) -> str:
        """Digests are cached, so that an unchanged file that every item names is read only once."""
        if not 0 < (facts := path.stat()).st_size <= _MOST_HASHED_BYTES:
            return f"{facts.st_size}:{facts.st_mtime_ns}"
        version = (path, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
        if version not in self._digests:
            with path.open("rb") as file:
                self._digests[version] = file_digest(file, "sha256").hexdigest()
        return self._digests[version]

    def _load(self, secret: str) -> Entry | None:
        record = self._with_store(lambda store: store.get_record(_KIND, digest(secret)))
        return unseal(record.value, secret) if record else None

    def _save(self, secret: str, entry: Entry) -> None:
        def put(store: Store) -> None:
            with suppress(InvalidInput):  # What JSON can't hold exactly, or what is too large, is made again.
                if to_json_value(entry) == entry:
                    store.put_record(_KIND, digest(secret), encrypt(entry, secret), _KEPT_SECONDS)

        self._with_store(put)

    def _with_store(self, use: Callable[[Store], Result]) -> Result | None:
        """Use the store if it works. The batch itself needs no database, so a failure only turns keeping off."""
        if not self._has_store:
            return None
        try:
            with client_for(self.credential) as tembory:
                return use(tembory.store)
        except TemboryError as error:
            self._has_store = False
            if error.code != "database_not_named":
                logger.warning("Finished items are not kept for a retry in another process: %s", error)
            return None


def _stored(output: Output, given: Mapping[str, Any]) -> Entry:
    """The output as it is kept. Fields that came from the input are left out, as they may be whole documents."""
    new = {name: value for name, value in output.json.items() if given.get(name, ...) is not value}
    return {"outlet": output.outlet, "names": list(output.json), "new": new, "binary": output.binary}


def _output(stored: Entry, given: Mapping[str, Any]) -> Output:
    fields = {**given, **stored["new"]}
    return Output({name: fields[name] for name in stored["names"]}, stored["outlet"], binary=stored["binary"])
