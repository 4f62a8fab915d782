"""A replay from its recordings to its report, and into a project."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import Conflict, InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.executions.model import RecordedTurn
from tembory_nodes.n8n.frames.shapes import Object
from tembory_nodes.n8n.sources.api import N8n
from tembory_nodes.n8n.sources.files import File
from tembory_nodes.replay.driver import Driver, conversation_of
from tembory_nodes.replay.player import Player
from tembory_nodes.replay.policies import Policies
from tembory_nodes.replay.report import ReplayReport, Stored
from tembory_nodes.replay.timeline import Timeline
from tembory_nodes.store.postgres import PostgresStore

_IMPORTED = "replayed"
_CENTURY_SECONDS = 100 * 365 * 86_400

Track = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Takes values, a label and their number. It passes the values through, and shows how far they have got."""


@contextmanager
def collect(sources: Sequence[File | N8n], settings: Settings, track: Track) -> Iterator[Timeline]:
    with closing(Timeline(settings)) as timeline:
        several = len(sources) > 1
        for source in track(sources, "Reading files", len(sources)) if several else sources:
            entries = source.read(settings)
            for found in entries if several else track(entries, "Reading executions", None):
                timeline.add(source.name, found)
        timeline.finish()
        yield timeline


@contextmanager
def replay(
    timeline: Timeline,
    tembory: Tembory,
    policies: Policies,
    track: Track,
    *,
    store: bool = False,
    budget_chars: int | None = None,
    summary_model: str | None = None,
) -> Iterator[ReplayReport]:
    """The report always comes from a scratch project, so what the real one holds can't change it."""
    with closing(ReplayReport(timeline.skipped())) as report:
        if len(timeline):
            with _scratch(tembory) as scratch:
                player = Player(Driver(scratch, policies, budget_chars, summary_model))
                for turn in track(timeline, "Replaying turns", len(timeline)):
                    report.add(player.play(turn))
        if len(timeline) and store:
            importer = _Importer(tembory, Driver(tembory, policies), player.repeats)
            for turn in track(timeline, "Storing turns", len(timeline)):
                importer.add(turn)
            report.stored = importer.stored
        yield report


def _scratch(tembory: Tembory) -> AbstractContextManager[Tembory]:
    """A gateway's key opens one project only, so then the dry run takes the embedded database."""
    if isinstance(tembory.store, PostgresStore):
        return tembory.scratch()
    return Tembory("embedded", policies=tembory.settings.policies).scratch()


class _Importer:
    """Imports recorded turns and their actions into a project, each turn once."""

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
