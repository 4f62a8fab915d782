"""One execution's node runs, with those of models, memories and tools grouped under their agent's."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.values import at_path, in_utc
from tembory_nodes.n8n.shapes import Object, index_at, list_at, object_at, objects_at, text_at
from tembory_nodes.n8n.workflow import Workflow

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_MILLISECONDS = 10**14
_SECRET_HEADER = re.compile(r"auth|cookie|token|secret|signature|key|password|jwt", re.IGNORECASE)
_MIN_SECRET_CHARS = 8

_AGENT_TYPES = ("agent", "agentTool")
MODEL, MEMORY, TOOL = "ai_languageModel", "ai_memory", "ai_tool"


@dataclass(frozen=True, eq=False)
class RecordedRun:
    node: str
    index: int
    order: int
    """The run's position among all runs of the execution."""
    fields: Object

    @cached_property
    def port(self) -> str | None:
        """`main`, or for a sub-node `ai_tool`, `ai_memory`, `ai_languageModel` and so on."""
        return next(iter(object_at(self.fields, "inputOverride") or object_at(self.fields, "data")), None)

    @property
    def input(self) -> Object:
        return object_at(self.fields, "inputOverride", self.port or "", 0, 0, "json")

    @property
    def output(self) -> Object:
        return object_at(self.fields, "data", self.port or "", 0, 0, "json")

    @property
    def started(self) -> datetime | None:
        milliseconds = index_at(self.fields, "startTime")
        valid = milliseconds and milliseconds < _MAX_MILLISECONDS
        return _EPOCH + timedelta(milliseconds=milliseconds or 0) if valid else None

    @property
    def is_placeholder(self) -> bool:
        """The engine reserves a run for each requested tool, and may stop before it gets there."""
        return self.fields.get("startTime") == 0 and not self.fields.keys() & {"data", "error"}

    def items(self, output: int = 0) -> list[Object]:
        return objects_at(self.fields, "data", "main", output)

    def filled_outputs(self) -> list[int]:
        return [output for output, items in enumerate(list_at(self.fields, "data", "main")) if items]


class Recording:
    def __init__(self, fields: Object, workflow: Workflow | None = None) -> None:
        self.fields = fields
        self.workflow = workflow or Workflow(fields.get("workflowData"))
        identity = fields.get("id", fields.get("executionId"))
        self.id = str(identity) if isinstance(identity, str | int) else None
        self.status = text_at(fields, "status")
        self.started = _moment(fields.get("startedAt"))
        self.stack = objects_at(fields, "data", "executionData", "nodeExecutionStack")
        """The nodes that were still to run when the execution stopped."""

        # The stack names its nodes' types even in a form that has no workflow.
        stacked = Workflow({"nodes": [entry.get("node") for entry in self.stack]})
        self.types = {name: node.type for name, node in (stacked.nodes | self.workflow.nodes).items()}

        run_data = object_at(fields, "data", "resultData", "runData")
        recorded = [
            (node, index, run)
            for node in run_data
            for index, run in enumerate(list_at(run_data, node))
            if isinstance(run, dict)
        ]
        # Older versions of n8n don't number the runs.
        numbered = all("executionIndex" in run for _, _, run in recorded)
        clock = "executionIndex" if numbered else "startTime"
        runs = (RecordedRun(node, index, index_at(run, clock) or 0, run) for node, index, run in recorded)
        self.runs = sorted(runs, key=lambda run: (run.is_placeholder, run.order))
        self._by_index = {(run.node, run.index): run for run in self.runs}
        self._by_node: dict[str, list[RecordedRun]] = {}
        for run in self.runs:
            if not run.is_placeholder:
                self._by_node.setdefault(run.node, []).append(run)

    def time_of(self, run: RecordedRun | None) -> datetime:
        if run is None or run.started is None:
            return self.started or _EPOCH
        return run.started + self._clock_error

    @cached_property
    def _clock_error(self) -> timedelta:
        """If no run falls within the execution's own times, the worker's clock was off."""
        times = [run.started for run in self.runs if run.started]
        stopped = _moment(self.fields.get("stoppedAt"))
        if not self.started or not (max(times) < self.started or (stopped and min(times) > stopped)):
            return timedelta()
        return self.started - min(times)

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("running", "waiting") or bool(at_path(self.fields, "data", "waitTill"))

    def run(self, node: str | None, index: int | None) -> RecordedRun | None:
        return self._by_index.get((node or "", index or 0))

    def latest(self, node: str | None, before: int) -> RecordedRun | None:
        runs = self._by_node.get(node or "", [])
        position = bisect_left(runs, before, key=lambda run: run.order)
        return runs[position - 1] if position else None

    def without_secrets(self, value: Any) -> Any:
        """Hide request headers and resume tokens, which a workflow can copy into a prompt or a tool."""
        return hide_known_secrets(_without_headers(value), self._secrets, "[redacted]")

    @cached_property
    def _secrets(self) -> set[str]:
        secrets = {text_at(self.fields, "data", "resumeToken") or ""}
        for run in self.runs:
            for name, value in object_at(run.fields, "data", "main", 0, 0, "json", "headers").items():
                if isinstance(value, str) and _SECRET_HEADER.search(name):
                    secrets |= {value, value.removeprefix("Bearer ").removeprefix("Basic ")}
        return {secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARS}


