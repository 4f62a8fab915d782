"""Collects the turns of all recordings, each once, and hands them out in time order."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import compact
from tembory_nodes.n8n.executions.recording import Recording
from tembory_nodes.n8n.executions.turns import RecordedTurn, TurnReader
from tembory_nodes.n8n.sources.documents import HOW_TO_EXPORT, ExportedExecution, Found
from tembory_nodes.n8n.workflow import Workflow
from tembory_nodes.transfer.spool import Spool

_A_WORKFLOW = f"This is a workflow export, which holds no execution. {HOW_TO_EXPORT}"
_UNFINISHED = "The execution has not finished. Export it again when it has."
_NO_DATA = f"The execution was saved or exported without its data. {HOW_TO_EXPORT}"
_NO_RUNS = (
    "The execution has no run data: it crashed, or its data was not saved. "
    "In the workflow's settings, turn on saving executions and their progress."
)


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


class _TurnCopy(NamedTuple):
    at: datetime
    execution: str | None
    retry: bool
    detail: int
    """How complete this copy is. Of several copies of one turn, the most complete is kept."""
    place: int


@dataclass
class _LooseWorkflow:
    nodes: set[str]
    place: int
    paths: list[str]


class Timeline:
    def __init__(self, settings: Settings) -> None:
        self._max_id_chars = settings.max_conversation_id_chars
        self._spool = Spool[Any]()
        self._forms: dict[str, dict[str | None, _TurnCopy]] = {}
        self._skipped: Counter[tuple[str, str]] = Counter()
        # n8n's database keeps the workflow in a column of its own, which is exported as a file of its own.
        self._lacking_workflow: list[tuple[str, int]] = []
        self._workflows: defaultdict[PurePath, dict[int, _LooseWorkflow]] = defaultdict(dict)

    def close(self) -> None:
        self._spool.close()

    def add(self, path: str, found: Found) -> None:
        if isinstance(found, Workflow):
            self._add_workflow(path, found)
        elif not isinstance(found, ExportedExecution):
            self._skipped[path, str(found)] += 1
        elif found.fields["workflowData"] or not found.fields["data"]:
            self._add_execution(path, found)
        else:
            self._lacking_workflow.append((path, self._spool.put(found)))

    def finish(self) -> None:
        """Call once everything has been added."""
        for path, place in self._lacking_workflow:
            execution: ExportedExecution = self._spool.get(place)
            names = {run.node for run in Recording(execution.fields).runs if not run.is_placeholder}
            beside = [each for each in self._workflows[PurePath(path).parent].values() if names <= each.nodes]
            workflow = self._spool.get(beside[0].place) if len(beside) == 1 else None
            if self._add_execution(path, execution, workflow) and workflow:
                while beside[0].paths:
                    del self._skipped[beside[0].paths.pop(), _A_WORKFLOW]

    def __len__(self) -> int:
        return sum(map(len, self._forms.values()))

    def __iter__(self) -> Iterator[RecordedTurn]:
        ordered = sorted(
            (form.at, (form.execution or "").zfill(20), form.place, position > 0)
            for forms in self._forms.values()
            for position, form in enumerate(forms.values())
        )
        for _, _, place, shares_key in ordered:
            turn: RecordedTurn = self._spool.get(place)
            for each in turn.with_delegated() if shares_key else ():
                each.key += f":{each.execution}"
            yield turn

    def skipped(self) -> list[Skipped]:
        return [
            Skipped(path, reason if count == 1 else f"{reason} ({count:,} times in this file)")
            for (path, reason), count in self._skipped.items()
        ]

    def _add_workflow(self, path: str, workflow: Workflow) -> None:
        self._skipped[path, _A_WORKFLOW] = 1
        known = self._workflows[PurePath(path).parent]
        try:
            content = hash(compact([workflow.fields["nodes"], workflow.fields["connections"]]))
        except RecursionError:
            return
        if content not in known:
            known[content] = _LooseWorkflow(set(workflow.nodes), self._spool.put(workflow), [])
        known[content].paths.append(path)

    def _add_execution(self, path: str, export: ExportedExecution, workflow: Workflow | None = None) -> bool:
        """Add the execution's turns, and return whether any was new or more complete than its known copy."""
        recording = Recording(export.fields, workflow)
        try:
            turns = TurnReader(recording, self._max_id_chars).turns() if recording.runs else []
        except InvalidInput as error:
            self._skipped[path, str(error)] += 1
            return False
        if not turns:
            self._skipped[path, _why_no_turns(recording)] += 1
        for turn in turns if export.guessed_encoding else ():
            turn.flags.append("encoding_guessed")
        return sum(self._add_turn(turn, recording) for turn in turns) > 0

    def _add_turn(self, turn: RecordedTurn, recording: Recording) -> bool:
        retry = bool(recording.fields.get("retryOf"))
        # A retry's recording repeats the runs that had succeeded before it.
        detail = 4 * bool(recording.workflow) + 2 * (not retry) + (recording.id is not None)
        forms = self._forms.setdefault(turn.key, {})
        same = forms.get(recording.id)
        if same is None and (first := next(iter(forms.values()), None)):
            same = first if None in (recording.id, first.execution) or retry or first.retry else None
        if same and same.detail >= detail:
            return False
        if same:
            del forms[same.execution]
        forms[recording.id] = _TurnCopy(turn.at, recording.id, retry, detail, self._spool.put(turn))
        return True


def _why_no_turns(recording: Recording) -> str:
    if recording.is_unfinished or recording.status == "new":
        return _UNFINISHED
    if not recording.fields["data"]:
        return _NO_DATA
    return "No AI Agent ran in the execution." if recording.runs else _NO_RUNS
