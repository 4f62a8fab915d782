"""Imports recorded turns and their actions into a project, each turn once."""

from contextlib import suppress

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import Conflict, InvalidInput
from tembory_nodes.n8n.executions.model import RecordedTurn
from tembory_nodes.n8n.frames.shapes import Object
from tembory_nodes.replay.driver import Driver, conversation_of
from tembory_nodes.replay.report import Stored

_IMPORTED = "replayed"
_CENTURY_SECONDS = 100 * 365 * 86_400


class Importer:
    def __init__(self, tembory: Tembory, driver: Driver, repeats: set[tuple[str, int]]) -> None:
        self._store = tembory.store
        self._driver = driver
        self._repeats = repeats
        self.stored = Stored(tembory.project)

    def add(self, turn: RecordedTurn) -> None:
        # A write key is unique in its conversation only, and a form that lacks the workflow may name another.
        if self._store.get_record(_IMPORTED, turn.key):
            self.stored.known += sum(1 for _ in turn.with_delegated())
            return
        conversation = conversation_of(turn)
        self._import(turn, conversation)
        self._store.put_record(_IMPORTED, turn.key, {}, _CENTURY_SECONDS, conversation)

    def _import(self, turn: RecordedTurn, guarded_in: str) -> None:
        carried: Object = {}
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                self._import(recorded.delegated, guarded_in)
            # The dry run has flagged such a call already.
            with suppress(InvalidInput):
                if recorded.ran:
                    repeat = (turn.key, position) in self._repeats
                    self._driver.record(recorded, guarded_in, turn.key, repeat=repeat, carried=carried)
        try:
            new = self._driver.write(turn)
        except Conflict:
            new = False
        except InvalidInput as error:
            self.stored.failed[str(error)] += 1
            return
        self.stored.new += new
        self.stored.known += not new