def _without_headers(value: Any) -> Any:
    if isinstance(value, dict):
        hidden = {"headers": "[redacted]"} if value.keys() >= {"webhookUrl", "headers"} else {}
        return {key: _without_headers(entry) for key, entry in (value | hidden).items()}
    return list(map(_without_headers, value)) if isinstance(value, list) else value


def _moment(value: Any) -> datetime | None:
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return in_utc(moment) if _EPOCH.year <= moment.year < 5000 else None


@dataclass(eq=False)
class Invocation:
    """One run of an agent node, over all its items and rounds."""

    agent: str
    index: int
    run: RecordedRun | None
    """The agent's own run. Agent 3 records only its last pass, and nothing if a tool stopped the execution."""
    pending: Object = field(default_factory=dict)
    """The agent's entry on the stack of an execution that was stopped."""
    steps: list[tuple[str, RecordedRun]] = field(default_factory=list)
    """The runs of its sub-nodes in order, each with its port."""

    def runs_on(self, port: str) -> list[RecordedRun]:
        return [run for kind, run in self.steps if kind == port]

    @property
    def frame(self) -> Object:
        path = ("metadata", "subNodeExecutionData")
        return object_at(self.run and self.run.fields, *path) or object_at(self.pending, *path)

    @property
    def first(self) -> RecordedRun | None:
        runs = [run for run in (self.run, *(run for _, run in self.steps[:1])) if run]
        return min((run for run in runs if not run.is_placeholder), key=lambda run: run.order, default=None)

    @property
    def is_sub_agent(self) -> bool:
        return self.run is not None and self.run.port == TOOL


def find_invocations(recording: Recording) -> list[Invocation]:
    """The runs of all agents, in the order in which they started."""
    groups: dict[tuple[str, int], Invocation] = {}

    def group(node: str, index: int) -> Invocation:
        return groups.setdefault((node, index), Invocation(node, index, recording.run(node, index)))

    askers = {text_at(run.fields, "source", 0, "previousNode") for run in recording.runs if run.port == MODEL}
    last_asked: dict[str, int] = {}
    for run in recording.runs:
        if recording.types.get(run.node) in _AGENT_TYPES and not run.is_placeholder:
            group(run.node, run.index)
        if not (owner := _owner(recording, run)):
            continue
        node, index, port = owner
        if port == MODEL:
            last_asked[node] = index
        elif port == TOOL and run.node in askers:
            # n8n records a sub-agent's own run number as its parent's, so use the run whose model was called
            # last.
            index = last_asked.get(node, index)
        group(node, index).steps.append((port, run))
    _attach_pending(recording, groups)
    agents = [each for each in groups.values() if each.first and _is_agent(recording, each)]
    return sorted(agents, key=lambda each: each.first.order if each.first else 0)


def _owner(recording: Recording, run: RecordedRun) -> tuple[str, int, str] | None:
    served = recording.workflow.served_by(run.node)
    port = run.port or (served[0][1] if served else None)
    if port not in (MODEL, MEMORY, TOOL):
        return None
    if node := text_at(run.fields, "source", 0, "previousNode"):
        if (index := index_at(run.fields, "source", 0, "previousNodeRun")) is not None:
            return node, index, port
        served = [(node, port)]
    # Older versions of n8n name no owner. It is then the attached agent that started last.
    started = [found for node, _ in served if (found := recording.latest(node, run.order + 1))]
    if latest := max(started, key=lambda found: found.order, default=None):
        return latest.node, latest.index, port
    return (node, 0, port) if node else None


def _attach_pending(recording: Recording, groups: dict[tuple[str, int], Invocation]) -> None:
    for entry in recording.stack:
        key = (text_at(entry, "node", "name") or "", index_at(entry, "runIndex") or 0)
        if key in groups and at_path(entry, "metadata", "subNodeExecutionData"):
            groups[key].pending = entry


def _is_agent(recording: Recording, group: Invocation) -> bool:
    if group.agent in recording.types:
        return recording.types[group.agent] in _AGENT_TYPES
    # Without the workflow, tell an agent from a chain or a memory manager by what it did.
    if group.frame or group.runs_on(TOOL):
        return True
    if group.run is None or not group.runs_on(MODEL):
        return False
    return (
        bool(group.runs_on(MEMORY))
        or "ai.agent.version" in object_at(group.run.fields, "metadata", "tracing")
        or isinstance(group.run.output.get("output"), str)
        or "error" in group.run.fields
    )
