"""A replay from its recordings to its report."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Protocol, TypeVar

from tembory_nodes.client import Tembory
from tembory_nodes.contract.settings import Settings
from tembory_nodes.n8n.sources.documents import Found
from tembory_nodes.replay.driver import Driver
from tembory_nodes.replay.importer import Importer
from tembory_nodes.replay.player import Player
from tembory_nodes.replay.policies import Policies
from tembory_nodes.replay.report import Report
from tembory_nodes.replay.timeline import Timeline
from tembory_nodes.store.postgres import PostgresStore

Entry = TypeVar("Entry")


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def read(self, settings: Settings) -> Iterator[Found]: ...


class Track(Protocol):
    """Passes the entries through, and shows how far they have got."""

    def __call__(self, entries: Iterable[Entry], label: str, total: int | None) -> Iterable[Entry]: ...


@contextmanager
def collect(sources: Sequence[Source], settings: Settings, track: Track) -> Iterator[Timeline]:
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
) -> Iterator[Report]:
    """The report always comes from a scratch project, so what the real one holds can't change it."""
    with closing(Report(timeline.skipped())) as report:
        if len(timeline):
            with _scratch(tembory) as scratch:
                player = Player(Driver(scratch, policies, budget_chars, summary_model))
                for turn in track(timeline, "Replaying turns", len(timeline)):
                    report.add(player.play(turn))
        if len(timeline) and store:
            importer = Importer(tembory, Driver(tembory, policies), player.repeats)
            for turn in track(timeline, "Storing turns", len(timeline)):
                importer.add(turn)
            report.stored = importer.stored
        yield report


def _scratch(tembory: Tembory) -> AbstractContextManager[Tembory]:
    """A gateway's key opens one project only, so then the dry run takes the embedded database."""
    if isinstance(tembory.store, PostgresStore):
        return tembory.scratch()
    return Tembory("embedded", policies=tembory.settings.policies).scratch()
