"""Groups an execution's model, memory and tool runs under the agent run that caused them."""

from dataclasses import dataclass, field

from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.executions.recording import Recording, Run
from tembory_nodes.n8n.frames.shapes import Object, index_at, object_at, text_at

MODEL, MEMORY, TOOL = "ai_languageModel", "ai_memory", "ai_tool"


@dataclass(eq=False)
class Invocation:
    """One run of an agent node, over all its items and rounds."""

    agent: str
    index: int
    run: Run | None
    """Agent 3 leaves only its last pass, and no run at all if a tool stopped the execution."""
    pending: Object = field(default_factory=dict)
    """Its entry on the stack of a stopped execution."""
    steps: list[tuple[str, Run]] = field(default_factory=list)
    """The runs of its sub-nodes in order, each with its port."""

    def runs_on(self, port: str) -> list[Run]:
        return [run for kind, run in self.steps if kind == port]

    @property
    def frame(self) -> Object:
        path = ("metadata", "subNodeExecutionData")
        return object_at(self.run and self.run.fields, *path) or object_at(self.pending, *path)

    @property
    def first(self) -> Run | None:
        runs = [run for run in (self.run, *(run for _, run in self.steps[:1])) if run]
        return min((run for run in runs if not run.is_placeholder), key=lambda run: run.order, default=None)

    @property
    def is_sub_agent(self) -> bool:
        return self.run is not None and self.run.port == TOOL


def find_invocations(recording: Recording) -> list[Invocation]:
    """In the order in which they started."""
    groups: dict[tuple[str, int], Invocation] = {}

    def group(node: str, index: int) -> Invocation:
        return groups.setdefault((node, index), Invocation(node, index, recording.run(node, index)))

    askers = {text_at(run.fields, "source", 0, "previousNode") for run in recording.runs if run.port == MODEL}
    last_asked: dict[str, int] = {}
    for run in recording.runs:
        if _is_agent_node(recording, run.node) and not run.is_placeholder:
            group(run.node, run.index)
        if not (owner := _owner(recording, run)):
            continue
        node, index, port = owner
        if port == MODEL:
            last_asked[node] = index
        elif port == TOOL and run.node in askers:
            # A sub-agent names its own run number as its parent's. The parent's model asked for it, though.
            index = last_asked.get(node, index)
        group(node, index).steps.append((port, run))
    _attach_pending(recording, groups)
    agents = [each for each in groups.values() if each.first and _is_agent(recording, each)]
    return sorted(agents, key=lambda each: each.first.order if each.first else 0)


def _owner(recording: Recording, run: Run) -> tuple[str, int, str] | None:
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


def _is_agent_node(recording: Recording, name: str) -> bool:
    return recording.types.get(name) in ("agent", "agentTool")


def _is_agent(recording: Recording, group: Invocation) -> bool:
    if group.agent in recording.types:
        return _is_agent_node(recording, group.agent)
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
